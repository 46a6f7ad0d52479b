"""The terms that scalars and rotation add to the equations, and their adjoints.

A state is the components of a sealed velocity, and then the scalars. As in `operators`, a field is
a tensor or a symbolic term, and an adjoint weighs each value by its volume.
"""

from collections.abc import Sequence
from itertools import permutations

from ncl.solver import bodies, operators, rows
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, mean_up, off_wall, slope_down, slope_up, total
from ncl.solver.outline import CENTRES
from ncl.solver.scalars import Scalar, WallGain, WallLoss


def _to_centres(on_faces: Field, axis: int, grid: Grid) -> Field:
    """The adjoint of `mean_up`."""
    if grid.is_periodic(axis):
        return operators.mean_down(on_faces, axis)
    weighted = rows.times(on_faces, rows.gaps, grid)
    return rows.times(operators.mean_down(weighted, axis), rows.over_heights, grid)


def whole_slope(field: Field, mean_gradient: Sequence[float], axis: int, grid: Grid) -> Field:
    """The slope on the upper faces, with the mean gradient. It is 0 at a wall or a body."""
    slope = slope_up(field, axis, grid)
    if mean_gradient and mean_gradient[axis]:
        slope = off_wall(slope + mean_gradient[axis], axis, grid)
    return bodies.between_cells(slope, axis, grid)


def _with_body(field: Field, scalar: Scalar, grid: Grid) -> Field:
    """A body that holds a value has it in every centre that it closes."""
    if scalar.solid is None:
        return field
    return bodies.outside(field - scalar.solid, CENTRES, grid) + scalar.solid


def _in_the_fluid(change: Field, scalar: Scalar, grid: Grid) -> Field:
    if scalar.solid is None:
        return bodies.times(change, bodies.wet_cells, grid)
    return bodies.outside(change, CENTRES, grid)


def _conducted(slope: Field, axis: int, scalar: Scalar, grid: Grid) -> Field:
    """Nothing diffuses through the closed faces of a body that holds no value."""
    is_insulated = scalar.solid is None and axis < CENTRES
    return bodies.outside(slope, axis, grid) if is_insulated else slope


def _body_loss(excess: Field, scalar: Scalar, grid: Grid) -> Field:
    return bodies.times(excess * scalar.diffusivity, bodies.ghost_rates, grid, CENTRES)


def _tendency(u: Vector, field: Field, scalar: Scalar, grid: Grid) -> Field:
    """Carrying the plain mean of two cells conserves the variance, also on stretched rows."""

    def along(axis: int) -> Field:
        slope = _conducted(slope_up(field, axis, grid), axis, scalar, grid)
        inflow = slope * scalar.diffusivity - u[axis] * mean_up(field, axis)
        change = slope_down(inflow, axis, grid)
        if mean := scalar.gradient_along(axis):
            return change - _to_centres(u[axis], axis, grid) * mean
        return change

    change = total(map(along, grid.axes))
    if grid.walls:
        change = change - rows.times(field, WallLoss(scalar), grid)
        change = rows.plus(change, WallGain(scalar), grid)
    if scalar.solid is not None:
        change = change - _body_loss(field - scalar.solid, scalar, grid)
    return _in_the_fluid(change + scalar.source if scalar.source else change, scalar, grid)


def with_scalars(force: Vector, state: Vector, scalars: Sequence[Scalar], grid: Grid) -> Vector:
    """Adds the buoyancy to a force on the faces, and appends the tendency of each scalar."""
    u, force = state[: grid.dimension], list(force)
    for stored, scalar in zip(state[grid.dimension :], scalars, strict=True):
        field = _with_body(stored, scalar, grid)
        if scalar.buoyancy:
            force[1] = force[1] + off_wall(mean_up(field, 1) * scalar.buoyancy, 1, grid)
        force.append(_tendency(u, field, scalar, grid))
    return force


def with_scalars_adjoint(
    adjoint: Vector, state: Vector, weight: Vector, scalars: Sequence[Scalar], grid: Grid
) -> Vector:
    """Extends the adjoint of the momentum equation at `state` to that of `with_scalars`."""
    u, adjoint = state[: grid.dimension], list(adjoint)
    for channel, scalar in enumerate(scalars, grid.dimension):
        field, parts = _with_body(state[channel], scalar, grid), []
        own = _in_the_fluid(weight[channel], scalar, grid)
        for axis in grid.axes:
            slope = slope_up(own, axis, grid)
            adjoint[axis] = adjoint[axis] + slope * mean_up(field, axis)
            if mean := scalar.gradient_along(axis):
                adjoint[axis] = adjoint[axis] - mean_up(own, axis) * mean
            parts.append(_to_centres(slope * u[axis], axis, grid))
            conducted = _conducted(slope, axis, scalar, grid)
            parts.append(slope_down(conducted, axis, grid) * scalar.diffusivity)
        if scalar.buoyancy:
            parts.append(_to_centres(weight[1], 1, grid) * scalar.buoyancy)
        if grid.walls:
            parts.append(rows.times(own * -1.0, WallLoss(scalar), grid))
        if scalar.solid is None:
            adjoint.append(total(parts))
        else:
            adjoint.append(
                _in_the_fluid(total(parts) - _body_loss(own, scalar, grid), scalar, grid)
            )
    return adjoint


def coriolis_pairs(rotation: Sequence[float]) -> list[tuple[int, int, float]]:
    """Lists `(a, b, rate)`, where `-2 rotation x u` has the term `rate * u[b]` along `a`."""
    signs = {(a, b): 1 if (b - a) % 3 == 1 else -1 for a, b in permutations(range(3), 2)}
    rates = ((a, b, 2 * sign * rotation[3 - a - b]) for (a, b), sign in signs.items())
    return [(a, b, rate) for a, b, rate in rates if rate]


def with_coriolis(force: Vector, u: Vector, rotation: Sequence[float], grid: Grid) -> Vector:
    """The product is taken at the centres, so it does no work. Its adjoint turns the other way."""
    force = list(force)
    for a, b, rate in coriolis_pairs(rotation):
        turned = operators.mean_down(u[b], b) * rate
        force[a] = force[a] + operators.volume_mean_up(turned, a, grid)
    return force
