"""The price of a run between walls, where the error is that of the profiles; and its ladder."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.ladder import safe_step
from ncl.evaluation.pricing import TOLERANCE, Pace, costs, longest_pace, paces, with_reserve
from ncl.evaluation.references import POWERS, Reference
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.simulation import Simulation

log = logging.getLogger(__name__)
_FACTORS = (1.5, 2, 3, 6, 12)
# A rung runs for whole turnovers, so these many cells take minutes.
MOST_CELLS = {"cpu": 2**17, "cuda": 2**24}
# In wall units. Thinner cells resolve nothing more, and their diffusion would shorten the step.
_THINNEST = 1.5
_SAMPLES_PER_CELL = 64
_CFL = 1.0
# So many safe steps of the flow at rest are unstable, which a short run may hide.
_REACH = 4


class _Measured(NamedTuple):
    error: float
    noise: float
    samples: list[float]
    ends: Tensor


def refined(grid: Grid, factor: float, thinnest: float) -> Grid:
    """Cells that are smaller by the factor, and stretched as smoothly, but not past `thinnest`."""
    rows = grid.shape[1]
    places = (np.arange(rows * _SAMPLES_PER_CELL) + 0.5) / _SAMPLES_PER_CELL
    logarithms = np.log(np.diff(grid.face_positions(1)))
    heights = np.exp(np.interp(places, np.arange(rows) + 0.5, logarithms))
    y, counts = (
        np.append(0, part.cumsum()) for part in (heights, (heights / thinnest).clip(1, factor))
    )
    shape = [round(n * factor) for n in grid.shape]
    shape[1] = 2 * round(counts[-1] / _SAMPLES_PER_CELL / 2)
    faces = np.interp(np.linspace(0, counts[-1], shape[1] + 1), counts, y / y[-1])
    return Grid(shape, grid.lengths, True, faces * grid.lengths[1])


def _spread_over(u: Tensor, coarse: Grid, flow: NavierStokes) -> Tensor:
    """Each cell takes the values of the one that it lies in. A burn-in forgets the steps."""
    for axis in coarse.axes:
        cells = np.searchsorted(coarse.face_positions(axis), flow.grid.centre_positions(axis)) - 1
        u = u.index_select(2 + axis, torch.tensor(cells, device=u.device))
    return flow.project(u)


def on_rows_of(grid: Grid, y: Sequence[float], columns: Mapping[str, Any]) -> dict[str, Any]:
    """Profiles at the heights `y`, which vanish on the wall, moved to a grid's lower half."""
    half = (grid.shape[1] + 1) // 2
    centres, faces = grid.centre_positions(1)[:half], grid.face_positions(1)[: half + 1]

    def interpolated(profile: np.ndarray) -> np.ndarray:
        return np.interp(centres, [0, *y], [0, *profile])

    names = [name for name in POWERS if name in columns]
    moved = {name: np.apply_along_axis(interpolated, -1, columns[name]) for name in names}
    return {**moved, "height": np.diff(np.minimum(faces, grid.lengths[1] / 2))}


def _stable(error: Callable[[Pace], float], trials: Sequence[Pace]) -> list[Pace]:
    """From the longest step that lasts. The runs before it blow up, and so end early."""
    return [*dropwhile(lambda pace: not math.isfinite(error(pace)), trials[:-1]), trials[-1]]


def longest_free_pace(error: Callable[[Pace], float], limit: float, trials: Sequence[Pace]) -> Pace:
    """The longest step that keeps a reserve of stability and its error, in few whole runs."""
    longest = _stable(error, trials)[0]
    safe = with_reserve(longest, trials)
    return safe[0] if error(longest) <= limit else longest_pace(error, limit, safe)


@dataclass(frozen=True)
class ChannelCourse:
    """Free runs from `starts`, all scored on the rows of the grid of `flow`."""

    flow: NavierStokes
    starts: Tensor
    reference: Reference
    period: AveragingPeriod

    def _measurer(
        self, equation: Equation, flow: NavierStokes, starts: Tensor, burn_in: int
    ) -> Callable[[Pace], _Measured]:
        @cache
        def measured(pace: Pace) -> _Measured:
            period = self.period._replace(burn_in=burn_in)
            found, ends = averaged_run(equation, flow, starts, period, pace.steps)
            moved = partial(on_rows_of, self.flow.grid, found["y"])
            profiles = {**moved(found), "samples": moved(found["samples"])}
            error = self.reference.errors(profiles, self.flow)[0]
            log.info("%s at %d steps an interval: error %.4g.", flow.grid.shape, pace.steps, error)
            noise = self.reference.noise(moved(found["scatter"]), self.flow)
            return _Measured(error, noise, self.reference.error_samples(profiles, self.flow), ends)

        return measured

    def _price(
        self,
        equation: Equation,
        flow: NavierStokes,
        starts: Tensor,
        tuning: Callable[[Pace], _Measured],
        trials: Sequence[Pace],
    ) -> dict[str, Any]:
        """The run that is scored goes on from the end of one that chose the step."""
        pace, scored = trials[-1], tuning(trials[-1])
        if len(trials) > 1 and math.isfinite(scored.error):
            # Two runs differ by chance too, which must not hold a step back.
            by_chance = (math.sqrt(scored.error) + math.sqrt(scored.noise)) ** 2
            limit = max(TOLERANCE * scored.error, by_chance)
            longest = longest_free_pace(lambda pace: tuning(pace).error, limit, trials)
            test = self._measurer(equation, flow, scored.ends, 0)
            pace = _stable(lambda pace: test(pace).error, trials[trials.index(longest) :])[0]
            scored = test(pace)
        steps = (self.period.interval / each.steps for each in (pace, trials[-1]))
        timed = costs(partial(fastest_stepper, equation), starts[:1], *steps)
        return {"error_mean": scored.error, "error_samples": scored.samples, **timed}

    @torch.no_grad()
    def price(self, equation: Equation, substeps: int) -> dict[str, Any]:
        tuning = self._measurer(equation, self.flow, self.starts, self.period.burn_in)
        return self._price(equation, self.flow, self.starts, tuning, paces(Pace(substeps), 1))

    def grids(self, dns: Grid | None) -> Iterator[Grid]:
        """They stay below the DNS, which would be its own reference."""
        coarse, most = self.flow.grid, MOST_CELLS[self.starts.device.type]
        thinnest = _THINNEST * self.flow.viscosity / self.reference.friction_velocity(self.flow)
        yield coarse
        for factor in _FACTORS:
            grid = refined(coarse, factor, thinnest)
            if grid.cells > most or (dns and grid.shape[0] >= dns.shape[0]):
                return
            yield grid

    @torch.no_grad()
    def price_rung(self, flow: NavierStokes) -> dict[str, Any] | None:
        """None for a grid that cannot hold the flow."""
        starts = _spread_over(self.starts, self.flow.grid, flow)
        try:
            # With steps that follow the flow, or else the rough start would set the step for good.
            starts = Simulation(flow, starts, _CFL).field_after(
                self.period.burn_in * self.period.interval
            )
        except InputError:
            log.info("The ladder skips %s, which blows up.", flow.grid.shape)
            return None
        # The field's own peak may be a passing one, so only the limits at rest rule a step out.
        safe, calm = (
            self.period.interval / safe_step("staggered", flow, size * starts[:1])
            for size in (1, 0)
        )
        hopeful = [pace for pace in paces(Pace(math.ceil(safe)), 1) if _REACH * pace.steps >= calm]
        measured = self._measurer(flow, flow, starts, 0)
        stable = _stable(lambda pace: measured(pace).error, hopeful)
        trials = [pace for pace in stable if pace.steps <= max(2 * stable[0].steps, safe / 2)]
        return {"shape": flow.grid.shape, **self._price(flow, flow, starts, measured, trials)}
