"""Clark's gradient model."""

from torch import Tensor

from ncl.closures.classical import ConstantClosure
from ncl.closures.tensors import centred_gradient, force_of_centred, gradient_products


class Clark(ConstantClosure):
    """The subgrid stress is `constant * sum(h_k^2 du_a/dx_k du_b/dx_k)`; a box filter has 1/12."""

    def forward(self, u: Tensor) -> Tensor:
        products = gradient_products(centred_gradient(u, self.grid), self.grid)
        return -self.constant * force_of_centred(lambda a, b: products[a][b], self.grid)
