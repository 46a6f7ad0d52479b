"""Whether an LES's time step is to blame for a blow-up."""

import math

import numpy as np
from torch import Tensor

from ncl.data.snapshots import Snapshots, spread
from ncl.evaluation.forecast import batch_limit
from ncl.solver.equations import NavierStokes

_PROBES, _SAFE_CFL = 16, 0.7


def step_too_long(data: Snapshots, substeps: int) -> str | None:
    """Returns the cause and its remedy, if the data cross more than a cell in a step."""
    probes = spread(np.arange(len(data)), min(_PROBES, batch_limit(data)))
    interval = max(np.diff(trajectory.times).max() for trajectory in data.trajectories)
    return step_too_long_for(data.flow, data.on_device("u", probes), interval, substeps)


def step_too_long_for(flow: NavierStokes, u: Tensor, interval: float, substeps: int) -> str | None:
    needed = interval / flow.stable_step(flow.measure_speeds(u).add(1e-30).tolist(), 1)
    if needed <= substeps:
        return None
    return (
        f"The LES blows up, with a step that is {needed / substeps:.2g} times the stable one. "
        f"Raise les.substeps from {substeps} to {math.ceil(needed / _SAFE_CFL)}."
    )
