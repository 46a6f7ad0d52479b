"""The ladder of the best classical closure, whose constant is fitted again on every rung."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import torch

from ncl.errors import InputError
from ncl.evaluation.worth.ladder import Rung, Shape
from ncl.solver.les import LES

log = logging.getLogger(__name__)
# Neighbouring constants on trial differ by this factor, and a search takes so many steps at most.
_FACTOR, _MOST_MOVES = 1.5, 6
# By their columns in worth.csv.
Constants: TypeAlias = Mapping[str, float]


def fit_from(start: float, error: Callable[[float], float]) -> tuple[float, float]:
    """Returns the constant with the lowest error near `start`, and that error.

    It walks downhill by a fixed factor, and then tries the vertex of a parabola through the last
    three trials. That takes four runs from a good start, and a run on a fine grid is dear.
    """

    @cache
    def error_at(moves: float) -> float:
        found = error(start * _FACTOR**moves)
        return found if math.isfinite(found) else math.inf

    best: float = 0
    while abs(best) < _MOST_MOVES:
        neighbour = min(best - 1, best + 1, key=error_at)
        if error_at(neighbour) >= error_at(best):
            below, middle, above = (error_at(best + move) for move in (-1, 0, 1))
            if 0 < (curvature := below - 2 * middle + above) < math.inf:
                best = min(best, best + (below - above) / (2 * curvature), key=error_at)
            break
        best = neighbour
    return start * _FACTOR**best, error_at(best)


class Kind(NamedTuple):
    """A closure with a `constant`, and the name of the wall model that it runs with."""

    closure: str
    wall_model: str | None = None


class ClassicalLadder(NamedTuple):
    """Runs with a closure on the grids of a plain ladder, which are scored as those are.

    The `kinds` cost about the same, so the best one is that with the lowest error. `equation` gives
    a kind's LES on a grid, and `rung` the way to score it. A grid of more than `most_fitted_cells`
    keeps the constant of the one before it.
    """

    kinds: Sequence[Kind]
    equation: Callable[[Kind, Shape], Any]
    rung: Callable[[LES], Rung]
    most_fitted_cells: float = math.inf

    @torch.no_grad()
    def _with(self, kind: Kind, shape: Shape, constants: Constants) -> Any:
        les = self.equation(kind, shape)
        usual = les.closure.largest_constant / 3
        les.closure.constant.fill_(constants.get("classical_constant", usual))
        if "classical_prandtl" in constants:
            les.closure.set_prandtl(constants["classical_prandtl"])
        return les

    @torch.no_grad()
    def fit(self, kind: Kind, shape: Shape, earlier: Constants) -> dict[str, Any] | None:
        """Fits the constant on the tuning runs, and then any turbulent Prandtl number.

        It gives None if no run on that grid lasts.
        """
        try:
            les = self._with(kind, shape, earlier)
            start = earlier.get("classical_constant", les.closure.largest_constant / 3)
            rung = self.rung(les)
        except InputError as error:
            log.info("The classical ladder skips %s: %s", shape, error)
            return None

        def error_with(constant: float) -> float:
            les.closure.constant.fill_(constant)
            return rung.tuning_error()

        def error_at(prandtl: float) -> float:
            les.closure.set_prandtl(prandtl)
            return rung.tuning_error()

        constant, lowest = fit_from(start, error_with)
        name = " with ".join(filter(None, kind))
        log.info("%s on %s: error %.4g with the constant %.4g.", name, shape, lowest, constant)
        found: dict[str, Any] = {"classical_constant": constant}
        if les.flow.scalars and lowest < math.inf:
            les.closure.constant.fill_(constant)
            found["classical_prandtl"], lowest = fit_from(les.closure.prandtl.item(), error_at)
        return {**found, "fit_error": lowest} if lowest < math.inf else None

    @torch.no_grad()
    def price(self, kind: Kind, shape: Shape, constants: Constants) -> dict[str, Any] | None:
        les = self._with(kind, shape, constants)
        try:
            return self.rung(les).price()
        except InputError as error:
            log.info("The classical ladder skips %s: %s", shape, error)
            return None

    def _ranked(
        self, starts: Mapping[Kind, Constants], shape: Shape, kept: Callable[..., Any]
    ) -> list[tuple[Kind, Constants]]:
        """Gives each kind that lasts on this grid with its constants, the best first."""
        if math.prod(shape) > self.most_fitted_cells and all(starts.values()):
            return list(starts.items())
        fits = {k: kept(f"fit {k} {shape}", self.fit, k, shape, c) for k, c in starts.items()}
        lasting = sorted(filter(fits.get, fits), key=lambda kind: fits[kind]["fit_error"])
        return [(k, {n: c for n, c in fits[k].items() if n != "fit_error"}) for k in lasting]

    def prices(self, shapes: Sequence[Shape], kept: Callable[..., Any]) -> Iterator[dict[str, Any]]:
        """Yields the rungs. The first one chooses the closure, and each fit starts from the last.

        A closure that blows up when it is priced gives way to the next best.
        `kept(name, function, *arguments)` gives the function's result, or remembers it.
        """
        starts: dict[Kind, Constants] = {kind: {} for kind in self.kinds}
        for shape in shapes:
            for kind, constants in self._ranked(starts, shape, kept):
                found = kept(f"classical {kind} {shape}", self.price, kind, shape, constants)
                if found and found["error_mean"] < math.inf:
                    starts = {kind: constants}
                    yield {
                        "shape": shape,
                        "classical_closure": kind.closure,
                        "classical_wall_model": kind.wall_model,
                        **constants,
                        **found,
                    }
                    break
