"""How long a time step may be."""

import math
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import rows
from ncl.solver.clock import Time
from ncl.solver.equations import ConstantFlux, Kolmogorov, NavierStokes, PressureGradient
from ncl.solver.grid import Grid


def _peaks(u: Tensor, kept: tuple[int, ...] = (1,)) -> Tensor:
    others = tuple(axis for axis in range(u.ndim) if axis not in kept)
    if u.is_cuda:
        return torch.linalg.vector_norm(u, math.inf, others)
    # On a CPU these two reductions are several times faster than one infinity norm.
    return torch.maximum(u.amax(others), -u.amin(others))


def _crossing_rates(grid: Grid) -> np.ndarray:
    """Per speed on a face along y, of the thinner cell beside it."""
    return np.maximum(rows.over_heights(grid), rows.over_next_heights(grid))


@cache
def _diffusion_rate(grid: Grid) -> float:
    """Half the largest eigenvalue of minus the Laplacian."""
    rate = 2 * sum(grid.spacing[a] ** -2 for a in grid.axes if grid.is_periodic(a))
    if grid.walls:
        rate += np.linalg.eigvalsh(rows.laplacian(grid) + np.diag(rows.wall_drag(grid)))[-1] / 2
    return float(rate)


def _chessboard(shape: tuple[int, ...]) -> np.ndarray:
    return reduce(np.logical_xor, np.ix_(*(np.arange(n) % 2 for n in shape)))


def _forcing_rate(flow: NavierStokes, u: Tensor, speed: Tensor, t: Time) -> Tensor:
    """How fast a function of `u` carries fluid at rest across a cell, or answers a change."""
    force, width = flow.applied_force(u, t), min(flow.grid.spacing)
    acceleration = (_peaks(force).max() / width).sqrt()
    nudge = 0.1 * torch.maximum(speed, acceleration * width).clamp_min(1e-10)
    # Half of a chessboard is the longest wave, and half the shortest.
    nudged = torch.addcmul(u, nudge, constant(_chessboard, flow.grid.shape, like=u))
    return torch.maximum(acceleration, _peaks(flow.applied_force(nudged, t) - force).max() / nudge)


@torch.no_grad()
def measure_speeds(flow: NavierStokes, u: Tensor, t: Time = 0.0) -> Tensor:
    """Each axis's top speed, then any rate that limits the step and only the field can tell."""
    speeds, rates = _peaks(u, (1, 3) if flow.grid.walls else (1,)), []
    if flow.grid.walls:
        rates.append((speeds[1] * constant(_crossing_rates, flow.grid, like=u)).max())
        speeds = speeds.amax(1)
    if callable(flow.forcing):
        rates.append(_forcing_rate(flow, u, speeds.max(), t))
    return torch.cat([speeds, torch.stack(rates)]) if rates else speeds


def _steady_rate(flow: NavierStokes) -> float:
    forcing, width = flow.forcing, flow.grid.spacing[0]
    if isinstance(forcing, ConstantFlux):
        return abs(forcing.bulk_velocity) / width
    # From rest, the body force alone must not carry the fluid across a cell in one step.
    if isinstance(forcing, PressureGradient):
        return (abs(forcing.force) / width) ** 0.5
    return (abs(forcing.amplitude) / width) ** 0.5 if isinstance(forcing, Kolmogorov) else 0


def stable_step(flow: NavierStokes, speeds: Sequence[float], cfl: float) -> float:
    """The largest step that convection, diffusion and the forcing allow.

    `speeds` come from `measure_speeds`. Top speeds alone say nothing of a function of `u`, and
    between walls they must be taken to cross the thinnest cell.
    """
    grid, rates = flow.grid, list(speeds[flow.grid.dimension :])
    if grid.walls and not rates:
        rates.append(speeds[1] / float(rows.heights(grid).min()))
    rates += [speeds[a] / grid.spacing[a] for a in grid.axes if grid.is_periodic(a)]
    damping = flow.viscosity * _diffusion_rate(grid) + flow.terms.drag
    return cfl / max(*rates, damping, _steady_rate(flow))
