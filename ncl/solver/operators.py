"""Finite differences on the staggered grid, written once for any dimension, with or without walls.

A scalar field is anything with arithmetic and `roll`: a tensor `(batch, *shape)`, or a
symbolic term from which `ncl.kernels` generates code. A vector is a sequence of them. Any
fields after a velocity's components are scalars at the centres, which its operators pass on.
An adjoint is a transpose in the inner product that weighs each value by its volume.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from numbers import Real
from typing import Any, TypeAlias

from ncl.solver import bodies, rows
from ncl.solver.grid import Grid

Field: TypeAlias = Any
Vector: TypeAlias = Sequence[Field]


def shift(field: Field, axis: int, offset: int) -> Field:
    """The value at index `i + offset`, wrapping around the box."""
    return field.roll(-offset, axis + 1)


def total(fields: Iterable[Field]) -> Field:
    """Like `sum`, without the pass that adds zero."""
    return reduce(operator.add, fields)


def _sum_up(field: Field, axis: int) -> Field:
    return field + shift(field, axis, 1)


def mean_up(field: Field, axis: int) -> Field:
    """Interpolate half a cell upward."""
    return _sum_up(field, axis) * 0.5


def mean_down(field: Field, axis: int) -> Field:
    return (field + shift(field, axis, -1)) * 0.5


def volume_mean_up(field: Field, axis: int, grid: Grid | None) -> Field:
    """From centres to faces, by the volume on either side: the adjoint of `mean_down`."""
    if grid is None or grid.is_periodic(axis):
        return mean_up(field, axis)
    return rows.times(mean_up(rows.times(field, rows.heights, grid), axis), rows.over_gaps, grid)


def _per_length(field: Field, axis: int, grid: Grid, table: rows.Table, factor: float = 1) -> Field:
    if grid.is_periodic(axis):
        return field * (factor / grid.spacing[axis])
    is_neutral = isinstance(factor, Real) and factor == 1
    return rows.times(field if is_neutral else field * factor, table, grid)


def slope_up(field: Field, axis: int, grid: Grid) -> Field:
    """The derivative half a cell upward, from centres to faces. It is 0 on a wall."""
    return _per_length(shift(field, axis, 1) - field, axis, grid, rows.over_gaps)


def slope_down(field: Field, axis: int, grid: Grid) -> Field:
    return _per_length(field - shift(field, axis, -1), axis, grid, rows.over_heights)


def off_wall(field: Field, axis: int, grid: Grid | None) -> Field:
    if grid is None or grid.is_periodic(axis):
        return field
    return rows.times(field, rows.open_faces, grid)


def seal(u: Vector, grid: Grid | None) -> list[Field]:
    """Without any flow through the walls, or within a body."""
    return outside_body([off_wall(component, axis, grid) for axis, component in enumerate(u)], grid)


def outside_body(u: Vector, grid: Grid | None) -> list[Field]:
    size = grid.dimension if grid else 0
    return [*(bodies.outside(u[axis], axis, grid) for axis in range(size)), *u[size:]]


def to_centres(u: Vector, grid: Grid | None) -> list[Field]:
    size = grid.dimension if grid else len(u)
    return [*(mean_down(part, axis) for axis, part in enumerate(seal(u[:size], grid))), *u[size:]]


def to_faces(centred: Vector, grid: Grid | None) -> list[Field]:
    """The adjoint of `to_centres`."""
    size = grid.dimension if grid else len(centred)
    on_faces = (volume_mean_up(centred[axis], axis, grid) for axis in range(size))
    return outside_body([*on_faces, *centred[size:]], grid)


def divergence(u: Vector, grid: Grid) -> Field:
    return total(slope_down(u[axis], axis, grid) for axis in grid.axes)


def subtract_gradient(u: Vector, pressure: Field, grid: Grid) -> list[Field]:
    corrected = [u[axis] - slope_up(pressure, axis, grid) for axis in grid.axes]
    return outside_body([*corrected, *u[grid.dimension :]], grid)


def velocity_gradient(u: Vector, grid: Grid) -> list[list[Field]]:
    """`d u_a / d x_b` as `[a][b]`: at centres on the diagonal, else on upper edges.

    Both walls share one row of edges, which cannot hold two slopes, and holds 0. So does each edge
    that touches a body.
    """
    u = seal(u, grid)

    def entry(a: int, b: int) -> Field:
        if a == b:
            return slope_down(u[a], b, grid)
        return bodies.on_clear_edges(slope_up(u[a], b, grid), a, b, grid)

    return [[entry(a, b) for b in grid.axes] for a in grid.axes]


def edges_to_centres(field: Field, a: int, b: int, grid: Grid) -> Field:
    """The mean of entry `[a][b]` over a cell's edges. Beside a body it is one-sided."""
    if a == b:
        return field
    mean = mean_down(mean_down(field, a), b)
    return bodies.times(mean, bodies.over_clear_share, grid, min(a, b), max(a, b))


def slope_at_walls(field: Field, grid: Grid) -> Field:
    """The slope along y on each wall, in the row beside it. It is 0 in every other row."""
    if not grid.has_modelled_walls:
        return rows.times(field, rows.wall_slopes, grid)
    lower = rows.times(shift(field, 1, 1) - field, rows.over_first_gap, grid)
    return lower + rows.times(field - shift(field, 1, -1), rows.over_last_gap, grid)


def centred_gradient(u: Vector, grid: Grid) -> list[list[Field]]:
    """The same with every entry at the centres, and with the slopes at the walls counted."""
    staggered = velocity_gradient(u, grid)

    def entry(a: int, b: int) -> Field:
        inside = edges_to_centres(staggered[a][b], a, b, grid)
        if a == b or grid.is_periodic(b):
            return inside
        along = bodies.outside(u[a], a, grid)
        return inside + slope_at_walls(mean_down(along, a), grid) * 0.5

    return [[entry(a, b) for b in grid.axes] for a in grid.axes]


def to_edges(field: Field, a: int, b: int) -> Field:
    """Move a field from the centres to where entry `[a][b]` of `velocity_gradient` lies."""
    return field if a == b else mean_up(mean_up(field, a), b)


def stress_divergence(stress: Sequence[Vector], grid: Grid) -> list[Field]:
    """The force on the faces from a tensor that lies where `velocity_gradient` does.

    It is minus the adjoint of that gradient, so no stress passes a wall, and no shear a body.
    """

    def term(a: int, b: int) -> Field:
        if a == b:
            return slope_up(stress[a][b], b, grid)
        shear = bodies.on_clear_edges(stress[a][b], a, b, grid)
        return slope_down(off_wall(shear, b, grid), b, grid)

    return seal([total(term(a, b) for b in grid.axes) for a in grid.axes], grid)


# In the momentum equation, the flux `[a][b]` lies half a cell above `u[a]` along `b`.


def _slope_at_flux(field: Field, a: int, b: int, grid: Grid, factor: float = 1) -> Field:
    table = rows.over_next_heights if a == b else rows.over_gaps
    return _per_length(shift(field, b, 1) - field, b, grid, table, factor)


def _slope_of_flux(flux: Field, a: int, b: int, grid: Grid, factor: float = 1) -> Field:
    table = rows.over_gaps if a == b else rows.over_heights
    return _per_length(flux - shift(flux, b, -1), b, grid, table, factor)


def _mean_of_flux(flux: Field, a: int, b: int, grid: Grid) -> Field:
    """The adjoint of `mean_up(u[a], b)`."""
    if grid.is_periodic(b):
        return mean_down(flux, b)
    own, over = (rows.next_heights, rows.over_gaps) if a == b else (rows.gaps, rows.over_heights)
    return rows.times(mean_down(rows.times(flux, own, grid), b), over, grid)


def _with_wall_drag(force: Vector, u: Vector, grid: Grid, viscosity: float) -> list[Field]:
    if grid.body:
        drags = (bodies.times(u[a] * viscosity, bodies.ghost_rates, grid, a) for a in grid.axes)
        force = [part - drag for part, drag in zip(force, drags, strict=True)]
    if not grid.walls:
        return list(force)
    return [
        force[a] if a == 1 else force[a] - rows.times(u[a] * viscosity, rows.wall_drag, grid)
        for a in grid.axes
    ]


def momentum(u: Vector, grid: Grid, viscosity: float) -> list[Field]:
    """Convection in divergence form, plus diffusion. `u` must be sealed."""

    def term(a: int, b: int) -> Field:
        # Four times the flux needs no halving, which saves a tenth of a kernel's operations.
        # Weighing the carrier by volume, and not the velocity that it carries, conserves energy.
        is_plain = a == b or grid.is_periodic(a)
        carrier = _sum_up(u[b], a) if is_plain else volume_mean_up(u[b], a, grid) * 2.0
        viscous = _slope_at_flux(u[a], a, b, grid, 4 * viscosity)
        return _slope_of_flux(viscous - _sum_up(u[a], b) * carrier, a, b, grid, 0.25)

    inside = [total(term(a, b) for b in grid.axes) for a in grid.axes]
    return _with_wall_drag(inside, u, grid, viscosity)


def momentum_adjoint(u: Vector, weight: Vector, grid: Grid, viscosity: float) -> list[Field]:
    """The adjoint of the derivative of `momentum` at `u`, applied to `weight`."""

    def term(a: int, b: int) -> Field:
        slope, other = _slope_at_flux(weight[a], a, b, grid), _slope_at_flux(weight[b], b, a, grid)
        if grid.is_periodic(a) == grid.is_periodic(b):
            # `u[a]` is averaged alike where it is carried and where it carries.
            convection = _mean_of_flux((slope + other) * mean_up(u[b], a), a, b, grid)
        else:
            carried = _mean_of_flux(slope * volume_mean_up(u[b], a, grid), a, b, grid)
            convection = carried + mean_down(other * mean_up(u[b], a), b)
        return convection + _slope_of_flux(slope, a, b, grid) * viscosity

    inside = [total(term(a, b) for b in grid.axes) for a in grid.axes]
    return _with_wall_drag(inside, weight, grid, viscosity)
