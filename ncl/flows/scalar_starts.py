"""The fields from which scalars start."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.config.scalars import ScalarStart
from ncl.flows.channel import smooth_noise
from ncl.solver import bodies, volumes
from ncl.solver.grid import Grid

# Joined with a trajectory's seed, this keeps a scalar's noise apart from the velocity's.
_OWN_STREAM = 1_000


def _noise(grid: Grid, seed: Sequence[int], like: Tensor) -> Tensor:
    """Gives a smooth field with no mean, and an rms of 1."""
    noise = smooth_noise(grid, None, np.random.default_rng(seed), like)[None]
    return noise / volumes.mean(noise.square(), grid).sqrt().clamp_min(torch.finfo(like.dtype).tiny)


def with_scalars(
    u: Tensor, grid: Grid, starts: Sequence[ScalarStart], seed: Sequence[int]
) -> Tensor:
    """Appends the scalars to one velocity, unless `u` already has them."""
    if not starts or u.shape[1] > grid.dimension:
        return u
    height = (grid.points()[1] / grid.lengths[1]).to(u)
    fields = [
        start.lower
        + (start.upper - start.lower) * height
        + start.noise * _noise(grid, [*seed, _OWN_STREAM + index], u)
        for index, start in enumerate(starts)
    ]
    if grid.body:
        # A body that holds no value never changes or reads what its dry cells hold.
        is_wet = bodies.field_of(bodies.wet_cells, grid, like=u) > 0
        fields = [field.where(is_wet, s.solid) for field, s in zip(fields, starts, strict=True)]
    return torch.cat([u, torch.stack(fields, 1)], 1)
