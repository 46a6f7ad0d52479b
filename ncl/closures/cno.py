"""A convolutional neural operator: a U-Net that never aliases when it changes grids."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ncl.closures.layers import Convolution
from ncl.config.closures import CNOOptions
from ncl.solver.differentiable import to_centres, to_faces
from ncl.solver.equations import NavierStokes
from ncl.solver.filters import resample


def activate(x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """Apply the activation at twice the resolution, and keep the waves that fit `shape`."""
    doubled = resample(x, [2 * n for n in x.shape[2:]])
    return resample(functional.gelu(doubled), shape or x.shape[2:])


class CNO(nn.Module):
    """Each entry of `channels` is a level, on a grid half as fine as the one before."""

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = CNOOptions(**options), flow.grid.dimension
        widths, radius = settings.channels, settings.radius
        pairs = list(pairwise(widths))
        self.lift = Convolution(size, size, widths[0], radius)
        self.blocks = nn.ModuleList(Convolution(size, width, width, radius) for width in widths)
        self.down = nn.ModuleList(Convolution(size, a, b, radius) for a, b in pairs)
        self.up = nn.ModuleList(Convolution(size, a + b, a, radius) for a, b in pairs)
        self.output = Convolution(size, widths[0], size, radius, bias=False)

    def _level(self, x: Tensor, level: int) -> Tensor:
        x, shape = x + activate(self.blocks[level](x)), x.shape[2:]
        if level == len(self.down):
            return x
        coarse = activate(self.down[level](x), [(n + 1) // 2 for n in shape])
        joined = torch.cat([x, resample(self._level(coarse, level + 1), shape)], 1)
        return activate(self.up[level](joined))

    def forward(self, u: Tensor) -> Tensor:
        return to_faces(self.output(self._level(activate(self.lift(to_centres(u))), 0)))
