"""The fused stencils. Each maps vectors to vectors, and runs on tensors or on symbolic terms."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from ncl.solver import operators, transport, volumes
from ncl.solver.grid import Grid
from ncl.solver.operators import Vector
from ncl.solver.scalars import Scalar

Outputs: TypeAlias = list[Vector]
# The weights of Wray's method in low-storage form.
WRAY_FIRST, WRAY_LATER = (8 / 15, 1 / 4), (5 / 12, 3 / 4)


@dataclass(frozen=True)
class Terms:
    """The coefficients of the equations."""

    grid: Grid
    viscosity: float
    drag: float
    scalars: tuple[Scalar, ...] = ()
    rotation: tuple[float, ...] = (0, 0, 0)

    @property
    def are_constant(self) -> bool:
        """A kernel holds them as numbers, so it would miss a tensor's gradient and its changes."""
        return not any(isinstance(value, Tensor) for value in (self.viscosity, self.drag))

    def damp(self, result: Vector, u: Vector) -> Vector:
        if self.are_constant and not self.drag:
            return result
        return [r - v * self.drag for r, v in zip(result, u, strict=True)]


def force(terms: Terms, u: Vector, *pushes: Vector) -> Outputs:
    return _sealed_force(terms, operators.seal(u, terms.grid), *pushes)


def _sealed_force(terms: Terms, u: Vector, *pushes: Vector) -> Outputs:
    """Each of the added forces may leave out its last components."""
    grid, velocity = terms.grid, u[: terms.grid.dimension]
    result = terms.damp(operators.momentum(velocity, grid, terms.viscosity), velocity)
    result = transport.with_coriolis(result, velocity, terms.rotation, grid)
    result = transport.with_scalars(result, u, terms.scalars, grid)
    for push in pushes:
        forced = [value + part for value, part in zip(result, push, strict=False)]
        result = [*forced, *result[len(forced) :]]
    return [result]


def force_transpose(terms: Terms, u: Vector, gradient: Vector) -> Outputs:
    grid, backward = terms.grid, [-rate for rate in terms.rotation]
    u, weight = operators.seal(u, grid), volumes.divide(gradient, volumes.faces, grid)
    adjoint: Vector = operators.momentum_adjoint(u, weight, grid, terms.viscosity)
    adjoint = terms.damp(adjoint, weight[: grid.dimension])
    adjoint = transport.with_coriolis(adjoint, weight, backward, grid)
    adjoint = transport.with_scalars_adjoint(adjoint, u, weight, terms.scalars, grid)
    return [volumes.multiply(operators.outside_body(adjoint, grid), volumes.faces, grid)]


def divergence(grid: Grid, u: Vector) -> Outputs:
    return [[operators.divergence(operators.seal(u, grid), grid)]]


def correct(grid: Grid, u: Vector, pressure: Vector, lacking: Vector = ()) -> Outputs:
    """`lacking` is what the first components lack of a held flux past a body."""
    u = [*map(operator.add, u, lacking), *u[len(lacking) :]]
    return [operators.subtract_gradient(operators.seal(u, grid), pressure[0], grid)]


def divergence_per_volume(grid: Grid, gradient: Vector) -> Outputs:
    """This and `correct_per_volume` make the projection's transpose."""
    return divergence(grid, volumes.divide(gradient, volumes.faces, grid))


def correct_per_volume(grid: Grid, gradient: Vector, pressure: Vector) -> Outputs:
    [corrected] = correct(grid, volumes.divide(gradient, volumes.faces, grid), pressure)
    return [volumes.multiply(corrected, volumes.faces, grid)]


def _gradient(u: Vector, grid: Grid) -> Vector:
    return [entry for row in operators.velocity_gradient(u, grid) for entry in row]


def _inflow(flux: Vector, grid: Grid) -> Vector:
    rows = [flux[a * grid.dimension : (a + 1) * grid.dimension] for a in grid.axes]
    return [component * -1.0 for component in operators.stress_divergence(rows, grid)]


def scaled_inflow(grid: Grid, flux: Vector, scales: Vector) -> Outputs:
    return [_inflow([entry * scale for entry, scale in zip(flux, scales, strict=True)], grid)]


def _with_gradient(u: Vector, grid: Grid) -> Vector:
    return [*operators.seal(u, grid), *_gradient(u, grid)]


def _with_gradient_adjoint(x: Vector, grid: Grid) -> Vector:
    own, flux = operators.seal(x[: grid.dimension], grid), x[grid.dimension :]
    return [value + part for value, part in zip(own, _inflow(flux, grid), strict=True)]


class LinearOperator(NamedTuple):
    """An operator from one layout to another, and its adjoint."""

    apply: Callable[[Vector, Any], Vector]
    adjoint: Callable[[Vector, Any], Vector]
    source: volumes.Layout
    target: volumes.Layout

    def reversed(self) -> "LinearOperator":
        return LinearOperator(self.adjoint, self.apply, self.target, self.source)


TO_CENTRES = LinearOperator(
    operators.to_centres, operators.to_faces, volumes.faces, volumes.centres
)
GRADIENT = LinearOperator(_gradient, _inflow, volumes.faces, volumes.edges)
WITH_GRADIENT = LinearOperator(
    _with_gradient, _with_gradient_adjoint, volumes.faces, volumes.faces_then_edges
)
TO_FACES, INFLOW = TO_CENTRES.reversed(), GRADIENT.reversed()


def linear(setting: tuple[LinearOperator, Grid | None], x: Vector) -> Outputs:
    operator, grid = setting
    return [operator.apply(x, grid)]


def linear_transpose(setting: tuple[LinearOperator, Grid | None], gradient: Vector) -> Outputs:
    operator, grid = setting
    adjoint = operator.adjoint(volumes.divide(gradient, operator.target, grid), grid)
    return [volumes.multiply(adjoint, operator.source, grid)]


def combine(weights: tuple[float, ...], u: Vector, dt: Vector, *slopes: Vector) -> Outputs:
    """`u + dt * sum(weight * slope)`."""
    for weight, slope in zip(weights, slopes, strict=True):
        u = [value + rate * (dt[0] * weight) for value, rate in zip(u, slope, strict=True)]
    return [u]


def combine_transpose(weights: tuple[float, ...], gradient: Vector, dt: Vector) -> Outputs:
    return [[value * (dt[0] * weight) for value in gradient] for weight in weights]


class Stage(NamedTuple):
    """Each weight gives a sum `start + dt * weight * force(u)`. The first is the next state."""

    terms: Terms
    weights: tuple[float, ...]


def _sums(setting: Stage, u: Vector, dt: Vector, start: Vector, *pushes: Vector) -> Outputs:
    [slope] = _sealed_force(setting.terms, u, *pushes)
    sums = [combine((weight,), start, dt, slope)[0] for weight in setting.weights]
    return [*sums, *divergence(setting.terms.grid, sums[0])]


def stage(setting: Stage, u: Vector, dt: Vector, start: Vector, *pushes: Vector) -> Outputs:
    """The sums, and the divergence of the first."""
    return _sums(setting, operators.seal(u, setting.terms.grid), dt, start, *pushes)


def stage_transpose(
    setting: Stage, u: Vector, dt: Vector, pressure: Vector, of_state: Vector, *of_sums: Vector
) -> Outputs:
    """The gradients of `u`, of `start` and of any push. `pressure` projects that of the state."""
    gradients = [*correct_per_volume(setting.terms.grid, of_state, pressure), *of_sums]
    by_component = list(zip(*gradients, strict=True))
    steps = [dt[0] * weight for weight in setting.weights]
    of_slope = [operators.total(map(operator.mul, parts, steps)) for parts in by_component]
    of_start = [operators.total(parts) for parts in by_component]
    return [*force_transpose(setting.terms, u, of_slope), of_start, of_slope]


def first_stage(terms: Terms, u: Vector, dt: Vector, *pushes: Vector) -> Outputs:
    """Wray's first stage.

    It gives the next state before its pressure correction, the sum that both later stages start
    from, and the divergence of that state.
    """
    return _sums(Stage(terms, WRAY_FIRST), u, dt, u, *pushes)


def later_stage(terms: Terms, u: Vector, step: Vector, base: Vector, *pushes: Vector) -> Outputs:
    """Like `first_stage`; `step` is the time step times the stage's weight."""
    return _sums(Stage(terms, (1,)), u, step, base, *pushes)


class LowStorageStage(NamedTuple):
    """One of those two stages, and the number of fields that its state must be corrected by."""

    stencil: Callable[..., Outputs]
    terms: Terms
    corrections: int


def low_storage_stage(setting: LowStorageStage, state: Vector, *inputs: Vector) -> Outputs:
    """The inputs start with the corrections, if those are still due."""
    if setting.corrections:
        [state] = correct(setting.terms.grid, state, *inputs[: setting.corrections])
    return setting.stencil(setting.terms, state, *inputs[setting.corrections :])
