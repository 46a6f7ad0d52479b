"""Leith's eddy viscosity for two-dimensional flow."""

from torch import Tensor

from ncl.closures.classical import ConstantClosure
from ncl.closures.tensors import eddy_force, safe_sqrt, strain_rate
from ncl.solver.diagnostics import vorticity
from ncl.solver.operators import mean_down, slope_down, total


class Leith(ConstantClosure):
    """`nu = (constant * width)^3 |grad(vorticity)|`, where the width is the cell's diagonal."""

    largest_constant = 0.5

    def forward(self, u: Tensor) -> Tensor:
        curl = vorticity(u, self.grid)
        squares = (mean_down(slope_down(curl, a, self.grid).square(), 1 - a) for a in (0, 1))
        viscosity = (self.constant * self.width) ** 3 * safe_sqrt(total(squares))
        return eddy_force(viscosity, strain_rate(u, self.grid), self.grid)
