"""Linear stencils that are stated as data, so that their transposes follow by themselves."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from ncl.solver import differentiable, rows
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, seal, shift, total
from ncl.solver.stencils import Outputs


class Tap(NamedTuple):
    """One component of the velocity, so many cells away along each axis, times a weight."""

    component: int
    offset: tuple[int, ...]
    weight: float


# Each channel of the result is the sum of its taps.
Channels: TypeAlias = tuple[tuple[Tap, ...], ...]


@cache
def _stays_inside(offset: int) -> rows.Table:
    """Gives the table that is 1 for each row whose neighbour at that offset is in the fluid."""

    def table(grid: Grid) -> np.ndarray:
        neighbours = np.arange(grid.shape[1]) + offset
        return ((neighbours >= 0) & (neighbours < grid.shape[1])).astype(float)

    return table


def _read(field: Field, offset: Iterable[int], grid: Grid) -> Field:
    for axis, cells in enumerate(offset):
        if cells:
            field = shift(field, axis, cells)
            if not grid.is_periodic(axis):
                field = rows.times(field, _stays_inside(cells), grid)
    return field


def _gather(setting: tuple[Channels, Grid], u: Vector) -> Outputs:
    channels, grid = setting
    u = seal(u, grid)

    def value(tap: Tap) -> Field:
        return _read(u[tap.component], tap.offset, grid) * tap.weight

    return [[total(map(value, taps)) for taps in channels]]


def _scatter(setting: tuple[Channels, Grid], gradient: Vector) -> Outputs:
    channels, grid = setting

    def of_component(component: int) -> Field:
        return total(
            _read(field, (-cells for cells in tap.offset), grid) * tap.weight
            for field, taps in zip(gradient, channels, strict=True)
            for tap in taps
            if tap.component == component
        )

    return [seal([of_component(axis) for axis in grid.axes], grid)]


def gather(u: Tensor, channels: Channels, grid: Grid) -> Tensor:
    """Returns `(batch, channel, *shape)`. On a wall and beyond it, the velocity reads as zero."""
    return differentiable.linear_map(u, (channels, grid), pair=(_gather, _scatter))
