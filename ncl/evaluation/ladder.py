"""Runs without a closure on finer and finer grids, against which a closure must earn its cost."""

import logging
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from ncl.errors import InputError
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.pricing import Course, Pace, Run
from ncl.solver.equations import NavierStokes
from ncl.solver.filters import face_average
from ncl.solver.grid import Grid
from ncl.solver.schemes import SCHEMES
from ncl.solver.spectral import SpectralStepper
from ncl.solver.spectral.faces import from_faces, to_faces
from ncl.solver.spectral.modes import Modes

log = logging.getLogger(__name__)

Shape: TypeAlias = tuple[int, ...]
_FACTORS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# The step from which longer ones are tried, as a share of the stable one.
_SAFE_CFL = 0.5
_FEWEST_RUNGS, _FEWEST_WAVES = 2, 8


def rungs(scheme: str, coarse: Shape, fine: Shape, is_dns: bool) -> list[Shape]:
    """The grids that face averages on `fine` can start. The DNS would be its own reference."""
    if scheme == "spectral":
        sizes = (tuple(2 * round(n * f / 2) for n in coarse) for f in (0.5, 0.75, *_FACTORS))
        # Face averages alias, which spoils the shortest waves that they hold.
        return [
            shape
            for shape in dict.fromkeys(sizes)
            if all(_FEWEST_WAVES <= n <= m / 1.5 for n, m in zip(shape, fine, strict=True))
        ]
    multiples = (tuple(int(n * f) for n in coarse) for f in _FACTORS if f % 1 == 0)
    return [
        shape
        for shape in multiples
        if not any(m % n for n, m in zip(shape, fine, strict=True))
        and not (is_dns and shape == fine)
    ]


def _rung(
    scheme: str, flow: NavierStokes, fine: Callable[[np.ndarray], Tensor], coarse: Shape
) -> Run:
    shape = flow.grid.shape
    if scheme == "staggered":
        return Run(
            lambda snapshots: face_average(fine(snapshots), shape),
            partial(fastest_stepper, flow),
            lambda stepper: face_average(stepper.u, coarse),
        )

    def truncated(snapshots: np.ndarray) -> Tensor:
        u = fine(snapshots)
        modes = Modes(Grid(u.shape[2:], flow.grid.lengths))
        return to_faces(from_faces(u, modes, "face"), modes, shape, "spectral")

    return Run(
        truncated, partial(SpectralStepper, flow), lambda stepper: stepper.velocity("face", coarse)
    )


def safe_step(scheme: str, flow: NavierStokes, u: Tensor) -> float:
    stepper = SCHEMES[scheme](flow, u)
    return stepper.stable_step(stepper.measure_speeds().add(1e-30).tolist(), _SAFE_CFL)


def _safe_pace(scheme: str, flow: NavierStokes, run: Run, course: Course) -> Pace:
    step = min(safe_step(scheme, flow, run.starts(window[:1])) for window in course.windows)
    return Pace(math.ceil(course.interval / step))


def price_rung(
    scheme: str,
    shape: Shape,
    flow_on: Callable[[Shape], NavierStokes],
    fine: Callable[[np.ndarray], Tensor],
    course: Course,
) -> dict[str, Any] | None:
    """None for a grid that cannot hold the flow. `fine` gives the DNS at snapshots."""
    try:
        flow = flow_on(shape)
        run = _rung(scheme, flow, fine, course.data.flow.grid.shape)
        pace = _safe_pace(scheme, flow, run, course)
    except InputError as error:
        log.info("The %s ladder skips %s: %s", scheme, shape, error)
        return None
    return {"shape": shape, **course.price(run, pace)}


def climb(prices: Iterable[dict[str, Any] | None], lowest_error: float) -> list[dict[str, Any]]:
    """Takes the rungs' prices one by one, until one reaches the error."""
    found = []
    for price in filter(None, prices):
        found.append(price)
        log.info("%s", price)
        if len(found) >= _FEWEST_RUNGS and price["error_mean"] <= lowest_error:
            break
    return found
