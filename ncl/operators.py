"""The solver's own finite differences, on tensors. All are differentiable to any order.

A velocity `(batch, component, *shape)` lies on the faces, and a scalar `(batch, *shape)` at the
centres. Entry `[a, b]` of a tensor `(batch, a, b, *shape)` lies at the centres if `a == b`, and
otherwise on the edge that is upper along both `a` and `b`. With `centred`, all lie at the centres.
On the row of edges that both walls share, a gradient is 0 and a flux is ignored.
"""

import torch
from torch import Tensor

from ncl.solver import differentiable, operators
from ncl.solver.grid import Grid

__all__ = [
    "divergence",
    "flux_divergence",
    "gradient",
    "strain",
    "to_centres",
    "to_faces",
    "vorticity",
]


def to_centres(u: Tensor, grid: Grid) -> Tensor:
    """Each component, interpolated from its faces to the centres."""
    grid.check_velocity(u)
    return differentiable.to_centres(u, grid)


def to_faces(centred: Tensor, grid: Grid) -> Tensor:
    """Each component, interpolated from the centres to its faces."""
    grid.check_velocity(centred)
    return differentiable.to_faces(centred, grid)


def divergence(u: Tensor, grid: Grid) -> Tensor:
    """A scalar."""
    grid.check_velocity(u)
    return operators.divergence(u.unbind(1), grid)


def gradient(field: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """Of a velocity, the tensor `d u_a / d x_b`. Of a scalar, a vector on the faces."""
    if field.ndim == 1 + grid.dimension:
        grid.check_field(field, "a scalar", rank=0)
        slopes = torch.stack([operators.slope_up(field, a, grid) for a in grid.axes], 1)
        return to_centres(slopes, grid) if centred else slopes
    grid.check_velocity(field)
    if centred:
        entries = operators.centred_gradient(field.unbind(1), grid)
        return torch.stack([torch.stack(row, 1) for row in entries], 1)
    return differentiable.velocity_gradient(field, grid).unflatten(1, (grid.dimension, -1))


def strain(u: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """The symmetric part of the gradient."""
    grid.check_velocity(u)
    slopes = gradient(u, grid, centred=centred)
    return (slopes + slopes.transpose(1, 2)) * 0.5


def vorticity(u: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """`(batch, *shape)` in 2D and `(batch, 3, *shape)` in 3D, on the edges that it runs along."""
    grid.check_velocity(u)
    slopes = gradient(u, grid, centred=centred)
    if grid.dimension == 2:
        return slopes[:, 1, 0] - slopes[:, 0, 1]
    return torch.stack([slopes[:, b, a] - slopes[:, a, b] for a, b in ((1, 2), (2, 0), (0, 1))], 1)


def flux_divergence(flux: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """`d flux[a, b] / d x_b`, summed over `b`, on the faces. It conserves momentum."""
    grid.check_field(flux, "a flux", rank=2)
    if centred:
        entries = [operators.to_edges(flux[:, a, b], a, b) for a in grid.axes for b in grid.axes]
        return -differentiable.inflow(torch.stack(entries, 1), grid)
    return -differentiable.inflow(flux.flatten(1, 2), grid)
