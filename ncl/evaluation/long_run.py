"""A periodic run that goes on after its data have ended."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.forecast import Forecaster
from ncl.evaluation.snapshots import spread
from ncl.evaluation.statistics import time_means
from ncl.solver import diagnostics

# Forced flows may gain energy for long, so only this multiple of the data's peak is a blow-up.
_RUNAWAY = 100
_CHECKED_EVERY, _SAMPLES, _CURVE_POINTS = 25, 32, 500


def long_run(
    forecaster: Forecaster,
    v: Tensor,
    times: tuple[float, float],
    peak_energy: float,
    sample: Callable[[Tensor], dict[str, np.ndarray]],
    tick: Callable[[], None],
) -> dict[str, Any]:
    """From `v` at the first time to the second. Statistics are of the last quarter."""
    start, until = times
    count = max(1, math.ceil((until - start) / forecaster.data.mean_interval - 1e-6))
    stamps, limit = np.linspace(start, until, count + 1), _RUNAWAY * peak_energy
    span = v.new_full([len(v)], (until - start) / count)
    sampled = set(spread(np.flatnonzero(stamps >= 0.75 * until), _SAMPLES).tolist())
    energies, samples = v.new_full((count + 1, len(v)), torch.nan), []
    for step in range(count + 1):
        v = forecaster.interval(v, span) if step else v
        energies[step] = diagnostics.energy(v)
        if step % _CHECKED_EVERY == 0 and not (energies[step] < limit).all():
            break
        if step in sampled:
            samples.append(sample(v))
        tick()
    curves = energies.double().cpu().numpy()
    alive = np.logical_and.accumulate((curves < limit).all(1))
    shown = spread(np.arange(count + 1), _CURVE_POINTS)
    return {
        "free_survival_time": float(stamps[alive].max(initial=0)),
        "free_duration": until,
        "free_times": stamps[shown].tolist(),
        "free_energy": curves.mean(1)[shown].tolist(),
        "free_samples": time_means(samples) if alive.all() else None,
    }
