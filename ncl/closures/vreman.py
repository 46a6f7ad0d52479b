"""Vreman's eddy viscosity, which vanishes in pure shear."""

from itertools import combinations

from ncl.closures import tensors
from ncl.closures.classical import EddyViscosity
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, centred_gradient, total


class Vreman(EddyViscosity):
    """`nu = constant * sqrt(B / A:A)`; `B` is the second invariant of Clark's tensor."""

    def c_s(self) -> float:
        """Vreman matches the two models with `constant = 2.5 C_s^2`."""
        return (max(self.constant.item(), 0) / 2.5) ** 0.5

    @staticmethod
    def viscosity(u: Vector, constant: Field, grid: Grid) -> Field:
        gradient = centred_gradient(u, grid)
        beta = tensors.gradient_products(gradient, grid)
        invariant = total(
            beta[a][a] * beta[b][b] - beta[a][b] ** 2 for a, b in combinations(grid.axes, 2)
        )
        ratio = tensors.safe_divide(invariant, tensors.contract(gradient, gradient))
        return constant * tensors.safe_sqrt(ratio)
