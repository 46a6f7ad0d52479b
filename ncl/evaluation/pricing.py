"""The error of a run, and its cost per simulated time at the largest step that it can take."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import statistics
from ncl.evaluation.cost import seconds_alone_and_shared
from ncl.evaluation.forecast import BATCH_NUMBERS
from ncl.evaluation.snapshots import Snapshots
from ncl.solver.diagnostics import norm
from ncl.solver.stepping import Stepper

# A longer step may raise the error by this factor.
TOLERANCE = 1.05
# Neighbouring steps on trial differ by about this factor.
_SPACING = 1.1
_FEWEST_STOPS, _FEWEST_STEPS_BETWEEN = 4, 5


class Pace(NamedTuple):
    """So many steps for so many save intervals."""

    steps: int
    intervals: int = 1

    @property
    def rate(self) -> float:
        return self.steps / self.intervals


def paces(finest: Pace, horizon: int) -> list[Pace]:
    """From the longest step to the shortest, which is that of `finest`."""
    longest = max(1, horizon // _FEWEST_STOPS)
    found, rate = {finest.rate: finest}, finest.rate
    while rate * longest > 1:
        rate /= _SPACING
        intervals = min(longest, math.ceil(_FEWEST_STEPS_BETWEEN / rate))
        pace = Pace(max(1, round(rate * intervals)), intervals)
        found.setdefault(pace.rate, pace)
    return [found[rate] for rate in sorted(found) if rate <= finest.rate]


def longest_pace(error: Callable[[Pace], float], limit: float, trials: Sequence[Pace]) -> Pace:
    """The first of `paces` whose error is within the limit. The last one sets that limit."""
    if limit == math.inf:
        return trials[-1]
    return trials[bisect_left(trials, True, key=lambda pace: error(pace) <= limit)]


def costs(
    stepper: Callable[[Tensor], Stepper], u: Tensor, step: float, safe_step: float
) -> dict[str, float]:
    # At the short step, since the timed runs may outlast the scored ones.
    alone, shared = seconds_alone_and_shared(stepper, u, safe_step)
    return {"step": step, "seconds_per_time_unit": shared / step, "seconds_alone": alone / step}


@dataclass(frozen=True)
class Run:
    """`starts` gives the fields at some snapshots, and `observe` a stepper's on the data's grid."""

    starts: Callable[[np.ndarray], Tensor]
    stepper: Callable[[Tensor], Any]
    observe: Callable[[Any], Tensor] = attrgetter("u")


class _Curves(NamedTuple):
    """Along one window, from its start."""

    times: np.ndarray
    errors: np.ndarray
    correlations: np.ndarray


class Course:
    """The windows on which runs are compared. `Evaluation` scores a window likewise."""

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

    def _curves(self, run: Run, windows: np.ndarray, pace: Pace) -> Iterator[_Curves]:
        times, grid = self.data.times[windows[0]], self.data.flow.grid
        stops = [*range(0, len(times) - 1, pace.intervals), len(times) - 1]
        stepper: Stepper = run.stepper(run.starts(windows[:, 0]))
        columns = torch.full((len(windows), 2, len(stops) - 1), math.nan, dtype=torch.float64)
        for index, (before, stop) in enumerate(pairwise(stops)):
            steps = math.ceil(pace.steps * (stop - before) / pace.intervals)
            stepper.advance(float(times[stop] - times[before]) / steps, steps)
            v, u = run.observe(stepper), self.data.on_device("u", windows[:, stop])
            correlation = statistics.correlation(v, u, grid, self.correlated)
            columns[..., index] = torch.stack([norm(v - u, grid) / norm(u, grid), correlation], 1)
            # Both scores are means over the windows, so one blow-up settles them.
            if columns[:, 1, index].isnan().any():
                break
        for errors, correlations in columns.numpy():
            saved = (np.interp(times, times[stops], c) for c in ([0, *errors], [1, *correlations]))
            yield _Curves(times - times[0], *saved)

    @torch.no_grad()
    def scores(self, run: Run, pace: Pace) -> dict[str, float]:
        """Where steps pass over saved times, the values at those are interpolated."""
        batches = self._batches(max(1, BATCH_NUMBERS // run.starts(self.first).numel()))
        found = [curves for batch in batches for curves in self._curves(run, batch, pace)]
        error = np.mean([np.average(c.errors[1:], weights=np.diff(c.times)) for c in found])
        clock = min((curves.times for curves in found), key=max)
        correlations = np.mean([np.interp(clock, c.times, c.correlations) for c in found], 0)
        return {
            "error_mean": float(error) if np.isfinite(error) else math.inf,
            "correlation_time": statistics.correlation_time(clock, correlations),
        }

    @torch.no_grad()
    def price(self, run: Run, finest: Pace) -> dict[str, float]:
        scores = cache(lambda pace: self.scores(run, pace))
        limit, trials = TOLERANCE * scores(finest)["error_mean"], paces(finest, self.horizon)
        pace = longest_pace(lambda pace: scores(pace)["error_mean"], limit, trials)
        steps = (self.interval / each.rate for each in (pace, finest))
        return {**scores(pace), **costs(run.stepper, run.starts(self.first), *steps)}
