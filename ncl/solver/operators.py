"""Finite differences on the staggered grid, written once for any dimension.

A scalar field is anything with arithmetic and `roll`: a tensor `(batch, *shape)`, or a
symbolic term from which `ncl.kernels` generates code. A vector is a sequence of them.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

from ncl.solver.grid import Grid

Field: TypeAlias = Any
Vector: TypeAlias = Sequence[Field]


def shift(field: Field, axis: int, offset: int) -> Field:
    """The value at index `i + offset`, wrapping around the box."""
    return field.roll(-offset, axis + 1)


def total(fields: Iterable[Field]) -> Field:
    """Like `sum`, without the pass that adds zero."""
    return reduce(operator.add, fields)


def mean_up(field: Field, axis: int) -> Field:
    """Interpolate half a cell upward."""
    return (field + shift(field, axis, 1)) * 0.5


def mean_down(field: Field, axis: int) -> Field:
    return (field + shift(field, axis, -1)) * 0.5


def slope_up(field: Field, axis: int, grid: Grid) -> Field:
    """The derivative half a cell upward."""
    return (shift(field, axis, 1) - field) * (1 / grid.spacing[axis])


def slope_down(field: Field, axis: int, grid: Grid) -> Field:
    return (field - shift(field, axis, -1)) * (1 / grid.spacing[axis])


def to_centres(u: Vector) -> list[Field]:
    return [mean_down(component, axis) for axis, component in enumerate(u)]


def to_faces(centred: Vector) -> list[Field]:
    """The transpose of `to_centres`."""
    return [mean_up(component, axis) for axis, component in enumerate(centred)]


def divergence(u: Vector, grid: Grid) -> Field:
    return total(slope_down(u[axis], axis, grid) for axis in grid.axes)


def subtract_gradient(u: Vector, pressure: Field, grid: Grid) -> list[Field]:
    return [u[axis] - slope_up(pressure, axis, grid) for axis in grid.axes]


def velocity_gradient(u: Vector, grid: Grid) -> list[list[Field]]:
    """`d u_a / d x_b` as `[a][b]`: at centres on the diagonal, else on upper edges."""
    return [
        [(slope_down if a == b else slope_up)(u[a], b, grid) for b in grid.axes] for a in grid.axes
    ]


def centred_gradient(u: Vector, grid: Grid) -> list[list[Field]]:
    """The same with every entry at the centres."""
    return [
        [entry if a == b else mean_down(mean_down(entry, a), b) for b, entry in enumerate(row)]
        for a, row in enumerate(velocity_gradient(u, grid))
    ]


def to_edges(field: Field, a: int, b: int) -> Field:
    """Move a field from the centres to where entry `[a][b]` of `velocity_gradient` lies."""
    return field if a == b else mean_up(mean_up(field, a), b)


def stress_divergence(stress: Sequence[Vector], grid: Grid) -> list[Field]:
    """The force on the faces from a tensor that lies where `velocity_gradient` does."""
    return [
        total((slope_up if a == b else slope_down)(stress[a][b], b, grid) for b in grid.axes)
        for a in grid.axes
    ]


def momentum(u: Vector, grid: Grid, viscosity: float) -> list[Field]:
    """Convection in divergence form, plus diffusion."""

    def flux(a: int, b: int) -> Field:
        viscous = (shift(u[a], b, 1) - u[a]) * (viscosity / grid.spacing[b])
        return viscous - mean_up(u[a], b) * mean_up(u[b], a)

    return [total(slope_down(flux(a, b), b, grid) for b in grid.axes) for a in grid.axes]


def momentum_transpose(u: Vector, weight: Vector, grid: Grid, viscosity: float) -> list[Field]:
    """The gradient of `<weight, momentum(u)>` with respect to `u`."""

    def term(a: int, b: int) -> Field:
        slope = slope_up(weight[a], b, grid)
        strain = slope + slope_up(weight[b], a, grid)
        return mean_down(strain * mean_up(u[b], a), b) + slope_down(slope, b, grid) * viscosity

    return [total(term(a, b) for b in grid.axes) for a in grid.axes]
