"""The error of a run, and its cost per simulated time at the longest step that it can take."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import statistics
from ncl.evaluation.cost import seconds_alone_and_shared
from ncl.evaluation.forecast import BATCH_NUMBERS, relative_error, window_means
from ncl.evaluation.run import BlowUpWatch, run, stepped_together
from ncl.evaluation.snapshots import Snapshots
from ncl.evaluation.statistics import on_host
from ncl.solver.stepping import Stepper

# A longer step may raise the error by this factor.
TOLERANCE = 1.05
# Neighbouring steps on trial differ by this factor, to within this share.
_SPACING, _NEAR = 1.1, 0.03
# Another trajectory may be faster, so a step is shorter by this factor than the longest that lasts.
_RESERVE = 1.2
# A run whose error has grown by this factor has begun to blow up.
_UNSTABLE = 2
_FEWEST_STOPS = 4


class Pace(NamedTuple):
    """So many steps for so many save intervals."""

    steps: int
    intervals: int = 1

    @property
    def rate(self) -> float:
        return self.steps / self.intervals


def _pace_near(rate: float, most_intervals: int) -> Pace:
    """Over few intervals where that is near enough, since errors are interpolated within them."""
    choices = [Pace(max(1, round(rate * n)), n) for n in range(1, most_intervals + 1)]
    return min(choices, key=lambda pace: max(_NEAR, abs(math.log(pace.rate / rate))))


def paces(finest: Pace, horizon: int) -> list[Pace]:
    """From the longest step to the shortest, which is that of `finest`."""
    longest = max(1, horizon // _FEWEST_STOPS)
    found, rate = {finest.rate: finest}, finest.rate
    while rate * longest > 1:
        rate /= _SPACING
        pace = _pace_near(rate, longest)
        found.setdefault(pace.rate, pace)
    return [found[rate] for rate in sorted(found) if rate <= finest.rate]


def longest_pace(error: Callable[[Pace], float], limit: float, trials: Sequence[Pace]) -> Pace:
    """The first of `paces` whose error is within the limit. The last one sets that limit."""
    if limit == math.inf:
        return trials[-1]
    return trials[bisect_left(trials[:-1], True, key=lambda pace: error(pace) <= limit)]


def with_reserve(stable: Pace, trials: Sequence[Pace]) -> list[Pace]:
    """Those of the trials that keep a reserve to the longest stable step, or else the last."""
    return [pace for pace in trials[:-1] if pace.rate >= _RESERVE * stable.rate] + [trials[-1]]


def costs(
    stepper: Callable[[Tensor], Stepper], u: Tensor, step: float, safe_step: float
) -> dict[str, Any]:
    # At the short step, since the timed runs may outlast the scored ones.
    alone, shared = seconds_alone_and_shared(stepper, u, safe_step)
    return {
        "step": step,
        "seconds_per_time_unit": float(np.median(shared)) / step,
        "seconds_alone": float(np.median(alone)) / step,
        "cost_samples": [seconds / step for seconds in shared],
    }


@dataclass(frozen=True)
class Run:
    """`starts` gives the fields at some snapshots, and `observe` a stepper's on the data's grid."""

    starts: Callable[[np.ndarray], Tensor]
    stepper: Callable[[Tensor], Any]
    observe: Callable[[Any], Tensor] = attrgetter("u")


class Course:
    """The windows on which runs are compared. A window is scored as in an evaluation."""

    def __init__(
        self, data: Snapshots, windows: np.ndarray, correlated: Sequence[int] | None = None
    ) -> None:
        self.data, self.windows = data, [np.unique(window) for window in windows]
        self.first, self.correlated = windows[:1, 0], correlated
        self.horizon = min(map(len, self.windows)) - 1
        self.interval = float(np.mean([np.diff(data.times[w]).mean() for w in self.windows]))

    def _batches(self, size: int) -> list[np.ndarray]:
        """A stepper takes one step size, so only windows that were saved alike go together."""
        alike = defaultdict(list)
        for window in self.windows:
            alike[tuple((np.diff(self.data.times[window]) / self.interval).round(6))].append(window)
        return [np.array(w[i : i + size]) for w in alike.values() for i in range(0, len(w), size)]

    def _curves(self, solver: Run, windows: np.ndarray, pace: Pace) -> np.ndarray:
        """Returns the errors and the correlations, each as `(window, saved time)`."""
        times, grid = self.data.times[windows[0]], self.data.flow.grid
        stops = np.append(np.arange(0, len(times) - 1, pace.intervals), len(times) - 1)
        substeps = np.ceil(pace.steps * np.diff(stops) / pace.intervals)
        start = solver.starts(windows[:, 0])
        found = start.new_full((2, len(windows), len(stops)), math.nan)
        found[0, :, 0], found[1, :, 0] = 0, 1

        def compare(index: int, v: Tensor) -> None:
            if index:
                u = self.data.on_device("u", windows[:, stops[index]])
                found[0, :, index] = relative_error(v, u, grid)
                found[1, :, index] = statistics.correlation(v, u, grid, self.correlated)

        # Both scores are means over the windows, so one blow-up settles them.
        observers = compare, BlowUpWatch(grid, start, stops, every=1)
        stepped = stepped_together(solver.stepper, substeps, solver.observe)
        run(stepped, start, times[stops], observers)
        return np.apply_along_axis(partial(np.interp, times, times[stops]), 2, on_host(found))

    def scores(self, solver: Run, pace: Pace) -> dict[str, Any]:
        """Where steps pass over saved times, the values at those are interpolated."""
        batches = self._batches(max(1, BATCH_NUMBERS // solver.starts(self.first).numel()))
        clock = min((self.data.times[w[0]] - self.data.times[w[0, 0]] for w in batches), key=max)
        means, on_clock = list[float](), list[np.ndarray]()
        for windows in batches:
            times = self.data.times[windows[0]]
            errors, correlations = self._curves(solver, windows, pace)
            means.extend(window_means(errors[:, 1:], times))
            on_clock.extend(np.interp(clock, times - times[0], row) for row in correlations)
        starts = np.concatenate([windows[:, 0] for windows in batches])
        return {
            "error_mean": float(np.mean(means)),
            "error_samples": self.data.trajectory_means(np.array(means), starts),
            "correlation_time": statistics.correlation_time(clock, np.mean(on_clock, 0)),
        }


@torch.no_grad()
def price(solver: Run, finest: Pace, tuning: Course, test: Course) -> dict[str, Any]:
    """Chooses the step on the `tuning` windows, and gives the error and cost on the `test` ones."""
    scores = cache(partial(Course.scores, solver=solver))

    def error(course: Course, pace: Pace) -> float:
        return float(scores(course, pace=pace)["error_mean"])

    tuned, trials = partial(error, tuning), paces(finest, min(tuning.horizon, test.horizon))
    safe = with_reserve(longest_pace(tuned, _UNSTABLE * tuned(finest), trials), trials)
    pace = safe[0]
    if tuned(pace) > TOLERANCE * tuned(finest):
        pace = longest_pace(tuned, TOLERANCE * tuned(finest), safe)
    # Whoever met a blow-up would shorten the step, and a ladder must not lose a rung by it.
    if error(test, pace) > _UNSTABLE * tuned(finest):
        limit = _UNSTABLE * error(test, finest)
        pace = next(each for each in safe[safe.index(pace) :] if error(test, each) <= limit)
    steps = (test.interval / each.rate for each in (pace, finest))
    return {**scores(test, pace=pace), **costs(solver.stepper, solver.starts(test.first), *steps)}
