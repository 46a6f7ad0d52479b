"""A Fourier neural operator."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ncl.closures.layers import Convolution
from ncl.config.closures import FNOOptions
from ncl.solver.differentiable import to_centres, to_faces
from ncl.solver.equations import NavierStokes


class SpectralConvolution(nn.Module):
    """Mixes the channels of each wave below `modes` on every axis, and drops the others.

    Weights are `(in, out, *waves, real and imaginary)`. Waves run from `1 - modes` upward, but
    from zero on the last axis. A grid uses those that it holds.
    """

    def __init__(self, dimension: int, inputs: int, outputs: int, modes: int) -> None:
        super().__init__()
        waves = [*[2 * modes - 1] * (dimension - 1), modes]
        self.weight = nn.Parameter(torch.randn(inputs, outputs, *waves, 2) / inputs)
        self.modes = modes

    def forward(self, x: Tensor) -> Tensor:
        shape, dims = x.shape[2:], tuple(range(2, x.ndim))
        *reaches, last = (min(self.modes - 1, (n - 1) // 2) for n in shape)
        weight = torch.view_as_complex(self.weight)[..., : last + 1]
        waves = torch.fft.rfftn(x, dim=dims)[..., : last + 1].roll(reaches, dims[:-1])
        for dim, reach in zip(dims, reaches, strict=False):
            waves = waves.narrow(dim, 0, 2 * reach + 1)
            weight = weight.narrow(dim, self.modes - 1 - reach, 2 * reach + 1)
        mixed = torch.einsum("bi...,io...->bo...", waves, weight)
        padding = [p for dim in reversed(dims) for p in (0, x.shape[dim] - mixed.shape[dim])]
        mixed = functional.pad(mixed, padding).roll([-reach for reach in reaches], dims[:-1])
        # A real inverse would need weights with a symmetry, and devices differ without it.
        return torch.fft.ifftn(mixed, dim=dims).real


class FNO(nn.Module):
    """Spectral convolutions beside pointwise ones, then a pointwise network."""

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = FNOOptions(**options), flow.grid.dimension
        pairs, width = list(pairwise([size, *settings.channels])), settings.channels[-1]
        self.spectral = nn.ModuleList(SpectralConvolution(size, *p, settings.modes) for p in pairs)
        self.pointwise = nn.ModuleList(Convolution(size, *pair, 0) for pair in pairs)
        self.output = nn.Sequential(
            Convolution(size, width, 2 * width, 0, "gelu"),
            Convolution(size, 2 * width, size, 0, bias=False),
        )

    def forward(self, u: Tensor) -> Tensor:
        x = to_centres(u)
        for spectral, pointwise in zip(self.spectral, self.pointwise, strict=True):
            x = functional.gelu(spectral(x) + pointwise(x))
        return to_faces(self.output(x))
