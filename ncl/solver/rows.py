"""Walls and stretching, as one coefficient per row of cells along y.

The upper face of the last row is the upper wall and, by the periodic shift, the lower one too.
Coefficients on the faces are 0 there, so shifts stay periodic and nothing passes through a wall.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver.grid import Grid

Table: TypeAlias = Callable[[Grid], np.ndarray]


def heights(grid: Grid) -> np.ndarray:
    return np.diff(grid.face_positions(1))


def next_heights(grid: Grid) -> np.ndarray:
    return np.roll(heights(grid), -1)


def over_heights(grid: Grid) -> np.ndarray:
    return 1 / heights(grid)


def over_next_heights(grid: Grid) -> np.ndarray:
    return 1 / next_heights(grid)


def evenly_spaced(grid: Grid, centred: bool = False) -> np.ndarray:
    """Returns the row of edges, or of centres, that is nearest to each of some even heights."""
    if not grid.walls:
        return np.arange(grid.shape[1])
    y = (np.arange(2 * grid.shape[1]) + 0.5) * grid.spacing[1] / 2
    places = grid.centre_positions(1) if centred else grid.face_positions(1)[1:-1]
    return np.abs(places - y[:, None]).argmin(1)


def open_faces(grid: Grid) -> np.ndarray:
    return np.append(np.ones(grid.shape[1] - 1), 0)


def gaps(grid: Grid) -> np.ndarray:
    """From a centre to the next, which is the height of the volume around the face between."""
    return open_faces(grid) * (heights(grid) + next_heights(grid)) / 2


def over_gaps(grid: Grid) -> np.ndarray:
    return open_faces(grid) * 2 / (heights(grid) + next_heights(grid))


def wall_slopes(grid: Grid) -> np.ndarray:
    """The slope at a wall, half a cell away, per velocity in the row beside it."""
    return np.concatenate([[2], np.zeros(grid.shape[1] - 2), [-2]]) / heights(grid)


def over_first_gap(grid: Grid) -> np.ndarray:
    return over_gaps(grid) * (np.arange(grid.shape[1]) == 0)


def over_last_gap(grid: Grid) -> np.ndarray:
    return np.roll(over_gaps(grid), 1) * (np.arange(grid.shape[1]) == grid.shape[1] - 1)


def wall_drag(grid: Grid) -> np.ndarray:
    """The rate at which a wall slows the row beside it, per viscosity."""
    return np.abs(wall_slopes(grid)) / heights(grid)


def laplacian(grid: Grid) -> np.ndarray:
    """Minus the second derivative at the centres, without flux at the walls.

    It acts on values times the roots of their heights, which makes it symmetric.
    """
    identity = np.eye(grid.shape[1])
    difference = (np.roll(identity, 1, 1) - identity) / np.sqrt(heights(grid))
    return difference.T @ (over_gaps(grid)[:, None] * difference)


def _along_y(table: Table, grid: Grid) -> np.ndarray:
    return table(grid).reshape(1, -1, *[1] * (grid.dimension - 2))


def column(table: Table, grid: Grid, like: Tensor) -> Tensor:
    """The coefficients, in a shape that broadcasts to the grid's."""
    return constant(_along_y, table, grid, like=like)


@singledispatch
def as_term(grid: Grid, table: Table, program: Any) -> Any:
    """The coefficients as a symbolic term. A grid whose sizes are symbols registers its own way."""
    return program.table(_along_y(table, grid))


def times(field: Any, table: Table, grid: Grid) -> Any:
    """A tensor or a symbolic term, times a coefficient per row."""
    if isinstance(field, Tensor):
        return field * column(table, grid, field)
    return field * as_term(grid, table, field.program)


def plus(field: Any, table: Table, grid: Grid) -> Any:
    """A tensor or a symbolic term, plus a value per row."""
    if isinstance(field, Tensor):
        return field + column(table, grid, field)
    return field + as_term(grid, table, field.program)
