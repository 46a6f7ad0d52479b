"""The error of a run, and its cost per simulated time at the longest step that it can take."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.data.snapshots import Snapshots
from ncl.evaluation.cost import seconds_alone_and_shared
from ncl.evaluation.forecast import BATCH_NUMBERS, relative_error, window_means
from ncl.evaluation.run import run, stepped_together, watched_energy
from ncl.evaluation.statistics import correlation, correlation_time, on_host
from ncl.kernels.graphs import Graphed
from ncl.solver.grid import Grid
from ncl.solver.steppers import Stepper

# A longer step may raise the error by this factor.
TOLERANCE = 1.05
# Neighbouring steps on trial differ by this factor, to within this share.
_SPACING, _NEAR = 1.1, 0.03
# Another trajectory may be faster, so a step is shorter by this factor than the longest that lasts.
_RESERVE = 1.2
# A run whose error has grown by this factor has begun to blow up.
_UNSTABLE = 2
_FEWEST_STOPS = 4


class TimeStep(NamedTuple):
    """A step size, stated as a number of `steps` that cover a number of save `intervals`."""

    steps: int
    intervals: int = 1

    @property
    def rate(self) -> float:
        return self.steps / self.intervals


def _step_near(rate: float, most_intervals: int) -> TimeStep:
    """Prefers few intervals where that is near enough, since errors are interpolated in them."""
    choices = [TimeStep(max(1, round(rate * n)), n) for n in range(1, most_intervals + 1)]
    return min(choices, key=lambda step: max(_NEAR, abs(math.log(step.rate / rate))))


def trial_steps(finest: TimeStep, horizon: int) -> list[TimeStep]:
    """Lists the steps to try, from the longest to the shortest, which is `finest`."""
    longest = max(1, horizon // _FEWEST_STOPS)
    found, rate = {finest.rate: finest}, finest.rate
    while rate * longest > 1:
        rate /= _SPACING
        step = _step_near(rate, longest)
        found.setdefault(step.rate, step)
    return [found[rate] for rate in sorted(found) if rate <= finest.rate]


def longest_step(
    error: Callable[[TimeStep], float], limit: float, trials: Sequence[TimeStep]
) -> TimeStep:
    """Returns the first of the trials whose error is within the limit, or else the last."""
    if limit == math.inf:
        return trials[-1]
    return trials[bisect_left(trials[:-1], True, key=lambda step: error(step) <= limit)]


def with_reserve(stable: TimeStep, trials: Sequence[TimeStep]) -> list[TimeStep]:
    """Returns the trials that keep a reserve to the longest stable step, and the last one."""
    return [step for step in trials[:-1] if step.rate >= _RESERVE * stable.rate] + [trials[-1]]


def costs(
    stepper: Callable[[Tensor], Stepper], u: Tensor, step: float, safe_step: float
) -> dict[str, Any]:
    """Times the short `safe_step`, since the timed runs may outlast the scored ones."""
    alone, shared = seconds_alone_and_shared(stepper, u, safe_step)
    return {
        "step": step,
        "seconds_per_time_unit": float(np.median(shared)) / step,
        "seconds_alone": float(np.median(alone)) / step,
        "cost_samples": [seconds / step for seconds in shared],
    }


class Solver(NamedTuple):
    """`starts` gives the fields at some snapshots, and `observe` a stepper's on the data's grid."""

    starts: Callable[[np.ndarray], Tensor]
    stepper: Callable[[Tensor], Any]
    observe: Callable[[Any], Tensor] = attrgetter("u")


def _compare(grid: Grid, correlation_grid: Sequence[int] | None, v: Tensor, u: Tensor) -> Tensor:
    """Gives each member's error, its correlation, and an energy that shows a blow-up."""
    correlations = correlation(v, u, grid, correlation_grid)
    return torch.stack([relative_error(v, u, grid), correlations, watched_energy(v, grid)])


class Windows:
    """The windows on which runs are compared. A window is scored as in an evaluation."""

    def __init__(
        self, data: Snapshots, windows: np.ndarray, correlation_grid: Sequence[int] | None = None
    ) -> None:
        self.data, self.windows = data, [np.unique(window) for window in windows]
        self.first, self.correlation_grid = windows[:1, 0], correlation_grid
        self.horizon = min(map(len, self.windows)) - 1
        self.interval = float(np.mean([np.diff(data.times[w]).mean() for w in self.windows]))
        # For each size of batch. A comparison is dozens of tiny kernels, between a few steps.
        compare = partial(_compare, data.flow.grid, correlation_grid)
        self._comparisons = cache(lambda size: Graphed(compare, data.device))

    def _batches(self, size: int) -> list[np.ndarray]:
        """A stepper takes one step size, so only windows that were saved alike go together."""
        alike = defaultdict(list)
        for window in self.windows:
            alike[tuple((np.diff(self.data.times[window]) / self.interval).round(6))].append(window)
        return [np.array(w[i : i + size]) for w in alike.values() for i in range(0, len(w), size)]

    def _curves(self, solver: Solver, windows: np.ndarray, step: TimeStep) -> np.ndarray:
        """Returns the errors and the correlations, each as `(window, saved time)`."""
        times, comparison = self.data.times[windows[0]], self._comparisons(len(windows))
        stops = np.append(np.arange(0, len(times) - 1, step.intervals), len(times) - 1)
        substeps = np.ceil(step.steps * np.diff(stops) / step.intervals)
        start = solver.starts(windows[:, 0])
        found = start.new_full((2, len(windows), len(stops)), math.nan)
        found[0, :, 0], found[1, :, 0] = 0, 1

        def compare(index: int, v: Tensor) -> bool:
            if not index:
                return False
            compared = comparison(v, self.data.on_device("u", windows[:, stops[index]]))
            found[:, :, index] = compared[:2]
            # Both scores are means over the windows, so one blow-up settles them.
            return not compared[2].isfinite().all()

        stepped = stepped_together(
            solver.stepper, substeps, solver.observe, start_times=self.data.times[windows[:, 0]]
        )
        run(stepped, start, times[stops], [compare])
        return np.apply_along_axis(partial(np.interp, times, times[stops]), 2, on_host(found))

    def scores(self, solver: Solver, step: TimeStep) -> dict[str, Any]:
        """Where steps pass over saved times, the values at those are interpolated."""
        batches = self._batches(max(1, BATCH_NUMBERS // solver.starts(self.first).numel()))
        clock = min((self.data.times[w[0]] - self.data.times[w[0, 0]] for w in batches), key=max)
        means, on_clock = list[float](), list[np.ndarray]()
        for windows in batches:
            times = self.data.times[windows[0]]
            errors, correlations = self._curves(solver, windows, step)
            means.extend(window_means(errors[:, 1:], times))
            on_clock.extend(np.interp(clock, times - times[0], row) for row in correlations)
        starts = np.concatenate([windows[:, 0] for windows in batches])
        return {
            "error_mean": float(np.mean(means)),
            "error_samples": self.data.trajectory_means(np.array(means), starts),
            "correlation_time": correlation_time(clock, np.mean(on_clock, 0)),
        }


@torch.no_grad()
def price(solver: Solver, finest: TimeStep, tuning: Windows, test: Windows) -> dict[str, Any]:
    """Chooses the step on the `tuning` windows, and gives the error and cost on the `test` ones."""
    scores = cache(lambda windows, step: windows.scores(solver, step))

    def error(windows: Windows, step: TimeStep) -> float:
        return float(scores(windows, step)["error_mean"])

    tuned, trials = partial(error, tuning), trial_steps(finest, min(tuning.horizon, test.horizon))
    safe = with_reserve(longest_step(tuned, _UNSTABLE * tuned(finest), trials), trials)
    step = safe[0]
    if tuned(step) > TOLERANCE * tuned(finest):
        step = longest_step(tuned, TOLERANCE * tuned(finest), safe)
    # Whoever met a blow-up would shorten the step, and a ladder must not lose a rung by it.
    if error(test, step) > _UNSTABLE * tuned(finest):
        limit = _UNSTABLE * error(test, finest)
        step = next(each for each in safe[safe.index(step) :] if error(test, each) <= limit)
    steps = (test.interval / each.rate for each in (step, finest))
    return {**scores(test, step), **costs(solver.stepper, solver.starts(test.first), *steps)}
