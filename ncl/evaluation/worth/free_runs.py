"""The price of a run between walls, where the error is that of the profiles; and its ladder."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.references import AnyReference
from ncl.evaluation.worth.ladder import Rung, safe_step
from ncl.evaluation.worth.pricing import (
    TOLERANCE,
    TimeStep,
    costs,
    longest_step,
    trial_steps,
    with_reserve,
)
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.simulation import Simulation

log = logging.getLogger(__name__)
_FACTORS = (1.5, 2, 3, 6, 12)
# A rung runs for whole turnovers, so these many cells take minutes.
_MOST_CELLS = {"cpu": 2**17, "cuda": 2**24}
# A rung is large from this share of those cells, and then gets one whole run.
_LARGE = 1 / 16
# Its step is found with runs that take this share of the samples.
_PROBE = 1 / 8
# In wall units. Thinner cells resolve nothing more, and their diffusion would shorten the step.
_THINNEST = 1.5
_SAMPLES_PER_CELL = 64
# A rung settles at the first of these Courant numbers that lasts. The steps know nothing of an eddy
# viscosity, which is largest at the rough start.
_CFLS = (1, 1 / 4, 1 / 16)
# So many safe steps of the flow at rest are unstable, which a short run may hide.
_REACH = 4


class _Score(NamedTuple):
    error: float
    noise: float
    samples: list[float]
    ends: Tensor


class _Runs(NamedTuple):
    equation: Equation
    flow: NavierStokes
    starts: Tensor
    period: AveragingPeriod
    scored: Callable[[TimeStep], _Score]

    def error(self, step: TimeStep) -> float:
        return self.scored(step).error


def refined(grid: Grid, factor: float, thinnest: float) -> Grid:
    """Makes the cells smaller by the factor, but not past `thinnest`, and stretches them alike.

    It leaves out any body, which takes long to place on a fine grid that may never run.
    """
    rows, shape = grid.shape[1], [round(n * factor) for n in grid.shape]
    if grid.is_periodic(1):
        return Grid(shape, grid.lengths)
    places = (np.arange(rows * _SAMPLES_PER_CELL) + 0.5) / _SAMPLES_PER_CELL
    logarithms = np.log(np.diff(grid.face_positions(1)))
    heights = np.exp(np.interp(places, np.arange(rows) + 0.5, logarithms))
    y, counts = (
        np.append(0, part.cumsum()) for part in (heights, (heights / thinnest).clip(1, factor))
    )
    shape[1] = 2 * round(counts[-1] / _SAMPLES_PER_CELL / 2)
    faces = np.interp(np.linspace(0, counts[-1], shape[1] + 1), counts, y / y[-1])
    return Grid(shape, grid.lengths, True, faces * grid.lengths[1])


def _spread_over(u: Tensor, coarse: Grid, flow: NavierStokes) -> Tensor:
    """Each cell takes the values of the one that it lies in. A burn-in forgets the steps."""
    for axis in coarse.axes:
        cells = np.searchsorted(coarse.face_positions(axis), flow.grid.centre_positions(axis)) - 1
        u = u.index_select(2 + axis, torch.tensor(cells, device=u.device))
    return flow.project(u)


def _settled(equation: Any, starts: Tensor, period: AveragingPeriod) -> Tensor:
    """Its steps follow the flow, or else the rough start would set the step for good."""

    def after_burn_in(cfl: float) -> Tensor:
        simulation = Simulation(equation, starts.clone(), cfl, t=float(period.start_times))
        return simulation.field_after(period.burn_in * period.interval)

    for cfl in _CFLS[:-1]:
        with suppress(InputError):
            return after_burn_in(cfl)
    return after_burn_in(_CFLS[-1])


def _stable(error: Callable[[TimeStep], float], trials: Sequence[TimeStep]) -> list[TimeStep]:
    """Drops the trials before the longest step that lasts. Their runs blow up, and so end early."""
    return [*dropwhile(lambda step: not math.isfinite(error(step)), trials[:-1]), trials[-1]]


def longest_free_step(
    error: Callable[[TimeStep], float], limit: float, trials: Sequence[TimeStep]
) -> TimeStep:
    """Finds the longest step that keeps its error and a reserve of stability, in few whole runs."""
    longest = _stable(error, trials)[0]
    safe = with_reserve(longest, trials)
    return safe[0] if error(longest) <= limit else longest_step(error, limit, safe)


class FreeRunEnsemble(NamedTuple):
    """Prices free runs from `starts`, and scores them all on the rows of the grid of `flow`.

    If the reference `is_filtered`, a finer run is scored by its face average on that grid.
    """

    flow: NavierStokes
    starts: Tensor
    reference: AnyReference
    period: AveragingPeriod
    is_filtered: bool = False
    ladder_cells: int | None = None

    @property
    def most_cells(self) -> int:
        return self.ladder_cells or _MOST_CELLS[self.starts.device.type]

    @property
    def large_cells(self) -> float:
        return _LARGE * self.most_cells

    def _runs(
        self, equation: Equation, flow: NavierStokes, starts: Tensor, period: AveragingPeriod
    ) -> _Runs:
        """Gives the score of the runs from `starts` at any step, and remembers it."""
        coarse = self.flow if self.is_filtered and flow.grid != self.flow.grid else None

        @cache
        def scored(step: TimeStep) -> _Score:
            found, ends = averaged_run(equation, flow, starts, period, step.steps, coarse)
            error, noise, samples = self.reference.priced(found, coarse or flow, self.flow)
            log.info("%s at %d steps an interval: error %.4g.", flow.grid.shape, step.steps, error)
            return _Score(error, noise, samples, ends)

        return _Runs(equation, flow, starts, period, scored)

    def _price(self, tuning: _Runs, trials: Sequence[TimeStep]) -> dict[str, Any]:
        """The run that is scored goes on from the end of one that chose the step."""
        step, scored = trials[-1], tuning.scored(trials[-1])
        if len(trials) > 1 and math.isfinite(scored.error):
            # Two runs differ by chance too, which must not hold a step back.
            by_chance = (math.sqrt(scored.error) + math.sqrt(scored.noise)) ** 2
            limit = max(TOLERANCE * scored.error, by_chance)
            longest = longest_free_step(tuning.error, limit, trials)
            later = tuning.period.after(tuning.period.burn_in + tuning.period.samples)
            test = self._runs(tuning.equation, tuning.flow, scored.ends, later)
            step = _stable(test.error, trials[trials.index(longest) :])[0]
            scored = test.scored(step)
        steps = (self.period.interval / each.steps for each in (step, trials[-1]))
        timed = costs(partial(fastest_stepper, tuning.equation), tuning.starts[:1], *steps)
        return {"error_mean": scored.error, "error_samples": scored.samples, **timed}

    @torch.no_grad()
    def price(self, equation: Equation, substeps: int) -> dict[str, Any]:
        tuning = self._runs(equation, self.flow, self.starts, self.period)
        return self._price(tuning, trial_steps(TimeStep(substeps), 1))

    def grids(self, dns: Grid | None) -> Iterator[Grid]:
        """Yields the ladder's grids. They stay below the DNS, which would be its own reference."""
        coarse = self.flow.grid
        thinnest = _THINNEST * self.flow.viscosity / self.reference.friction_velocity(self.flow)
        yield coarse
        for factor in _FACTORS:
            grid = refined(coarse, factor, thinnest)
            if grid.cells > self.most_cells or (dns and grid.shape[0] >= dns.shape[0]):
                return
            yield grid

    def rung(self, equation: Any) -> Rung:
        """Lets the starts settle on the equation's grid, and refuses one on which they blow up."""
        flow = getattr(equation, "flow", equation)
        starts, interval = _spread_over(self.starts, self.flow.grid, flow), self.period.interval
        # The members of a simulation share one clock, and the burn-in forgets their own times.
        period = self.period._replace(start_times=float(np.min(self.period.start_times)))
        starts = _settled(equation, starts, period)
        # The field's own peak may be a passing one, so only the limits at rest rule a step out.
        safe, calm = (interval / safe_step("staggered", flow, size * starts[:1]) for size in (1, 0))
        settled = period.after(period.burn_in)

        def tuning_error() -> float:
            """Each constant has a steady state of its own, so each run gets the burn-in again."""
            runs = self._runs(equation, flow, starts, settled._replace(burn_in=period.burn_in))
            return runs.error(TimeStep(math.ceil(safe / 2)))

        def price() -> dict[str, Any]:
            runs = self._runs(equation, flow, starts, settled)
            trials = trial_steps(TimeStep(math.ceil(safe)), 1)
            trials = [step for step in trials if _REACH * step.steps >= calm]
            if flow.grid.cells > self.large_cells:
                briefly = settled._replace(samples=math.ceil(_PROBE * period.samples))
                longest = _stable(self._runs(equation, flow, starts, briefly).error, trials)[0]
                trials = _stable(runs.error, with_reserve(longest, trials))[:1]
            else:
                stable = _stable(runs.error, trials)
                trials = [s for s in stable if s.steps <= max(2 * stable[0].steps, safe / 2)]
            return {"shape": flow.grid.shape, **self._price(runs, trials)}

        return Rung(tuning_error, price)

    @torch.no_grad()
    def price_rung(self, equation: Any) -> dict[str, Any] | None:
        """Returns None for a grid that cannot hold the flow."""
        try:
            return self.rung(equation).price()
        except InputError:
            log.info("The ladder skips %s, which blows up.", equation.grid.shape)
            return None
