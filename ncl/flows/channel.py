"""What drives a channel, and a start that becomes turbulent."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver import checks, diagnostics, differentiable, through_flow
from ncl.solver.forcings import ConstantFlux, PressureGradient
from ncl.solver.grid import Grid, check_grid

# Between independent values of the noise, per axis and in units of the half height.
_NOISE_SPACING = (0.4, 0.125, 0.2)


def pressure_gradient(grid: Grid, force: float) -> PressureGradient:
    return PressureGradient(force)


def constant_flux(grid: Grid, bulk_velocity: float) -> ConstantFlux:
    return ConstantFlux(bulk_velocity)


def _interpolation(grid: Grid, component: int | None, axis: int) -> np.ndarray:
    """The matrix from evenly spaced values of the noise to where a component lies."""
    side, points = grid.lengths[axis], grid.points(component)[axis].flatten().numpy()
    count = round(side / (_NOISE_SPACING[axis] * grid.lengths[1] / 2))
    count = max(2, min(count, grid.shape[axis] // 2))
    nodes, units = np.arange(count) * side / count, np.eye(count)
    # The first value lies on both walls.
    units[0, 0] = grid.is_periodic(axis)
    return np.stack([np.interp(points, nodes, unit, period=side) for unit in units], 1)


def smooth_noise(
    grid: Grid, component: int | None, generator: np.random.Generator, like: Tensor
) -> Tensor:
    """Gives one field where a component lies, or at the centres. It has no mean in any plane."""
    matrices = [torch.tensor(_interpolation(grid, component, a)).to(like) for a in grid.axes]
    values = torch.tensor(generator.standard_normal([m.shape[1] for m in matrices])).to(like)
    for matrix in matrices:
        values = torch.tensordot(values, matrix, ([0], [1]))
    return values - values.mean(tuple(grid.axes[::2]), keepdim=True)


def unit_noise(grid: Grid, generator: np.random.Generator, like: Tensor) -> Tensor:
    """Divergence-free, with no mean in any plane, and an rms of 1 per component."""
    components = [smooth_noise(grid, a, generator, like) for a in grid.axes]
    noise = differentiable.project(torch.stack(components)[None], grid)
    size = (2 * diagnostics.energy(noise, grid) / grid.dimension).sqrt()
    return noise.div_(size.clamp_min(torch.finfo(size.dtype).tiny))


def channel_start(
    grid: Grid,
    seed: int | Sequence[int] = 0,
    *,
    bulk_velocity: float = 15.7,
    noise: float = 0.15,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    """Returns one velocity `(1, component, *grid.shape)` between walls, which becomes turbulent.

    It is the blunt profile `1 - (y / h - 1)^8`, scaled to `bulk_velocity`, plus divergence-free
    noise whose rms is the share `noise` of that. A seed gives the same flow on every device, and on
    every grid that resolves the noise. It flows around any solid, and without walls it is uniform.
    """
    check_grid(grid)
    checks.check_dtype(dtype)
    grid.check_bounded("a channel's start")
    if not (math.isfinite(bulk_velocity) and 0 <= noise < math.inf):
        raise InputError(
            "bulk_velocity and noise must be finite, and noise not negative, "
            f"not {bulk_velocity} and {noise}"
        )
    u = unit_noise(grid, checks.seeded(seed), torch.empty(0, dtype=dtype, device=device))
    height = 2 * grid.points(0)[1] / grid.lengths[1] - 1
    profile = torch.ones_like(height) if grid.is_periodic(1) else 1 - height**8
    profile *= grid.lengths[1] / (profile * grid.heights).sum()
    u *= noise
    u[:, 0] += profile.to(u)
    if grid.body:
        u = differentiable.project(u, grid)
        if not through_flow.is_blocked(grid):
            u = through_flow.with_bulk_velocity(u, grid, 1)
    return u.mul_(bulk_velocity)
