"""ncl's own closure: a learned momentum flux with the structure of the exact one."""

from typing import Any

import torch
from torch import Tensor, nn

from ncl import kernels
from ncl.closures.layers import Convolution
from ncl.config.closures import StressOptions
from ncl.solver import differentiable
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid

# These bring differences up to the size of the velocity, and the flux down to that of the truth.
_DIFFERENCE_GAIN, _FLUX_GAIN = 3.0, 0.03


class GatedBlock(nn.Module):
    """Adds `p * q / rms(q) / 2`. With no bias, doubling the input doubles the output."""

    def __init__(self, dimension: int, channels: int) -> None:
        super().__init__()
        self.convolution = Convolution(dimension, channels, 2 * channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return kernels.add_gated(x, self.convolution(x))


class Stress(nn.Module):
    """The flux is the local velocity and its differences, times coefficients from a network.

    The network sees only differences of the staggered field. So, like the exact flux, this one
    is quadratic in the velocity and linear in a mean flow, however strong either becomes.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = StressOptions(**options), flow.grid.dimension
        width, entries = settings.channels, size * size
        self.grid = flow.grid
        self._cells = Grid(flow.grid.shape, [n / _DIFFERENCE_GAIN for n in flow.grid.shape])
        self.lift = Convolution(size, entries, width, 1, bias=False)
        self.blocks = nn.Sequential(*(GatedBlock(size, width) for _ in range(settings.blocks)))
        self.output = Convolution(size, width, entries * (size + entries), 0, bias=False)
        # Starting close to no closure keeps the first rollouts stable.
        self.output.weight.data *= 0.1

    def forward(self, u: Tensor) -> Tensor:
        differences = differentiable.velocity_gradient(u, self._cells)
        factors = torch.cat([u, differences], 1)
        coefficients = self.output(self.blocks(self.lift(differences)))
        flux = (coefficients.unflatten(1, (-1, factors.shape[1])) * factors[:, None]).sum(2)
        return differentiable.inflow(_FLUX_GAIN * flux, self.grid)
