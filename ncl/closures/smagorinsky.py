"""Smagorinsky's eddy viscosity."""

from typing import Any

from torch import Tensor

from ncl.closures.classical import ConstantClosure
from ncl.closures.tensors import eddy_force, strain_magnitude, strain_rate
from ncl.closures.walls import WallUnits, cube_side
from ncl.solver.equations import NavierStokes


class Smagorinsky(ConstantClosure):
    """`nu = (constant * width)^2 sqrt(2 S:S)`, where the width is the cell's diagonal.

    Between walls it is that of a cube of the cell's volume, with van Driest's damping.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__(flow, **options)
        self.units = WallUnits(flow) if flow.grid.walls else None

    def _width(self, u: Tensor) -> Tensor | float:
        if self.units is None:
            return self.width
        damping = 1 - self.units.nearness(self.units.velocity(u))
        return self.grid.dimension**0.5 * cube_side(self.grid, u) * damping

    def forward(self, u: Tensor) -> Tensor:
        strain = strain_rate(u, self.grid)
        viscosity = (self.constant * self._width(u)) ** 2 * strain_magnitude(strain, u, self.grid)
        return eddy_force(viscosity, strain, self.grid)
