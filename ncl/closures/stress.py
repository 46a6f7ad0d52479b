"""ncl's own closure: a learned momentum flux with the structure of the exact one."""

from typing import Any

import torch
from torch import Tensor, nn

from ncl import kernels
from ncl.closures.layers import Convolution
from ncl.closures.tensors import safe_divide
from ncl.closures.walls import FEATURES, WallUnits, centre_distances, face_distances, without_wrap
from ncl.config.closures import StressOptions
from ncl.solver import differentiable
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import flux_divergence

# These bring differences up to the size of the velocity, and the flux down to that of the truth.
_DIFFERENCE_GAIN, _FLUX_GAIN = 3.0, 0.03
# The wall units over which a flux toward a wall fades. The thin cells there would amplify it.
_FADING_LENGTH = 10.0


class GatedBlock(nn.Module):
    """Adds `p * q / rms(q) / 2`. With no bias, doubling the input doubles the output."""

    def __init__(self, dimension: int, channels: int) -> None:
        super().__init__()
        self.convolution = Convolution(dimension, channels, 2 * channels, 1, "gated", bias=False)


class Stress(nn.Module):
    """The flux is the local velocity and its differences, times coefficients from a network.

    The network sees only differences of the staggered field. So, like the exact flux, this one
    is quadratic in the velocity and linear in a mean flow, however strong either becomes.
    Between walls it also sees where it is, in wall units.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = StressOptions(**options), flow.grid.dimension
        width, entries = settings.channels, size * size
        self.grid = flow.grid
        self.units = WallUnits(flow) if flow.grid.walls else None
        self.reach, self.bound = 1 + settings.blocks, settings.bound
        shape = flow.grid.shape
        self._cells = Grid(shape, [n / _DIFFERENCE_GAIN for n in shape], flow.grid.walls)
        self.lift = Convolution(size, entries + FEATURES * flow.grid.walls, width, 1, bias=False)
        blocks = [GatedBlock(size, width) for _ in range(settings.blocks)]
        self.blocks = nn.ModuleList(blocks)
        self._convolutions = [self.lift, *(block.convolution for block in blocks)]
        self.output = Convolution(size, width, entries * (size + entries), 0, bias=False)
        # Starting close to no closure keeps the first rollouts stable.
        self.output.weight.data *= 0.1

    def _hidden(self, x: Tensor) -> Tensor:
        return kernels.convolve(x, [convolution.layer() for convolution in self._convolutions])

    def _flux(self, hidden: Tensor, factors: Tensor) -> Tensor:
        weight = self.output.weight.view(-1, factors.shape[1], hidden.shape[1])
        return kernels.bilinear(weight, hidden, factors)

    def _fading(self, units: WallUnits, friction: Tensor) -> Tensor:
        centres, faces = (
            1 - units.nearness(friction, distances, _FADING_LENGTH)
            for distances in (centre_distances, face_distances)
        )
        # Indexed by how many of an entry's two axes are y.
        fading, axes = (torch.ones_like(faces), faces, centres), self.grid.axes
        return torch.stack([fading[(a, b).count(1)] for a in axes for b in axes], 1)

    def _between_walls(
        self, units: WallUnits, u: Tensor, differences: Tensor, friction: Tensor
    ) -> Tensor:
        features = friction[:, None] * units.features(friction)
        hidden = without_wrap(self._hidden, differences, features, self.reach)
        # The flux is in units of its bound. Scaling `u` saves a pass over a larger field.
        unit = self.bound * friction[:, None].square() if self.bound else u.new_ones(())
        scaled = u * safe_divide(torch.full_like(unit, _FLUX_GAIN), unit)
        flux = self._flux(hidden, differentiable.velocity_and_gradient(scaled, self._cells))
        scales = unit * self._fading(units, friction)
        return differentiable.scaled_inflow(flux.tanh() if self.bound else flux, scales, self.grid)

    @flux_divergence
    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        self.grid.check_velocity(u)
        differences = differentiable.velocity_gradient(u, self._cells)
        if self.units:
            friction = self.units.velocity(u, wall_stress)
            return self._between_walls(self.units, u, differences, friction)
        flux = self._flux(self._hidden(differences), torch.cat([u, differences], 1))
        return differentiable.inflow(_FLUX_GAIN * flux, self.grid)
