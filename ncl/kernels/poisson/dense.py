"""The Poisson solve for small planes on a GPU, as one or two kernels where FFTs would take six.

Hartley's matrix is its own inverse, and diagonalises the periodic second difference.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.constants import constant
from ncl.kernels.layers.fallback import attempt

# Past this side, a plane's columns are shared out in strips, which takes a second launch.
_LONGEST_WHOLE_SIDE, _STRIP = 32, 16


def _hartley(size: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    return np.asarray((np.cos(angles) + np.sin(angles)) / np.sqrt(size))


def _launch(source: Tensor, factors: Tensor) -> Tensor:
    from ncl.kernels.layers.convolution_launch import tile_side
    from ncl.kernels.poisson.dense_kernels import solve

    source, sizes = source.contiguous(), source.shape[2:]
    matrices, sides = [constant(_hartley, n, like=source) for n in sizes], [*map(tile_side, sizes)]
    is_whole = max(sizes) <= _LONGEST_WHOLE_SIDE
    strip = sides[1] if is_whole else _STRIP
    # Three products of tensor cores are as exact as one in float32. AMD's have no such format.
    precision = "ieee" if torch.version.hip else "tf32x3"
    with torch.cuda.device_of(source):
        for divides in (True,) if is_whole else (True, False):
            out = torch.empty_like(source)
            solve[len(source), math.ceil(sizes[1] / strip)](
                *(source, *matrices, factors, out, *sizes, *sides, strip),
                *(divides, is_whole, precision),
                num_warps=max(4, sides[0] // 16),
            )
            source = out
    return out


def _beats_ffts(batch: int, side: int) -> bool:
    """Each block reads its whole plane, so large planes pay only while all blocks run at once."""
    return side <= 64 or (side <= 128 and batch <= 16)


def solve(source: Tensor, factors: Callable[[Any], np.ndarray], grid: Hashable) -> Tensor | None:
    """Multiplies each wave by `factors(grid)`. None if the kernel is not for this field."""
    is_small = source.ndim == 4 and _beats_ffts(len(source), max(source.shape[2:]))
    if not is_small or path_name(source, [torch.float32]) != "triton":
        return None
    return attempt("small Poisson solves", _launch, source, constant(factors, grid, like=source))
