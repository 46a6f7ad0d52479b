"""A closure's gain over a ladder of runs without one, and how well that is known."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ncl.report.intervals import LEVEL, Scatter, joint_freedom
from ncl.report.study import Replicates, Row

COST = "seconds_per_time_unit"
_DRAWS = 2000
# The relative scatter of the steps that different validation trajectories choose for one run.
_STEP_SCATTER = 0.1
# Two samples leave a mean open by any factor, which must not overflow.
_WIDEST = 30


class Gain(NamedTuple):
    """Past the ends of a ladder, `bound` is "at least" or "at most".

    `low` and `high` are the ends of the 95% interval, and NaN where the data cannot give one.
    """

    value: float
    bound: str = ""
    low: float = math.nan
    high: float = math.nan

    def __str__(self) -> str:
        text = f"{self.bound} {self.value:.3g}".strip()
        if math.isnan(self.low):
            return text
        high = f"to {self.high:.3g}" if self.high < math.inf else "up"
        return f"{text}, from {self.low:.3g} {high}"

    def compared_with(self, rival: str) -> str:
        if self.low > 1:
            return f"is cheaper than {rival} (gain {self})"
        if self.high < 1:
            return f"is dearer than {rival} (gain {self})"
        return f"cannot be judged against {rival} (gain {self})"


def _interpolated(errors: Sequence[float], costs: Sequence[float]) -> Gain | None:
    """Finds the first run's gain over the others, less any that are both dearer and worse."""
    front: list[tuple[float, float]] = []
    for cost, error in sorted(zip(costs[1:], errors[1:], strict=True)):
        if 0 < error < (front[-1][1] if front else math.inf):
            front.append((cost, error))
    if not front or not 0 < errors[0] < math.inf:
        return None
    bound = "at least" if errors[0] < front[-1][1] else "at most" if errors[0] > front[0][1] else ""
    log_costs, log_errors = np.log(front[::-1]).T
    return Gain(math.exp(np.interp(math.log(errors[0]), log_errors, log_costs)) / costs[0], bound)


class _Noise(NamedTuple):
    """One source of it. `draws` are relative changes, as `(draw, error or cost, run)`."""

    draws: np.ndarray
    freedom: float


def _sampled(closure: Replicates, rungs: Sequence[Row], is_paired: bool) -> list[tuple[Any, Any]]:
    """Returns each set of independent samples, after the place of what it measures in a draw."""
    by_seed, errors = closure.values("error_mean"), [rung["error_samples"] for rung in rungs]
    timings = [run["cost_samples"] for run in (closure.first, *rungs)]
    found: list[tuple[Any, Any]] = [((1, run), rounds) for run, rounds in enumerate(timings)]
    if len(by_seed) > 1:
        found.append(((0, 0), by_seed))
    if is_paired:
        return [
            *found,
            ((0,), np.transpose([np.mean(closure.values("error_samples"), 0), *errors])),
        ]
    # The scatter between seeds holds that of their free runs too.
    if len(by_seed) == 1:
        found.append(((0, 0), closure.first["error_samples"]))
    return found + [((0, run), samples) for run, samples in enumerate(errors, 1)]


def _noises(
    sampled: Sequence[tuple[Any, Any]], values: np.ndarray, chance: np.random.Generator
) -> Iterator[_Noise]:
    """Draws normal errors of the means, which keep the correlation between paired runs."""
    steps = np.zeros((_DRAWS, *values.shape))
    steps[:, 1] = chance.normal(0, _STEP_SCATTER, steps[:, 1].shape)
    yield _Noise(steps, math.inf)
    for place, samples in sampled:
        count, draws = len(samples), np.zeros_like(steps)
        mixtures = chance.standard_normal((_DRAWS, count)) / math.sqrt(count * (count - 1))
        draws[:, *place] = mixtures @ (samples - np.mean(samples, 0)) / values[place]
        yield _Noise(draws, count - 1)


def _drawn(values: np.ndarray, draws: np.ndarray) -> list[Gain]:
    changed = values * np.exp(draws.clip(-_WIDEST, _WIDEST))
    return list(filter(None, (_interpolated(errors, costs) for errors, costs in changed.tolist())))


def gain(closure: Replicates, rungs: Sequence[Row], is_paired: bool = True) -> Gain | None:
    """Divides the ladder's cost at the closure's error, interpolated in logarithms, by its own.

    Runs that are paired met the same trajectories. The interval comes from gains that are drawn
    with the scatter of the errors, the timings and the steps, since a ladder has kinks and ends.
    """
    rungs = [rung for rung in rungs if 0 < rung["error_mean"] < math.inf]
    values = np.array([[closure.mean(k), *(r[k] for r in rungs)] for k in ("error_mean", COST)])
    found = _interpolated(*values.tolist())
    if not found or not all(np.ptp(run["error_samples"]) > 0 for run in (*closure.rows, *rungs)):
        return found
    chance = np.random.default_rng(0)
    noises = list(_noises(_sampled(closure, rungs, is_paired), values, chance))
    effects = ([each.value for each in _drawn(values, n.draws[: _DRAWS // 10])] for n in noises)
    scatters = [Scatter(np.log(e).var(), n.freedom) for e, n in zip(effects, noises, strict=True)]
    with np.errstate(divide="ignore"):
        freedom = min(joint_freedom(scatters), _DRAWS)
    # This makes the normal errors Student's.
    widening = np.sqrt(freedom / chance.chisquare(freedom, (_DRAWS, 1, 1)))
    gains = _drawn(values, widening * sum(noise.draws for noise in noises))
    lows = sorted(0 if drawn.bound == "at most" else drawn.value for drawn in gains)
    highs = sorted(math.inf if drawn.bound == "at least" else drawn.value for drawn in gains)
    tail = round(len(gains) * (1 - LEVEL) / 2)
    return found._replace(low=lows[tail], high=highs[-1 - tail])
