"""Stirring that is random in time, and yet the same whenever it is evaluated at one time.

    snakemake --configfile config/smoke.yaml --config name=stirred \
        'flow={forcing: {kind: examples/random_stirring.py:Stirring}}'
"""

import torch
from torch import Tensor

import ncl

_FREQUENCIES = 32


class Stirring:
    """Each component is a wave across the next axis, whose strength and phase wander.

    The amplitudes of its cosine and its sine are sums of oscillations with random frequencies and
    phases. Each is nearly a Gaussian process, whose correlation falls as
    `exp(-(lag / memory)^2 / 2)`. Every grid draws the same numbers from the seed.
    """

    def __init__(
        self, grid: ncl.Grid, rms: float = 3, waves: int = 2, memory: float = 0.1, seed: int = 0
    ) -> None:
        generator = torch.Generator().manual_seed(seed)
        # By oscillation, cosine or sine, member of the batch, and component.
        shape = (_FREQUENCIES, 2, 1, grid.dimension, *[1] * grid.dimension)
        self.frequencies = torch.randn(shape, generator=generator) / memory
        self.phases = 2 * torch.pi * torch.rand(shape, generator=generator)
        angles = torch.zeros(1, grid.dimension, *grid.shape)
        for component in range(grid.dimension):
            across = (component + 1) % grid.dimension
            position = grid.points(component)[across] / grid.lengths[across]
            angles[0, component] = 2 * torch.pi * waves * position
        self.patterns = rms * (2 / _FREQUENCIES) ** 0.5 * torch.stack([angles.cos(), angles.sin()])

    def __call__(self, u: Tensor, t: Tensor) -> Tensor:
        amplitudes = torch.cos(self.frequencies * t + self.phases).sum(0)
        return (amplitudes * self.patterns).sum(0)
