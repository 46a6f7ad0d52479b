"""The anisotropic minimum-dissipation model of Rozema and others."""

from torch import Tensor

from ncl.closures import tensors
from ncl.closures.classical import ConstantClosure
from ncl.config.closures import AMDOptions


class AMD(ConstantClosure):
    """`nu = constant * max(-B:S, 0) / A:A`, with Clark's tensor `B` and the gradient `A`."""

    largest_constant = 0.6
    options = AMDOptions

    def forward(self, u: Tensor) -> Tensor:
        grid = self.grid
        gradient = tensors.centred_gradient(u, grid)
        # `B` is symmetric, so it sees only the strain in the gradient.
        production = -tensors.contract(tensors.gradient_products(gradient, grid), gradient)
        ratio = tensors.safe_divide(production.relu(), tensors.contract(gradient, gradient))
        return tensors.eddy_force(self.constant * ratio, tensors.strain_rate(u, grid), grid)
