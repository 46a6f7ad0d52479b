"""Vreman's eddy viscosity, which vanishes in pure shear."""

from itertools import combinations

from torch import Tensor

from ncl.closures import tensors
from ncl.closures.classical import ConstantClosure
from ncl.solver.operators import total


class Vreman(ConstantClosure):
    """`nu = constant * sqrt(B / A:A)`; `B` is the second invariant of Clark's tensor."""

    def forward(self, u: Tensor) -> Tensor:
        grid = self.grid
        gradient = tensors.centred_gradient(u, grid)
        beta = tensors.gradient_products(gradient, grid)
        invariant = total(
            beta[a][a] * beta[b][b] - beta[a][b].square() for a, b in combinations(grid.axes, 2)
        )
        ratio = tensors.safe_divide(invariant, tensors.contract(gradient, gradient))
        viscosity = self.constant * tensors.safe_sqrt(ratio)
        return tensors.eddy_force(viscosity, tensors.strain_rate(u, grid), grid)
