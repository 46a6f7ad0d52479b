"""The ladder of the best classical closure, whose constant is fitted again on every rung."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from ncl.errors import InputError
from ncl.evaluation.worth.ladder import Ladder, Shape
from ncl.evaluation.worth.pricing import Solver, TimeStep, price
from ncl.solver.equations import NavierStokes
from ncl.solver.les import LES

log = logging.getLogger(__name__)
# Neighbouring constants on trial differ by this factor, and a search takes so many steps at most.
_FACTOR, _MOST_MOVES = 1.5, 6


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


class ClassicalLadder(NamedTuple):
    """Runs with a closure on the staggered grids of `plain`, which are scored as those are.

    The `kinds` of closure each have a `constant`. They cost about the same, so the best one is that
    with the lowest error.
    """

    plain: Ladder
    kinds: Sequence[str]
    make_closure: Callable[[str, NavierStokes], Any]

    def _rung(self, kind: str, shape: Shape) -> tuple[Any, Solver, TimeStep]:
        """Returns a new closure on that grid, the solver that runs with it, and a safe step."""
        flow, data = self.plain.flow_on(shape), self.plain.test.data
        closure = self.make_closure(kind, flow).to(data.device, data.dtype)
        run = self.plain.staggered(flow, LES(flow, closure))
        return closure, run, self.plain.first_step("staggered", flow, run)

    @torch.no_grad()
    def fit(self, kind: str, shape: Shape, start: float | None) -> dict[str, Any] | None:
        """Fits the constant on the tuning windows, and gives None if no run on that grid lasts."""
        try:
            closure, run, safe = self._rung(kind, shape)
        except InputError as error:
            log.info("The classical ladder skips %s: %s", shape, error)
            return None
        # This is nearer to the step that will be chosen, and takes half the time.
        step = TimeStep(math.ceil(safe.steps / 2))

        def error_with(constant: float) -> float:
            closure.constant.fill_(constant)
            return float(self.plain.tuning.scores(run, step)["error_mean"])

        constant, lowest = fit_from(start or closure.largest_constant / 3, error_with)
        log.info("%s on %s: error %.4g with the constant %.4g.", kind, shape, lowest, constant)
        found = {"classical_closure": kind, "classical_constant": constant, "fit_error": lowest}
        return found if lowest < math.inf else None

    @torch.no_grad()
    def price(self, kind: str, shape: Shape, constant: float) -> dict[str, Any]:
        closure, run, safe = self._rung(kind, shape)
        closure.constant.fill_(constant)
        return price(run, safe, self.plain.tuning, self.plain.test)

    def prices(self, shapes: Sequence[Shape], kept: Callable[..., Any]) -> Iterator[dict[str, Any]]:
        """Yields the rungs. The first one chooses the closure, and each fit starts from the last.

        `kept(name, function, *arguments)` gives the function's result, or remembers it.
        """
        starts: dict[str, float | None] = dict.fromkeys(self.kinds)
        for shape in shapes:
            fits = [kept(f"fit {k} {shape}", self.fit, k, shape, c) for k, c in starts.items()]
            if best := min(filter(None, fits), key=lambda fit: fit["fit_error"], default=None):
                kind, constant = best["classical_closure"], best["classical_constant"]
                starts = {kind: constant}
                found = kept(f"classical {shape}", self.price, kind, shape, constant)
                yield {"shape": shape, **best, **found}
