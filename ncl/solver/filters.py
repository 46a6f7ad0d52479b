"""Filters from a fine staggered grid to a coarse one whose cells it tiles."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver.operators import shift


def _ratios(u: Tensor, shape: Sequence[int]) -> list[int]:
    fine = tuple(u.shape[2:])
    if u.ndim < 4 or u.shape[1] != len(fine):
        raise InputError(f"a velocity has shape (batch, component, *grid), not {tuple(u.shape)}")
    if len(shape) != len(fine) or any(m < 1 or n % m for n, m in zip(fine, shape, strict=True)):
        raise InputError(f"the coarse grid {tuple(shape)} does not divide the fine grid {fine}")
    return [n // m for n, m in zip(fine, shape, strict=True)]


def _mean_across(field: Tensor, normal: int, ratios: Sequence[int]) -> Tensor:
    for axis, ratio in enumerate(ratios):
        if axis != normal:
            field = field.unflatten(axis + 1, (-1, ratio)).mean(axis + 2)
    return field


def face_average(u: Tensor, shape: Sequence[int]) -> Tensor:
    """The mean of the fine faces that tile each coarse face. It stays divergence-free."""
    ratios = _ratios(u, shape)

    def component(axis: int) -> Tensor:
        faces = u[:, axis].unflatten(axis + 1, (-1, ratios[axis])).select(axis + 2, -1)
        return _mean_across(faces, axis, ratios)

    return torch.stack([component(axis) for axis in range(len(shape))], 1)


def volume_average(u: Tensor, shape: Sequence[int]) -> Tensor:
    """The mean over a coarse cell's volume, centred on each coarse face."""
    ratios = _ratios(u, shape)

    def component(axis: int) -> Tensor:
        ratio = ratios[axis]
        aligned = shift(_mean_across(u[:, axis], axis, ratios), axis, (ratio - 1) // 2)
        blocks = aligned.unflatten(axis + 1, (-1, ratio))
        if ratio % 2:
            return blocks.mean(axis + 2)
        # An even ratio has a fine face on both ends of the volume.
        return (blocks.sum(axis + 2) + shift(blocks.select(axis + 2, 0), axis, 1)) / (ratio + 1)

    return torch.stack([component(axis) for axis in range(len(shape))], 1)


def _resampling(old: int, new: int, offset: float, gaussian: bool) -> np.ndarray:
    """The matrix that filters one axis and samples it at `offset` cells into each new cell."""
    waves = np.arange(1, ((old if gaussian else min(old, new)) + 1) // 2)
    gain = np.exp(-((2 * np.pi * waves / new) ** 2) / 24) if gaussian else 1.0
    source = 2 * np.pi * np.outer(waves, (np.arange(old) + offset) / old)
    target = 2 * np.pi * np.outer((np.arange(new) + offset) / new, waves)
    kernel = (gain * np.cos(target)) @ np.cos(source) + (gain * np.sin(target)) @ np.sin(source)
    return (1 + 2 * kernel) / old


def resample(
    field: Tensor, shape: Sequence[int], normal: int | None = None, gaussian: bool = False
) -> Tensor:
    """Move the trailing axes to another grid, keeping the waves that both grids hold.

    Values lie at cell centres, or on the upper faces along the axis `normal`.
    """
    for axis in reversed(range(len(shape))):
        dim, offset = axis - len(shape), 1 if axis == normal else 0.5
        matrix = constant(_resampling, field.shape[dim], shape[axis], offset, gaussian, like=field)
        field = (field.movedim(dim, -1) @ matrix.T).movedim(-1, dim)
    return field


def _fourier_filter(u: Tensor, shape: Sequence[int], gaussian: bool) -> Tensor:
    _ratios(u, shape)
    return torch.stack([resample(u[:, a], shape, a, gaussian) for a in range(len(shape))], 1)


FILTERS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "face": face_average,
    "volume": volume_average,
    "gaussian": partial(_fourier_filter, gaussian=True),
    "spectral": partial(_fourier_filter, gaussian=False),
}
