"""The convolutional closure of Agdestein and Sanderse."""

from typing import Any

import torch
from torch import Tensor, nn

from ncl.closures.layers import ConvolutionStack
from ncl.closures.tensors import safe_divide, safe_sqrt
from ncl.closures.walls import FEATURES, WallUnits, without_wrap
from ncl.config.closures import CNNOptions
from ncl.solver.differentiable import to_centres, to_faces
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import scalars_of

# Of a turbulent channel, roughly, in wall units.
_CENTRE_VELOCITY = 20.0


class CNN(nn.Module):
    """Averages the velocity to cell centres, convolves it, and averages back to the faces.

    Between walls it works in wall units, on each plane's mean flow and the departure from it.
    It then takes each scalar likewise, in units of its rms.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = CNNOptions(**options), flow.grid.dimension
        self.units = WallUnits(flow) if flow.grid.walls else None
        self.reach = sum(settings.radii)
        self.grid, self.scalars = flow.grid, len(flow.scalars)
        fields = size + self.scalars
        inputs = fields + 1 + FEATURES + self.scalars if self.units else fields
        self.network = ConvolutionStack(size, inputs, fields, settings)

    def _units(self, u: Tensor, friction: Tensor) -> Tensor:
        """Gives that of each component, or one for all if there are no scalars."""
        if not self.scalars:
            return friction
        rms = safe_sqrt(scalars_of(u).var(tuple(range(2, u.ndim)), correction=0, keepdim=True))
        return torch.cat([friction.expand(-1, self.grid.dimension, *friction.shape[2:]), rms], 1)

    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        if self.units is None:
            # The averages convert on the way, which saves a small grid two kernels each way.
            centred = to_centres(u, self.grid, self.network.input_dtype(u))
            return to_faces(self.network(centred, widened=False), self.grid, self.network.dtype)
        grid, friction = self.grid, self.units.velocity(u, wall_stress)
        units = self._units(u, friction[:, None])
        v = safe_divide(to_centres(u, grid), units)
        mean = v.mean([2 + a for a in grid.axes if a != 1], keepdim=True)
        levels = scalars_of(mean) - scalars_of(mean).mean(3, keepdim=True)
        features = self.units.features(friction)
        of_rows = torch.cat([mean[:, :1] / _CENTRE_VELOCITY, features, levels], 1)
        scale = friction[:, None] * units / grid.spacing[0]
        return to_faces(scale * without_wrap(self.network, v - mean, of_rows, self.reach), grid)
