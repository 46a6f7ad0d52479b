"""Confidence intervals of means over samples and training seeds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

_LEVEL = 0.95


class Estimate(NamedTuple):
    """`margin` is half the interval's width, and NaN where nothing was repeated."""

    mean: Any
    margin: Any


def _margin(scatters: Sequence[np.ndarray]) -> Any:
    """Each holds independent values along its first axis. Their degrees of freedom are Welch's."""
    repeated = [values for values in scatters if len(values) > 1]
    if not repeated:
        return np.nan * scatters[0][0]
    variances = [values.var(0, ddof=1) / len(values) for values in repeated]
    total = np.sum(variances, 0)
    shares = [(v / total) ** 2 / (len(r) - 1) for v, r in zip(variances, repeated, strict=True)]
    quantile = stdtrit(1 / np.sum(shares, 0), (1 + _LEVEL) / 2)
    return np.where(total == 0, 0, quantile * np.sqrt(total))[()]


@np.errstate(all="ignore")
def estimate(samples: Any) -> Estimate:
    """Of `(seed, sample, ...)`. Every seed has met the same windows or trajectories."""
    values = np.array(samples, dtype=float)
    return Estimate(values.mean((0, 1)), _margin([values.mean(0), values.mean(1)]))


@np.errstate(all="ignore")
def differ(first: Any, second: Any) -> bool | None:
    """Whether two such means differ by more than the noise, compared sample by sample."""
    ours, theirs = np.array(first, dtype=float), np.array(second, dtype=float)
    gaps = ours.mean(0) - theirs.mean(0)
    margin = _margin([gaps, ours.mean(1), theirs.mean(1)])
    return bool(abs(gaps.mean()) > margin) if np.isfinite(margin) else None
