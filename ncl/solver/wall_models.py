"""Wall models, which give the stress on a wall that the grid does not resolve."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels import per_cell
from ncl.kernels.constants import constant
from ncl.solver import checks, rows
from ncl.solver.body_stress import matching_distances
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, mean_down, mean_up, total
from ncl.solver.scalars import Scalar
from ncl.solver.stencils import Outputs

# It maps a velocity to the stress on both walls, which has the shape of `beside_walls(u)`.
WallModel: TypeAlias = Callable[[Tensor], Tensor]
KARMAN, INTERCEPT = 0.41, 5.2
# With this constant, Reichardt's law tends to the logarithmic one that has that intercept.
_REICHARDT = INTERCEPT - math.log(KARMAN) / KARMAN
# The matching height in half heights, unless that is outside the second and third centres.
USUAL_HEIGHT = 0.1
# Below this Reynolds number the law is linear, and its logarithm would lose the digits.
_SMALLEST_REYNOLDS = 0.01
# They solve the law to about a hundred-thousandth.
_NEWTON_STEPS = 2
# The slope of Kader's law is this over Kármán's constant.
_TURBULENT_PRANDTL = 0.87


def beside_walls(u: Tensor) -> Tensor:
    """Views the row at the lower wall and the one at the upper."""
    return u[:, :, :, :: u.shape[3] - 1]


def _per_wall(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Makes a table `(component, wall)` broadcast against `beside_walls(u)`."""
    return values.reshape(1, -1, 1, 2, *[1] * (grid.dimension - 2))


def _no_slip_rates(grid: Grid, viscosity: float, scalars: tuple[Scalar, ...]) -> np.ndarray:
    friction = viscosity * np.abs(rows.wall_slopes(grid)[[0, -1]])
    rates = [friction] * grid.dimension + [scalar.conductances(grid) for scalar in scalars]
    return _per_wall(np.array(rates), grid)


def _wall_values(grid: Grid, scalars: tuple[Scalar, ...]) -> np.ndarray:
    values = [np.zeros(2)] * grid.dimension + [scalar.wall_values for scalar in scalars]
    return _per_wall(np.array(values), grid)


def _is_modelled(grid: Grid, scalars: tuple[Scalar, ...]) -> np.ndarray:
    """Is 1 for the velocity along the walls, and for a scalar whose flux a wall does not state."""
    marks = [[axis != 1] * 2 for axis in grid.axes] + [scalar.is_held for scalar in scalars]
    return _per_wall(np.array(marks, float), grid)


def _over_heights_where_modelled(grid: Grid, scalars: tuple[Scalar, ...]) -> np.ndarray:
    return _is_modelled(grid, scalars) * _per_wall(rows.over_heights(grid)[[0, -1]], grid)


def _relative_to_walls(at_walls: Tensor, grid: Grid, scalars: tuple[Scalar, ...]) -> Tensor:
    return at_walls - constant(_wall_values, grid, scalars, like=at_walls) if scalars else at_walls


def _excess(u: Tensor, stress: Tensor, flow: NavierStokes) -> Tensor:
    grid, scalars = flow.grid, tuple(flow.scalars)
    rates = constant(_no_slip_rates, grid, float(flow.viscosity), scalars, like=u)
    return torch.addcmul(
        stress, _relative_to_walls(beside_walls(u), grid, scalars), rates, value=-1
    )


def excess_at_walls(u: Tensor, stress: Tensor, flow: NavierStokes) -> Tensor:
    """Returns how far `stress` exceeds that of no slip and of conduction, wherever it counts."""
    return _excess(u, stress, flow) * constant(_is_modelled, flow.grid, tuple(flow.scalars), like=u)


def add_wall_stress(force: Tensor, u: Tensor, stress: Tensor, flow: NavierStokes) -> Tensor:
    """Adds to a force, in place, what puts `stress` in the place of the stress of no slip."""
    over_heights = constant(_over_heights_where_modelled, flow.grid, tuple(flow.scalars), like=u)
    beside_walls(force).addcmul_(_excess(u, stress, flow), over_heights, value=-1)
    return force


def _centre_distances(grid: Grid) -> np.ndarray:
    """Gives each row's distance from either wall, in the order of that distance."""
    y = grid.centre_positions(1)
    return np.stack([y, grid.lengths[1] - y[::-1]])


def matching_heights(grid: Grid, height: float | None) -> np.ndarray:
    distances, last = _centre_distances(grid), (grid.shape[1] - 1) // 2
    if height is None and grid.body:
        # Further out, the flow of a bubble may run against that along the wall.
        return distances[:, 0]
    if height is None:
        usual = USUAL_HEIGHT * grid.lengths[1] / 2
        return np.clip(usual, distances[:, min(1, last)], distances[:, min(2, last)])
    return np.maximum(height, distances[:, 0])


def _places(grid: Grid, height: float | None) -> np.ndarray:
    """Counts the rows from each wall to the matching height, in fractions."""
    pairs = zip(matching_heights(grid, height), _centre_distances(grid), strict=True)
    return np.array([np.interp(y, distances, np.arange(len(distances))) for y, distances in pairs])


def _matched_rows(grid: Grid, height: float | None, further: int) -> np.ndarray:
    lower, upper = np.minimum(_places(grid, height).astype(int) + further, grid.shape[1] - 1)
    return np.array([lower, grid.shape[1] - 1 - upper])


def _shares(grid: Grid, height: float | None) -> np.ndarray:
    return _per_wall(_places(grid, height) % 1, grid)


def _scales(grid: Grid, height: float | None, viscosity: float, roughness: float) -> np.ndarray:
    """Gives the viscous stress per velocity, its inverse, and the rough wall's drag coefficient."""
    y = matching_heights(grid, height)
    rough = (KARMAN / np.log(y / roughness)) ** 2 if roughness else 0 * y
    return _per_wall(np.stack([viscosity / y, y / viscosity, rough]), grid)


def rough_guess(reynolds: Field) -> Field:
    """Gives `y+` squared where `y+ u+ = reynolds`, by a blend of the linear law and a power law."""
    return reynolds + (reynolds * (1 / 8.3)) ** 1.75


def _wall_distance(reynolds: Field, strength: Field) -> Field:
    """Solves `y+ u+(y+) = reynolds` for `y+`."""
    y = rough_guess(reynolds).sqrt()
    for _ in range(_NEWTON_STEPS):
        inner, slow, fast = y * KARMAN + 1, (y * (-1 / 11)).exp(), (y * (-1 / 3)).exp() * (1 / 11)
        velocity = inner.log() * (1 / KARMAN) - (slow + y * fast - 1) * strength
        slope = 1 / inner + (slow * (1 / 11) + (y * (1 / 3) - 1) * fast) * strength
        y = y - (y * velocity - reynolds) / (velocity + y * slope)
    return y


def _kader(y: Field, prandtl: Field) -> Field:
    """Gives a scalar's difference from the wall at `y+`, in wall units."""
    conducted = y * prandtl
    blend = conducted**3 * (conducted / (conducted * prandtl**2 * 5 + 1)) * 0.01
    intercept = ((prandtl.log() * (1 / 3)).exp() * 3.85 - 1.3) ** 2 + prandtl.log() * 2.12
    logarithmic = (y + 1).log() * 2.12 + intercept
    # The sum keeps the slope of the last factor finite where that factor has long vanished.
    return conducted * (blend * -1).exp() + logarithmic * (-1 / (blend + 1e-6)).exp()


def law_of_the_wall(
    setting: tuple[int, tuple[float, ...], bool], u: Vector, scales: Vector, shift: Vector
) -> Outputs:
    """The setting is the dimension, each scalar's Prandtl number, and whether `u` is staggered.

    If it is not, all of its components lie at one point, and it is parallel to the wall.
    """
    (dimension, prandtls, is_staggered), (viscous, over_viscous, rough) = setting, scales
    at_a_point = total(u[a] * u[a] for a in range(dimension))

    def law(square: Field) -> tuple[Field, Field, Field]:
        """Gives the speed, its Reynolds number and `y+`, from the square of that speed."""
        # The floor keeps every derivative finite at rest.
        floor = viscous * _SMALLEST_REYNOLDS
        speed = (square + floor * floor).sqrt()
        reynolds = speed * over_viscous
        return speed, reynolds, _wall_distance(reynolds, shift[0] + _REICHARDT)

    def along(a: int) -> Field:
        square = u[a] * u[a] if is_staggered else at_a_point
        if is_staggered and dimension == 3:
            other = mean_up(mean_down(u[2 - a], 2 - a), a)
            square = square + other * other
        speed, reynolds, y = law(square)
        smooth = viscous * y * (y / reynolds)
        return u[a] * (smooth + (rough * speed - smooth).relu())

    def flux(difference: Field, prandtl: float) -> Field:
        centred = (mean_down(u[a], a) ** 2 for a in range(0, dimension, 2))
        speed, _, y = law(total(centred) if is_staggered else at_a_point)
        smooth = viscous * y / _kader(y, viscous * 0 + prandtl)
        return difference * (smooth + (rough * speed * (1 / _TURBULENT_PRANDTL) - smooth).relu())

    stress = [u[a] * 0 if a == 1 and is_staggered else along(a) for a in range(dimension)]
    return [[*stress, *map(flux, u[dimension:], prandtls)]]


class Equilibrium:
    """The wall model that follows the law of the wall from the velocity at a matching height.

    The law is Reichardt's, which is linear in the viscous layer and tends to
    `u+ = ln(y+) / 0.41 + 5.2`. The stress has the direction of that velocity. `height` is the
    distance from the wall. By default it is a tenth of the half height, but it lies between the
    second and the third centre, so that the model becomes no slip on a fine grid. On a grid with a
    body, where the flow may separate, it is the first centre. With a `roughness` length `z0`, the
    stress is at least that of `u+ = ln(y / z0) / 0.41`.

    On a body, the law is applied along the normal, from one and a half cells out.

    A scalar's flux follows Kader's law from its value at the same height, and becomes conduction on
    a fine grid. That law is one of sheared flow, and knows nothing of buoyancy.
    """

    def __init__(
        self, flow: NavierStokes, height: float | None = None, roughness: float = 0.0
    ) -> None:
        grid = flow.grid
        grid.check_bounded("a wall model")
        if not flow.viscosity:
            raise InputError("the wall model equilibrium needs a viscosity above 0")
        if not all(scalar.diffusivity for scalar in flow.scalars):
            raise InputError("the wall model equilibrium needs each diffusivity to be above 0")
        if height is not None:
            checks.check_number("the height of a wall model", height)
            if not 0 < height <= grid.lengths[1] / 2:
                raise InputError(
                    f"the height of a wall model must be above 0 and at most half the channel's, "
                    f"{grid.lengths[1] / 2:g}, not {height:g}"
                )
        checks.check_number("the roughness of a wall model", roughness)
        lowest = matching_heights(grid, height).min() if grid.walls else math.inf
        if grid.body:
            lowest = min(lowest, matching_distances(flow.terms).min())
        if not 0 <= roughness < lowest / math.e:
            raise InputError(
                f"the roughness of a wall model must not be negative, and must be under "
                f"{lowest / math.e:.3g}, where the matching height is {lowest:.3g}. "
                f"It is {roughness:g}, so raise the height."
            )
        self.grid, self.viscosity = grid, float(flow.viscosity)
        self.height, self.roughness, self.scalars = height, roughness, tuple(flow.scalars)

    def __call__(self, u: Tensor, shift: Tensor | None = None) -> Tensor:
        """Returns the stress on both walls. `shift` is added to the smooth law's intercept."""
        grid, height = self.grid, self.height
        grid.check_state(u, len(self.scalars))
        nearer, further = (
            u.index_select(3, constant(_matched_rows, grid, height, step, like=u))
            for step in (0, 1)
        )
        matched = nearer.lerp(further, constant(_shares, grid, height, like=u))
        scales = constant(_scales, grid, height, self.viscosity, self.roughness, like=u)
        state = _relative_to_walls(matched, grid, self.scalars)
        return self._by_the_law(state, scales, shift, is_staggered=True)

    def on_body(self, state: Tensor, distance: Tensor, shift: Tensor | None = None) -> Tensor:
        """Returns the stress on a body, from the state `(batch, component, point, z)` above it."""
        rough = (
            (KARMAN / (distance / self.roughness).log()) ** 2 if self.roughness else 0 * distance
        )
        scales = torch.stack([self.viscosity / distance, distance / self.viscosity, rough])[None]
        return self._by_the_law(state, scales, shift, is_staggered=False)

    def _by_the_law(
        self, state: Tensor, scales: Tensor, shift: Tensor | None, is_staggered: bool
    ) -> Tensor:
        prandtls = tuple(self.viscosity / scalar.diffusivity for scalar in self.scalars)
        shift = constant(np.zeros, 1, like=state) if shift is None else shift
        setting = (self.grid.dimension, prandtls, is_staggered)
        return per_cell(law_of_the_wall, setting, state, scales, shift.view([1] * state.ndim))
