"""The fused stencils. Each maps vectors to vectors, and runs on tensors or on symbolic terms."""

from dataclasses import dataclass
from typing import TypeAlias

from ncl.solver import operators
from ncl.solver.grid import Grid
from ncl.solver.operators import Vector

Outputs: TypeAlias = list[Vector]


@dataclass(frozen=True)
class Terms:
    """The coefficients of the momentum equation."""

    grid: Grid
    viscosity: float
    drag: float

    def damp(self, result: Vector, u: Vector) -> Vector:
        return [r - v * self.drag for r, v in zip(result, u, strict=True)] if self.drag else result


def force(terms: Terms, u: Vector, body_force: Vector) -> Outputs:
    """`body_force` may leave out its last components."""
    result = terms.damp(operators.momentum(u, terms.grid, terms.viscosity), u)
    forced = [value + push for value, push in zip(result, body_force, strict=False)]
    return [[*forced, *result[len(forced) :]]]


def force_transpose(terms: Terms, u: Vector, weight: Vector) -> Outputs:
    transposed = operators.momentum_transpose(u, weight, terms.grid, terms.viscosity)
    return [terms.damp(transposed, weight)]


def divergence(grid: Grid, u: Vector) -> Outputs:
    return [[operators.divergence(u, grid)]]


def correct(grid: Grid, u: Vector, pressure: Vector) -> Outputs:
    return [operators.subtract_gradient(u, pressure[0], grid)]


def to_centres(_: None, u: Vector) -> Outputs:
    return [operators.to_centres(u)]


def to_faces(_: None, centred: Vector) -> Outputs:
    return [operators.to_faces(centred)]


def gradient(grid: Grid, u: Vector) -> Outputs:
    return [[entry for row in operators.velocity_gradient(u, grid) for entry in row]]


def inflow(grid: Grid, flux: Vector) -> Outputs:
    rows = [flux[a * grid.dimension : (a + 1) * grid.dimension] for a in grid.axes]
    return [[component * -1.0 for component in operators.stress_divergence(rows, grid)]]


def combine(weights: tuple[float, ...], u: Vector, dt: Vector, *slopes: Vector) -> Outputs:
    """`u + dt * sum(weight * slope)`."""
    for weight, slope in zip(weights, slopes, strict=True):
        u = [value + rate * (dt[0] * weight) for value, rate in zip(u, slope, strict=True)]
    return [u]


def combine_transpose(weights: tuple[float, ...], gradient: Vector, dt: Vector) -> Outputs:
    return [[value * (dt[0] * weight) for value in gradient] for weight in weights]


def first_stage(terms: Terms, w: Vector, pressure: Vector, body: Vector, dt: Vector) -> Outputs:
    """Wray's first stage, from a state `w` whose pressure correction is still due.

    It gives the next such state, the sum that both later stages start from, and the divergence.
    """
    [u] = correct(terms.grid, w, pressure)
    [slope] = force(terms, u, body)
    [following] = combine((8 / 15,), u, dt, slope)
    return [following, *combine((1 / 4,), u, dt, slope), *divergence(terms.grid, following)]


def later_stage(
    terms: Terms, w: Vector, pressure: Vector, body: Vector, step: Vector, base: Vector
) -> Outputs:
    """Like `first_stage`; `step` is the time step times the stage's weight."""
    [u] = correct(terms.grid, w, pressure)
    [slope] = force(terms, u, body)
    following = [value + rate * step[0] for value, rate in zip(base, slope, strict=True)]
    return [following, *divergence(terms.grid, following)]
