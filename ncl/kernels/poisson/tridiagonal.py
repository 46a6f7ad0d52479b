"""The Poisson solve for GPUs: transform every axis but the first, and eliminate along it.

Each transformed column obeys `a (2 p[i] - p[i-1] - p[i+1]) + s p[i] = f[i]`, periodic in `i`.
Eliminating the inside of every chunk of rows leaves a system of the same form for the chunks'
first rows, and so on down to one row. That moves the field three times, where two strided
transforms and a multiplication move it at least six times.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.kernels.poisson.transforms import RealTransform
from ncl.kernels.poisson.tridiagonal_kernels import eliminate, substitute

# A chunk lives in registers.
LARGEST_CHUNK = 16
BLOCK = 128


def chunk_sizes(rows: int) -> list[int]:
    """Factors of `rows`, one per level; empty if one of them would not fit a chunk."""
    sizes = []
    while rows > 1:
        size = max(n for n in range(1, LARGEST_CHUNK + 1) if rows % n == 0)
        if size == 1:
            return []
        sizes.append(size)
        rows //= size
    return sizes


def _coefficients(decay: np.ndarray, scale: float, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """`a` and `s` for every `stride`-th row, per real column, with the transforms' scale."""
    with np.errstate(over="ignore", invalid="ignore"):
        coupling = np.where(decay > 0, np.sinh(decay) / np.sinh(stride * decay), 1 / stride)
    return scale * coupling, 2 * scale * np.sinh(decay) * np.tanh(stride * decay / 2)


def _table(
    decay_rates: Callable[[Any], np.ndarray], grid: Hashable, scale: float, stride: int, rows: int
) -> np.ndarray:
    decay = decay_rates(grid)
    whole = _coefficients(decay, scale, rows)[1]
    # The constant mode has no equation left at the top; its first row is held at zero.
    closing = 1 / np.where(whole == 0, np.inf, whole)
    return np.stack([*_coefficients(decay, scale, stride), closing])


class _Level(NamedTuple):
    """One system. Its right-hand side is `values + spill`; its solution replaces `values`."""

    values: Tensor
    spill: Tensor
    coefficients: Tensor
    rows: int
    chunk: int


class TridiagonalPoisson:
    """`spacing`, and each transformed column's `decay_rates(grid)`, are along the first axis."""

    def __init__(
        self,
        source: Tensor,
        spacing: float,
        decay_rates: Callable[[Any], np.ndarray],
        grid: Hashable,
    ) -> None:
        self._batch, _, rows, *others = source.shape
        self._transform = RealTransform(source, len(others))
        scale = -math.prod(others) / spacing**2
        values = spill = torch.view_as_real(self._transform.modes).view(self._batch * rows, -1)
        self._columns = values.shape[1]
        self._levels = []
        total = rows
        for chunk in chunk_sizes(total):
            table = constant(_table, decay_rates, grid, scale, total // rows, total, like=source)
            self._levels.append(_Level(values, spill, table, rows, chunk))
            rows //= chunk
            values, spill = source.new_empty(2, self._batch * rows, self._columns)

    def __call__(self, source: Tensor, pressure: Tensor) -> None:
        levels = self._levels
        pairs = list(zip(levels, [*levels[1:], levels[-1]], strict=True))
        with torch.cuda.device_of(source):
            self._transform.forward(source)
            for kernel, ordered in ((eliminate, pairs[:-1]), (substitute, pairs[::-1])):
                for level, coarse in ordered:
                    chunks = level.rows // level.chunk
                    blocks = self._batch * chunks * math.ceil(self._columns / BLOCK)
                    kernel[(blocks,)](
                        *(level.values, level.spill, level.coefficients),
                        *(coarse.values, coarse.spill),
                        *(self._columns, chunks, level.chunk, level is not levels[0], BLOCK),
                        num_warps=BLOCK // 32,
                    )
            self._transform.inverse(pressure)
