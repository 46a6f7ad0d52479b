"""A body, as coefficients for each column of cells along z. They are to it what `rows` is to walls.

The velocity is zero on every closed face, so the plain stencils serve. No slip holds at the true
surface: a closed neighbour stands for the value that continues `u` linearly to zero there.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import rows
from ncl.solver.grid import Grid
from ncl.solver.outline import CENTRES, Body, neighbours

# It takes a grid and any further arguments, and gives an array `(x, y)`.
Table: TypeAlias = Callable[..., np.ndarray]


def body_of(grid: Grid) -> Body:
    assert grid.body
    return grid.body


def place_of(component: int) -> int:
    """The velocity along z and all scalars lie level with the centres."""
    return min(component, CENTRES)


def open_faces(grid: Grid, component: int) -> np.ndarray:
    return body_of(grid).is_open[place_of(component)].astype(float)


def wet_cells(grid: Grid) -> np.ndarray:
    """Is 1 for each cell that fluid can enter. Its centre may lie in the body."""
    along_x, along_y = open_faces(grid, 0), open_faces(grid, 1)
    if grid.walls:
        along_y = along_y * rows.open_faces(grid)
    faces = along_x + np.roll(along_x, 1, 0) + along_y + np.roll(along_y, 1, 1)
    return (faces + open_faces(grid, CENTRES) > 0).astype(float)


def clear_edges(grid: Grid, a: int, b: int) -> np.ndarray:
    """Is 1 for each edge between the axes `a` and `b` whose four faces are all open.

    With `b` as `CENTRES`, those are the faces along `a` that lie between two open centres.
    """
    found = np.ones(grid.shape[:2])
    for component, axis in ((a, b), (b, a)):
        own = open_faces(grid, component)
        found = found * own * (np.roll(own, -1, axis) if axis < CENTRES else 1)
    if grid.walls and 1 in (a, b):
        # The walls themselves see to their row of edges.
        found[:, -1] = 1
    return found


def over_clear_share(grid: Grid, a: int, b: int) -> np.ndarray:
    """Turns a mean over the edges of a cell into one over its clear edges, which is one-sided."""
    share = clear_edges(grid, a, b)
    for axis in {a, b} - {CENTRES}:
        share = (share + np.roll(share, 1, axis)) / 2
    return np.divide(1, share, out=np.zeros_like(share), where=share > 0)


def _conductances(grid: Grid, place: int) -> np.ndarray:
    """Gives the weight in the Laplacian of each of the `neighbours`."""
    along_x, below, above = (np.full(grid.shape[1], grid.spacing[a] ** -2) for a in (0, 1, 1))
    if grid.walls:
        over_heights, over_gaps = rows.over_heights(grid), rows.over_gaps(grid)
        below, above = np.roll(over_gaps, 1) * over_heights, over_gaps * over_heights
        if place == 1:
            below, above = over_heights * over_gaps, rows.over_next_heights(grid) * over_gaps
    return np.stack([along_x, along_x, below, above])[:, None]


def _closed_neighbours(grid: Grid, place: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the weight of each closed neighbour of an open point, and the ratio of distances."""
    body = body_of(grid)
    is_open, distances = body.is_open[place], body.distances[place]
    weights = _conductances(grid, place) * (is_open & ~neighbours(is_open, grid.walls))
    ratios = neighbours(distances, grid.walls) / np.where(is_open, distances, 1)
    return weights, ratios.clip(max=1)


def ghost_rates(grid: Grid, component: int) -> np.ndarray:
    """The rate at which the body slows a point, per viscosity, beyond that of its closed faces."""
    weights, ratios = _closed_neighbours(grid, place_of(component))
    return np.asarray(-(weights * ratios).sum(0))


def friction_rates(grid: Grid, component: int) -> np.ndarray:
    """The whole of that rate. Times the distance, it is the body's area per volume there."""
    weights, ratios = _closed_neighbours(grid, place_of(component))
    return np.asarray((weights * (1 - ratios)).sum(0))


def further_diffusion_rate(grid: Grid) -> float:
    """Bounds what the body adds to the largest eigenvalue of minus the Laplacian."""
    pairs = (_closed_neighbours(grid, place) for place in range(CENTRES + 1))
    return max(0.0, *(float((weights * (-ratios - 1)).sum(0).max()) for weights, ratios in pairs))


def _in_columns(table: Table, grid: Grid, *arguments: Hashable) -> np.ndarray:
    return table(grid, *arguments).reshape(*grid.shape[:2], *[1] * (grid.dimension - 2))


def field_of(table: Table, grid: Grid, *arguments: Hashable, like: Any) -> Any:
    """The coefficients as a tensor or as a symbolic term, whichever `like` is."""
    if isinstance(like, Tensor):
        return constant(_in_columns, table, grid, *arguments, like=like)[None]
    return like.program.table(_in_columns(table, grid, *arguments))


def times(field: Any, table: Table, grid: Grid | None, *arguments: Hashable) -> Any:
    """A tensor or a symbolic term, times the coefficients. Without a body it stays as it is."""
    if grid is None or not grid.body:
        return field
    return field * field_of(table, grid, *arguments, like=field)


def outside(field: Any, component: int, grid: Grid | None) -> Any:
    """A field that lies where a component does, with zeros wherever the body closes that."""
    return times(field, open_faces, grid, place_of(component))


def on_clear_edges(field: Any, a: int, b: int, grid: Grid) -> Any:
    """A field that lies where entry `[a][b]` of the gradient does, with zeros at the body."""
    return field if a == b else times(field, clear_edges, grid, min(a, b), max(a, b))


def between_cells(field: Any, axis: int, grid: Grid) -> Any:
    """A scalar's slope or flux along an axis, with zeros wherever it would touch the body."""
    if axis == CENTRES:
        return outside(field, axis, grid)
    return on_clear_edges(field, axis, CENTRES, grid)
