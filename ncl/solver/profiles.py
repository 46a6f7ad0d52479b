"""The statistics of a channel, as functions of the distance from the nearer wall."""

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver import rows
from ncl.solver.grid import Grid
from ncl.solver.operators import mean_down, mean_up


def plane_moments(u: Tensor, grid: Grid) -> Tensor:
    """Float64 `(batch, moment, y)`: the means of each component, of its square, and of `u v`.

    Unlike variances, they may be averaged over time and over the batch.
    """
    grid.check_walls("a profile")
    grid.check_velocity(u)
    variances, means = torch.var_mean(u, [2 + a for a in grid.axes if a != 1], correction=0)
    # The solver's own flux, so that the mean stresses balance the driving force exactly.
    flux = (mean_up(u[:, 0], 1) * mean_up(u[:, 1], 0)).mean([1 + a for a in grid.axes if a != 1])
    squares = variances.double() + means.double().square()
    return torch.cat([means.double(), squares, flux[:, None].double()], 1)


def stored_moments(u: Tensor, grid: Grid) -> Tensor:
    """Returns the `plane_moments` for a trajectory to keep. In a box they have no rows."""
    if grid.walls:
        return plane_moments(u, grid)
    return u.new_empty(len(u), 2 * grid.dimension + 1, 0, dtype=torch.float64)


def _root(variance: Tensor) -> Tensor:
    """With slope zero, not infinity, where nothing fluctuates."""
    return variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt()


def _mirrored(moments: Tensor, grid: Grid) -> Tensor:
    """The moments of the flow's mirror image in y."""
    flipped, size = list(moments.flip(-1).unbind(1)), grid.dimension
    for index, sign in ((1, -1), (size + 1, 1), (2 * size, -1)):
        flipped[index] = sign * flipped[index].roll(-1, -1)
    return torch.stack(flipped, 1)


def _heights_in_lower_half(grid: Grid) -> np.ndarray:
    """A cell on the centre line counts half."""
    return np.diff(np.minimum(grid.face_positions(1), grid.lengths[1] / 2))


def profiles(moments: Tensor, grid: Grid) -> dict[str, Tensor]:
    """`y`, `height`, `U`, `u_rms`, `v_rms`, `w_rms` in 3D, and `uv`, at the lower half's centres.

    The batch of `plane_moments` and both halves of the channel count as samples of one flow.
    """
    grid.check_walls("a profile")
    if not grid.is_mirrored:
        raise InputError("profiles fold the channel, so its faces must be symmetric in y")
    size, half = grid.dimension, (grid.shape[1] + 1) // 2
    mean = torch.cat([moments, _mirrored(moments, grid)]).mean(0, keepdim=True)
    rms = list(_root(mean[:, size:-1] - mean[:, :size].square()).unbind(1))
    rms[1] = mean_down(rms[1], 0)
    heights = constant(rows.heights, grid, like=mean)
    columns = {
        "y": heights.cumsum(0) - heights / 2,
        "height": constant(_heights_in_lower_half, grid, like=mean),
        "U": mean[0, 0],
        **{f"{name}_rms": value[0] for name, value in zip("uvw", rms, strict=False)},
        "uv": mean_down(mean[:, -1] - mean_up(mean[:, 0], 0) * mean[:, 1], 0)[0],
    }
    return {name: column[:half] for name, column in columns.items()}


def friction_reynolds(moments: Tensor, grid: Grid, viscosity: float) -> Tensor:
    """`u_tau h / viscosity`, from the mean stress on both walls and the half height `h`."""
    grid.check_walls("a profile")
    slopes = constant(rows.wall_slopes, grid, like=moments).abs()
    shear = (moments[:, 0].mean(0) * slopes).sum().abs() / 2
    return (shear / viscosity).sqrt() * grid.lengths[1] / 2
