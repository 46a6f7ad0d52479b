"""Smagorinsky's eddy viscosity."""

import math
from typing import Any

from torch import Tensor

from ncl.closures.classical import EddyViscosity
from ncl.closures.tensors import strain_magnitude
from ncl.closures.walls import WallUnits, cube_sides
from ncl.solver import rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector


class Smagorinsky(EddyViscosity):
    """`nu = (constant * width)^2 sqrt(2 S:S)`, where the width is the cell's diagonal.

    Between walls or around a body it is that of a cube of the cell's volume, with van Driest's
    damping.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__(flow, **options)
        self.units = WallUnits(flow) if flow.grid.is_bounded else None

    def c_s(self) -> float:
        grid = self.grid
        side = math.prod(grid.spacing) ** (1 / grid.dimension)
        width_per_side = grid.dimension**0.5 if self.units else grid.diagonal / side
        return self.constant.item() * width_per_side

    def local_constant(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        constant = super().local_constant(u)
        if self.units is None:
            return constant
        return constant * self.units.damping(u, wall_stress)

    @staticmethod
    def viscosity(u: Vector, constant: Field, grid: Grid) -> Field:
        if grid.is_bounded:
            length = rows.times(constant * grid.dimension**0.5, cube_sides, grid)
        else:
            length = constant * grid.diagonal
        return length**2 * strain_magnitude(u, grid)
