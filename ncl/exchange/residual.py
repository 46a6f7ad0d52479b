"""How well a stored trajectory satisfies the equations that it states."""

import math
from typing import NamedTuple

import numpy as np
import torch

from ncl.evaluation.snapshots import spread
from ncl.flows.building import build_flow
from ncl.solver import volumes
from ncl.solver.limits import measure_speeds, stable_step
from ncl.store.trajectory import Trajectory

_REACH, _PLACES = 3, 4


class Fit(NamedTuple):
    """`residual` is relative to the time derivative, and `change` is between two snapshots."""

    residual: float
    change: float
    substeps: int


def measure_fit(data: Trajectory) -> Fit:
    flow, reach = build_flow(data.header.physics), min(_REACH, (len(data) - 1) // 2)
    sums, substeps = np.zeros(4), 1

    def field(place: int, variable: str = "u") -> torch.Tensor:
        return torch.from_numpy(data.read(variable, slice(place, place + 1))).double()

    for index in spread(np.arange(reach, len(data) - max(reach, 1)), _PLACES):
        near = np.arange(index - reach, index + max(reach, 1) + 1)
        interval = data.times[index + 1] - data.times[index]
        offsets = (data.times[near] - data.times[index]) / interval
        weights = np.linalg.inv(np.vander(offsets, increasing=True))[1] / interval
        u = field(index)
        derivative = sum((w * field(i) for w, i in zip(weights, near, strict=True)), 0 * u)
        stated = flow.project(flow.force(u))
        if "commutator" in data:
            stated += field(index, "commutator")
        parts = (derivative - stated, derivative, field(index + 1) - u, u)
        sums += [float(volumes.weighted(part, flow.grid).square().sum()) for part in parts]
        peaks = measure_speeds(flow, u) if flow.grid.walls else u[0].abs().flatten(1).amax(1)
        speeds = peaks.add(1e-300).tolist()
        substeps = max(substeps, math.ceil(interval / stable_step(flow, speeds, 0.5)))
    residual, change = np.sqrt(sums[::2] / sums[1::2].clip(min=1e-300))
    return Fit(residual, change, substeps)
