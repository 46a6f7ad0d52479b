"""95% confidence intervals of means over independent samples and training seeds.

A sample is a whole test trajectory, or between walls a span that outlasts the flow's memory.
The windows of one trajectory are not independent of each other, and never count as samples.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95


class Estimate(NamedTuple):
    """`margin` is half the interval's width, and NaN where the data cannot give one."""

    mean: Any
    margin: Any


class Scatter(NamedTuple):
    """The variance of a mean, and the degrees of freedom with which it is known."""

    variance: Any
    freedom: float


def student(freedom: Any) -> Any:
    """Returns how many standard errors the interval reaches to either side."""
    return stdtrit(freedom, (1 + LEVEL) / 2)


def _scatter(values: np.ndarray) -> Scatter:
    """Returns the scatter of the mean of independent values along the first axis."""
    count = len(values)
    variance = values.var(0, ddof=1) / count if count > 1 else np.nan * values[0]
    # Equal values are one trajectory twice, an empty bin, or a time that no run has reached.
    return Scatter(np.where(variance > 0, variance, np.nan), count - 1)


def _interaction(values: np.ndarray) -> Any:
    """Returns the variance that shows in the scatter of both the seeds and the samples."""
    seeds, samples = values.shape[:2]
    residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean((0, 1))
    return np.square(residuals).sum((0, 1)) / ((seeds - 1) * (samples - 1) * seeds * samples)


def joint_freedom(scatters: Sequence[Scatter]) -> Any:
    """Welch's degrees of freedom of a sum. Two seeds may agree by luck, so they weigh more."""
    weights = [scatter.variance * student(scatter.freedom) for scatter in scatters]
    spread = sum(w**2 / scatter.freedom for w, scatter in zip(weights, scatters, strict=True))
    return sum(weights) ** 2 / spread


def _margin(scatters: Sequence[Scatter], counted_twice: Any = 0) -> Any:
    total = sum(scatter.variance for scatter in scatters)
    variance = np.maximum(total - counted_twice, total / 2)
    return (student(joint_freedom(scatters)) * np.sqrt(variance))[()]


def _paired_margin(samples: np.ndarray, sides: Sequence[np.ndarray]) -> Any:
    """`samples` are the means over the seeds of `sides`, or the differences of those."""
    reseeded = [side for side in sides if len(side) > 1]
    seeds = [Scatter(side.mean(1).var(0, ddof=1) / len(side), len(side) - 1) for side in reseeded]
    return _margin([_scatter(samples), *seeds], sum(map(_interaction, reseeded)))


@np.errstate(all="ignore")
def estimate(samples: Any) -> Estimate:
    """Averages `(seed, trajectory, ...)`. With one seed, the interval holds for those weights."""
    values = np.array(samples, dtype=float)
    mean, by_trajectory = values.mean((0, 1)), values.mean(0)
    # A positive quantity that scatters widely is skewed, and Student's interval is then too narrow.
    skew = np.where((values > 0).all((0, 1)), np.sqrt(_scatter(by_trajectory).variance) / mean, 0)
    return Estimate(mean, (1 + skew) * _paired_margin(by_trajectory, [values]))


@np.errstate(all="ignore")
def paired_difference(first: Any, second: Any) -> Estimate:
    """Subtracts two means over `(seed, trajectory)`, which share their trajectories."""
    sides = [np.array(side, dtype=float) for side in (first, second)]
    gaps = sides[0].mean(0) - sides[1].mean(0)
    return Estimate(gaps.mean(0), _paired_margin(gaps, sides))


@np.errstate(all="ignore")
def unpaired_difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Subtracts two means, each over independent samples of its own."""
    sides = [np.array(side, dtype=float) for side in (first, second)]
    return Estimate(sides[0].mean(0) - sides[1].mean(0), _margin(list(map(_scatter, sides))))
