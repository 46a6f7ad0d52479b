"""The mean flow along x past a body, which the projection no longer leaves as it is.

With `q` as the projection of the uniform flow, the bulk velocity of any field, once it has been
projected, is the mean of its product with `q`.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.compiler.backends import reference_path
from ncl.kernels.constants import constant
from ncl.solver import bodies, differentiable, volumes
from ncl.solver.grid import Grid

# A body that leaves a uniform flow less than this share of its flux blocks the box.
_BLOCKED = 1e-8


@cache
def _potential_flow(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Gives `q` as `(2, x, y)`, and the same times each face's share of the volume."""
    plane = Grid(grid.shape[:2], grid.lengths[:2], grid.walls, grid.faces, grid.solid)
    uniform = torch.zeros(1, 2, *plane.shape, dtype=torch.float64, device="cpu")
    uniform[:, 0] = 1
    with reference_path():
        q = differentiable.project(uniform, plane)
    return q[0].numpy(), volumes.weighted(volumes.weighted(q, plane), plane)[
        0
    ].numpy() / plane.cells


def is_blocked(grid: Grid) -> bool:
    return bool(_potential_flow(grid)[1][0].sum() < _BLOCKED)


def check_passable(grid: Grid) -> None:
    if is_blocked(grid):
        raise InputError(
            f"on the grid {grid.shape} the solid blocks the flow along x, so no flux can be held"
        )


def _tables(grid: Grid, components: int) -> np.ndarray:
    """Gives the weights of the bulk velocity, and a state and a uniform force that have 1 of it."""
    q, weights = _potential_flow(grid)
    uniform = np.stack([bodies.open_faces(grid, 0), np.zeros(grid.shape[:2])])
    found = np.zeros((3, components, *grid.shape[:2]))
    found[:, :2] = weights, q / weights[0].sum(), uniform / weights[0].sum()
    return found.reshape(*found.shape, *[1] * (grid.dimension - 2))


def _shortfall(
    u: Tensor, grid: Grid, bulk_velocity: float | Tensor, is_force: bool
) -> tuple[Tensor, Tensor]:
    """Gives the bulk velocity that is missing, and the field that has 1 of it."""
    weights, *units = constant(_tables, grid, u.shape[1], like=u)
    planes = u.mean(4, keepdim=True) if grid.dimension == 3 else u
    missing = bulk_velocity - (planes * weights).flatten(1).sum(1)
    return missing.view(-1, *[1] * (u.ndim - 1)), units[is_force]


def lacking(u: Tensor, grid: Grid, bulk_velocity: float | Tensor, is_force: bool = False) -> Tensor:
    """Gives what the first two components lack of that bulk velocity, once they are projected.

    What a state lacks is divergence-free, and what a force lacks is uniform.
    """
    return torch.mul(*_shortfall(u[:, :2], grid, bulk_velocity, is_force))


def with_bulk_velocity(
    u: Tensor, grid: Grid, bulk_velocity: float | Tensor, is_force: bool = False
) -> Tensor:
    return torch.addcmul(u, *_shortfall(u, grid, bulk_velocity, is_force))
