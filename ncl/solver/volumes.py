"""The volume around each value. Only between walls do volumes differ, and only by their height."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import rows
from ncl.solver.grid import Grid
from ncl.solver.operators import Vector

# Whether a channel of a field lies level with the faces along y, or else with the centres.
Layout: TypeAlias = Callable[[int, Grid], bool]


def centres(channel: int, grid: Grid) -> bool:
    return False


def faces(channel: int, grid: Grid) -> bool:
    return channel == 1


def edges(channel: int, grid: Grid) -> bool:
    return divmod(channel, grid.dimension).count(1) == 1


def faces_then_edges(channel: int, grid: Grid) -> bool:
    later = channel - grid.dimension
    return faces(channel, grid) if later < 0 else edges(later, grid)


def _scale(x: Vector, layout: Layout, grid: Grid | None, *tables: rows.Table) -> Vector:
    if grid is None or not grid.walls:
        return x
    return [rows.times(field, tables[layout(i, grid)], grid) for i, field in enumerate(x)]


def multiply(x: Vector, layout: Layout, grid: Grid | None) -> Vector:
    """To divide, apply an adjoint and multiply gives the transpose that autograd needs."""
    return _scale(x, layout, grid, rows.heights, rows.gaps)


def divide(x: Vector, layout: Layout, grid: Grid | None) -> Vector:
    return _scale(x, layout, grid, rows.over_heights, rows.over_gaps)


def _roots(grid: Grid, components: int) -> np.ndarray:
    tables = (rows.gaps if faces(a, grid) else rows.heights for a in range(components))
    sizes = np.stack([table(grid) for table in tables])
    return (sizes / grid.spacing[1]).reshape(len(sizes), 1, -1, *[1] * (grid.dimension - 2)) ** 0.5


def weighted(u: Tensor, grid: Grid | None) -> Tensor:
    """A state or a force, scaled so that plain means of its products weigh by volume."""
    if grid is None or not grid.walls:
        return u
    grid.check_state(u)
    return u * constant(_roots, grid, u.shape[1], like=u)


def mean(field: Tensor, grid: Grid) -> Tensor:
    """Over the box, of a scalar `(batch, *shape)` that lies level with the centres."""
    across = [1 + axis for axis in grid.axes if axis != 1]
    return (field.mean(across) * constant(rows.heights, grid, like=field)).sum(1) / grid.lengths[1]
