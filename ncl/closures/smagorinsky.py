"""Smagorinsky's eddy viscosity."""

from torch import Tensor

from ncl.closures.classical import ConstantClosure
from ncl.closures.tensors import eddy_force, strain_magnitude, strain_rate


class Smagorinsky(ConstantClosure):
    """`nu = (constant * width)^2 sqrt(2 S:S)`, where the width is the cell's diagonal."""

    def forward(self, u: Tensor) -> Tensor:
        strain = strain_rate(u, self.grid)
        viscosity = (self.constant * self.width) ** 2 * strain_magnitude(strain)
        return eddy_force(viscosity, strain, self.grid)
