"""The energy-stable closure of van Gastelen and others."""

from typing import Any

import torch
from torch import Tensor, nn

from ncl.closures.layers import Convolution, ConvolutionStack
from ncl.config.closures import CNNOptions
from ncl.kernels import Layer, convolve
from ncl.solver.equations import NavierStokes


class SkewSymmetric(nn.Module):
    """`B2'(k B1 u) - B1'(k B2 u) - B3'(q^2 B3 u)`, where a CNN makes `k` and `q` of `(u, F(u))`.

    The stencils `B` have zero mean, so it conserves momentum. It never adds energy.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        self.flow, size = flow, flow.grid.dimension
        self.network = ConvolutionStack(size, 2 * size, 2 * size, CNNOptions(**options))
        self.stencils = Convolution(size, size, 3 * size, 1, bias=False).weight

    def forward(self, u: Tensor) -> Tensor:
        # Forces are of order u^2 / h, so this keeps what the network sees and gives near one.
        spacing, taps = min(self.flow.grid.spacing), tuple(range(1, u.ndim - 1))
        k, q = self.network(torch.cat([u, spacing * self.flow.force(u)], 1)).chunk(2, 1)
        stencils = self.stencils - self.stencils.mean(taps, keepdim=True)
        first, second, third = convolve(u, [Layer(stencils)]).chunk(3, 1)
        fluxes = torch.cat([-k * second, k * first, -q.square() * third], 1)
        return convolve(fluxes, [Layer(stencils.flip(taps).transpose(0, -1))]) / spacing
