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
from ncl.solver import checks, rows, wall_law
from ncl.solver.body_stress import matching_distances
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.scalars import Scalar
from ncl.solver.wall_law import KARMAN, Law

# It maps a velocity to the stress on both walls, which has the shape of `beside_walls(u)`.
WallModel: TypeAlias = Callable[[Tensor], Tensor]
# The matching height in half heights, unless that is outside the second and third centres.
USUAL_HEIGHT = 0.1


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


def _scales(
    grid: Grid,
    height: float | None,
    viscosity: float,
    roughness: float,
    scalars: tuple[Scalar, ...],
) -> np.ndarray:
    """Gives those that `wall_law.on_planes` takes."""
    y = matching_heights(grid, height)
    rough = (KARMAN / np.log(y / roughness)) ** 2 if roughness else 0 * y
    shares = _places(grid, height) % 1, _centre_distances(grid)[:, 0] / y
    on_walls = (scalar.wall_values for scalar in scalars)
    return _per_wall(np.stack([viscosity / y, y / viscosity, rough, *shares, *on_walls]), grid)


def yields_to_no_slip(height: float | None, roughness: float) -> bool:
    return height is None and not roughness


def _as_field(shift: Tensor | None, like: Tensor) -> Tensor:
    return (constant(np.zeros, 1, like=like) if shift is None else shift).view([1] * like.ndim)


class Equilibrium:
    """The wall model that follows the law of the wall from the velocity at a matching height.

    The law is Reichardt's, which is linear in the viscous layer and tends to
    `u+ = ln(y+) / 0.41 + 5.2`. The stress has the direction of that velocity. `height` is the
    distance from the wall. By default it is a tenth of the half height, but it lies between the
    second and the third centre. On a grid with a body, where the flow may separate, it is the first
    centre. With a `roughness` length `z0`, the stress is at least that of `u+ = ln(y / z0) / 0.41`.

    Without a body, a `height` or a `roughness`, no slip takes over where the grid resolves the
    wall: gradually once the first centre lies below `y+ = 12`, and wholly below 4.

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
        prandtls = tuple(self.viscosity / scalar.diffusivity for scalar in self.scalars)
        yields = yields_to_no_slip(height, roughness) and not grid.body
        self._law = Law(grid.dimension, prandtls, yields_to_no_slip=yields)

    def __call__(self, u: Tensor, shift: Tensor | None = None) -> Tensor:
        """Returns the stress on both walls. `shift` is added to the smooth law's intercept."""
        grid, height, scalars = self.grid, self.height, self.scalars
        grid.check_state(u, len(scalars))
        nearer, further = (
            u.index_select(3, constant(_matched_rows, grid, height, step, like=u))
            for step in (0, 1)
        )
        first = beside_walls(u) if self._law.yields_to_no_slip else nearer
        scales = constant(_scales, grid, height, self.viscosity, self.roughness, scalars, like=u)
        inputs = first, nearer, further, scales, _as_field(shift, u)
        return per_cell(wall_law.on_planes, self._law, *inputs)

    def on_body(self, state: Tensor, distance: Tensor, shift: Tensor | None = None) -> Tensor:
        """Returns the stress on a body, from the state `(batch, component, point, z)` above it."""
        rough = (
            (KARMAN / (distance / self.roughness).log()) ** 2 if self.roughness else 0 * distance
        )
        scales = torch.stack([self.viscosity / distance, distance / self.viscosity, rough])[None]
        law = self._law._replace(is_staggered=False)
        return per_cell(wall_law.at_points, law, state, scales, _as_field(shift, state))
