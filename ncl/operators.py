"""The solver's own finite differences, on tensors. All are differentiable to any order.

A velocity `(batch, component, *shape)` lies on the faces, and a scalar `(batch, *shape)` at the
centres. Entry `[a, b]` of a tensor `(batch, a, b, *shape)` lies at the centres if `a == b`, and
otherwise on the edge that is upper along both `a` and `b`. With `centred=True`, every entry lies at
the centres, so that entries can be combined.

Between walls, no flux passes through a wall. The layout on the edges has no place for the shear on
the walls, and holds 0 in its last row along y. With `centred=True`, the gradient in the cells
beside a wall does include that shear.

Around a solid, the velocity is read as 0 within it. Each edge that touches it holds 0 too, and a
centred gradient is one-sided there. So nothing is read through a body.
"""

import torch
from torch import Tensor

from ncl.closures import tensors
from ncl.errors import InputError
from ncl.solver import differentiable, operators, transport
from ncl.solver.grid import Grid

__all__ = [
    "divergence",
    "eddy_force",
    "flux_divergence",
    "gradient",
    "strain",
    "to_centres",
    "to_faces",
    "vorticity",
]


def to_centres(u: Tensor, grid: Grid) -> Tensor:
    """Interpolates each component of a vector from its faces to the centres."""
    grid.check_velocity(u)
    return differentiable.to_centres(u, grid)


def to_faces(centred: Tensor, grid: Grid) -> Tensor:
    """Interpolates each component of a vector from the centres to its faces."""
    grid.check_velocity(centred)
    return differentiable.to_faces(centred, grid)


def divergence(u: Tensor, grid: Grid) -> Tensor:
    """Returns `div u` as a scalar `(batch, *shape)`, in 1 / time for a velocity."""
    grid.check_velocity(u)
    return operators.divergence(operators.outside_body(u.unbind(1), grid), grid)


def gradient(field: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """Returns the tensor `d u_a / d x_b` of a velocity, as `(batch, a, b, *shape)` in 1 / time.

    Of a scalar `(batch, *shape)`, it returns a vector on the faces.
    """
    if field.ndim == 1 + grid.dimension:
        grid.check_field(field, "a scalar", rank=0)
        slopes = torch.stack([transport.whole_slope(field, (), a, grid) for a in grid.axes], 1)
        return to_centres(slopes, grid) if centred else slopes
    grid.check_velocity(field)
    if centred:
        entries = operators.centred_gradient(field.unbind(1), grid)
        return torch.stack([torch.stack(row, 1) for row in entries], 1)
    return differentiable.velocity_gradient(field, grid).unflatten(1, (grid.dimension, -1))


def strain(u: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """Returns the strain rate `(d u_a / d x_b + d u_b / d x_a) / 2`, laid out as the gradient."""
    grid.check_velocity(u)
    slopes = gradient(u, grid, centred=centred)
    return (slopes + slopes.transpose(1, 2)) * 0.5


def vorticity(u: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """Returns `curl u` in 1 / time, on the edges that it runs along.

    It is `(batch, *shape)` in 2D, and `(batch, 3, *shape)` in 3D.
    """
    grid.check_velocity(u)
    slopes = gradient(u, grid, centred=centred)
    if grid.dimension == 2:
        return slopes[:, 1, 0] - slopes[:, 0, 1]
    return torch.stack([slopes[:, b, a] - slopes[:, a, b] for a, b in ((1, 2), (2, 0), (0, 1))], 1)


def flux_divergence(flux: Tensor, grid: Grid, *, centred: bool = False) -> Tensor:
    """Returns `d flux[a, b] / d x_b`, summed over `b`, as a force on the faces.

    `flux` is `(batch, a, b, *shape)`, in length² / time². If you built it from a centred gradient,
    say `centred=True` here too, since the shapes cannot tell. The force of a subgrid stress `tau`
    is `-flux_divergence(tau, grid)`. It conserves momentum.
    """
    grid.check_field(flux, "a flux", rank=2)
    if centred:
        entries = [operators.to_edges(flux[:, a, b], a, b) for a in grid.axes for b in grid.axes]
        return -differentiable.inflow(torch.stack(entries, 1), grid)
    return -differentiable.inflow(flux.flatten(1, 2), grid)


def eddy_force(viscosity: Tensor, u: Tensor, grid: Grid) -> Tensor:
    """Returns the force `div(2 viscosity S)`, where `S` is the strain rate of `u`.

    `viscosity` is a scalar field `(batch, *shape)` at the centres, in length² / time. The force has
    the shape of `u`, and is in length / time². It conserves momentum, passes none through a wall,
    and never adds energy where the viscosity is not negative.
    """
    grid.check_velocity(u)
    grid.check_field(viscosity, "a viscosity", rank=0)
    if len(viscosity) != len(u):
        raise InputError(f"the viscosity has a batch of {len(viscosity)}, and u one of {len(u)}")
    return tensors.eddy_force(viscosity[:, None].to(u), u, grid)
