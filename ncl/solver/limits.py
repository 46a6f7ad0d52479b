"""How long a time step may be."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver.equations import Kolmogorov, NavierStokes


def _peaks(u: Tensor) -> Tensor:
    others = (0, *range(2, u.ndim))
    if u.is_cuda:
        return torch.linalg.vector_norm(u, math.inf, others)
    # On a CPU these two reductions are several times faster than one infinity norm.
    return torch.maximum(u.amax(others), -u.amin(others))


def _chessboard(shape: tuple[int, ...]) -> np.ndarray:
    return reduce(np.logical_xor, np.ix_(*(np.arange(n) % 2 for n in shape)))


def _forcing_rate(flow: NavierStokes, u: Tensor, speed: Tensor) -> Tensor:
    """How fast a function of `u` carries fluid at rest across a cell, or answers a change."""
    force, width = flow.applied_force(u), min(flow.grid.spacing)
    acceleration = (_peaks(force).max() / width).sqrt()
    nudge = 0.1 * torch.maximum(speed, acceleration * width).clamp_min(1e-10)
    # Half of a chessboard is the longest wave, and half the shortest.
    nudged = torch.addcmul(u, nudge, constant(_chessboard, flow.grid.shape, like=u))
    return torch.maximum(acceleration, _peaks(flow.applied_force(nudged) - force).max() / nudge)


@torch.no_grad()
def measure_speeds(flow: NavierStokes, u: Tensor) -> Tensor:
    """Each axis's top speed, then any rate that limits the step and only the field can tell."""
    speeds = _peaks(u)
    if not callable(flow.forcing):
        return speeds
    return torch.cat([speeds, _forcing_rate(flow, u, speeds.max())[None]])


def stable_step(flow: NavierStokes, speeds: Sequence[float], cfl: float) -> float:
    """The largest step that convection, diffusion and the forcing allow.

    `speeds` come from `measure_speeds`. Top speeds alone say nothing of a function of `u`.
    """
    spacing, measured = flow.grid.spacing, speeds[flow.grid.dimension :]
    convection = max(speed / h for speed, h in zip(speeds, spacing, strict=False))
    damping = 2 * flow.viscosity * sum(h**-2 for h in spacing) + flow.terms.drag
    # From rest, the body force alone must not carry the fluid across a cell in one step.
    push = flow.forcing.amplitude if isinstance(flow.forcing, Kolmogorov) else 0
    return cfl / max(convection, damping, (abs(push) / spacing[0]) ** 0.5, *measured)
