"""The anisotropic minimum-dissipation model of Rozema and others."""

from ncl.closures import tensors
from ncl.closures.classical import EddyViscosity
from ncl.config.closures import AMDOptions
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, centred_gradient


class AMD(EddyViscosity):
    """`nu = constant * max(-B:S, 0) / A:A`, with Clark's tensor `B` and the gradient `A`."""

    largest_constant = 0.6
    options = AMDOptions

    @staticmethod
    def viscosity(u: Vector, constant: Field, grid: Grid) -> Field:
        gradient = centred_gradient(u, grid)
        # `B` is symmetric, so it sees only the strain in the gradient.
        production = -1 * tensors.contract(tensors.gradient_products(gradient, grid), gradient)
        ratio = tensors.safe_divide(production.relu(), tensors.contract(gradient, gradient))
        return constant * ratio
