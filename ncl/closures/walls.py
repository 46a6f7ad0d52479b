"""What closures know of walls: the cells' sizes, wall units, and networks that stop at a wall.

Everything is measured by the field's own friction, so it carries over to other flows and grids.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ncl.closures.tensors import safe_sqrt
from ncl.errors import InputError
from ncl.kernels import working_dtype
from ncl.kernels.compiler.backends import run_fastest
from ncl.kernels.constants import constant
from ncl.solver import bodies, rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid, velocity_of
from ncl.solver.operators import Field, Vector, mean_down, to_centres, total
from ncl.solver.outline import CENTRES
from ncl.solver.stencils import Outputs
from ncl.solver.wall_law import rough_guess
from ncl.solver.wall_models import beside_walls

FEATURES = 5
# Van Driest's length, in wall units.
DAMPING_LENGTH = 25.0


def grid_beside(grid: Grid, wall_stress: Tensor | None) -> Grid:
    """A closure that is given a wall model's stress takes one-sided slopes at the walls."""
    return grid if wall_stress is None else grid.with_modelled_walls


def cube_sides(grid: Grid) -> np.ndarray:
    """Of the cubes that have the cells' volumes."""
    return (rows.heights(grid) * math.prod(grid.spacing[::2])) ** (1 / grid.dimension)


def centre_distances(grid: Grid) -> np.ndarray:
    y = grid.centre_positions(1)
    return np.minimum(y, grid.lengths[1] - y)


def _distances_around_body(grid: Grid) -> np.ndarray:
    to_body = bodies.body_of(grid).distances[CENTRES].clip(min=0)
    return np.minimum(to_body, centre_distances(grid)) if grid.walls else to_body


def _damping(setting: tuple[Grid, float], u: Vector) -> Outputs:
    grid, viscosity = setting
    speed = safe_sqrt(total(part * part for part in to_centres(u, grid)[: grid.dimension]))
    reynolds: Field = bodies.times(speed * (1 / viscosity), _distances_around_body, grid)
    # The floor keeps the slope finite at rest and within the body.
    y_plus = rough_guess(reynolds + 1e-6).sqrt()
    return [[(y_plus * (-1 / DAMPING_LENGTH)).exp() * -1 + 1]]


def face_distances(grid: Grid) -> np.ndarray:
    y = grid.face_positions(1)[1:]
    return np.minimum(y, grid.lengths[1] - y)


def _sides(grid: Grid) -> np.ndarray:
    return 1 - 2 * grid.centre_positions(1) / grid.lengths[1]


def _aspects(grid: Grid) -> np.ndarray:
    return rows.heights(grid) / (rows.heights(grid) + min(grid.spacing[::2]))


def _slope_gains(grid: Grid) -> np.ndarray:
    return rows.over_heights(grid)[[0, -1]]


def _size_along_walls(_: None, stress: Vector) -> Outputs:
    return [[safe_sqrt(total(component * component for component in stress[::2]))]]


def _root(_: None, value: Vector) -> Outputs:
    return [[safe_sqrt(value[0])]]


class WallUnits:
    """Scalar fields, which broadcast to `(batch, *shape)`."""

    def __init__(self, flow: NavierStokes) -> None:
        if not flow.viscosity:
            raise InputError("this closure measures in wall units, so it needs a viscosity above 0")
        self.grid, self.viscosity = flow.grid, flow.viscosity

    def velocity(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        """From the mean size of the stress on the walls, which needs no mean flow.

        The stress is that of no slip, unless a wall model has given one.
        """
        grid = self.grid
        grid.check_state(u)
        if wall_stress is not None:
            [sizes] = run_fastest(_size_along_walls, None, velocity_of(wall_stress))
            mean = sizes.mean(tuple(range(2, u.ndim)), keepdim=True)
            return run_fastest(_root, None, mean)[0][:, 0]
        first_and_last = beside_walls(u)
        speeds = safe_sqrt(
            total(mean_down(first_and_last[:, a], a).square() for a in grid.axes[::2])
        )
        beside = speeds.mean([1 + a for a in grid.axes if a != 1])
        slope = (beside * constant(_slope_gains, grid, like=u)).sum(1)
        return safe_sqrt(self.viscosity * slope).reshape(-1, *[1] * grid.dimension)

    def nearness(
        self,
        velocity: Tensor,
        distances: rows.Table = centre_distances,
        length: float = DAMPING_LENGTH,
    ) -> Tensor:
        """`exp(-y+ / length)`."""
        rate = velocity / (-length * self.viscosity)
        return (rate * rows.column(distances, self.grid, velocity)).exp()

    def damping(self, u: Tensor, wall_stress: Tensor | None) -> Tensor:
        """Van Driest's `1 - exp(-y+ / 25)`, with an axis for the component.

        Around a body the friction varies from place to place, so each cell takes the `y+` at which
        the law of the wall has its own speed.
        """
        if self.grid.body:
            return run_fastest(_damping, (self.grid, float(self.viscosity)), u)[0]
        return (1 - self.nearness(self.velocity(u, wall_stress)))[:, None]

    def features(self, velocity: Tensor) -> Tensor:
        """`FEATURES` channels for each row, all bounded: where it lies, and how flat it is."""
        near = self.nearness(velocity)
        side, aspect = (rows.column(table, self.grid, near) for table in (_sides, _aspects))
        parts = torch.broadcast_tensors(torch.ones_like(near), near, side, side * near, aspect)
        return torch.stack(parts, 1)


def without_wrap(
    network: Callable[[Tensor], Tensor], fields: Tensor, of_rows: Tensor, reach: int
) -> Tensor:
    """Runs a periodic network with so many rows of zeros between the walls that it sees no further.

    That keeps the fused convolutions, which padding at every layer would split. The network reads
    the channels of `fields`, then those that `of_rows` has for each row.
    """
    batch, channels, columns, height, *depth = fields.shape
    padded = functional.pad(of_rows, [0, 0] * len(depth) + [0, reach, 0, 0, channels, 0])
    # Built as the convolutions take it, which spares them passes over the field.
    cells = padded.to(working_dtype(fields)).movedim(1, -1).expand(batch, columns, -1, *depth, -1)
    x = cells.clone(memory_format=torch.contiguous_format).movedim(-1, 1)
    x[:, :channels, :, :height] = fields
    return network(x).narrow(3, 0, height)
