"""The Poisson solve for small planes on a GPU, as one to three kernels where FFTs would take six.

Hartley's matrix is its own inverse, and diagonalises the periodic second difference.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.compiler.triton_dense import tile_side
from ncl.kernels.constants import constant
from ncl.kernels.layers.fallback import attempt
from ncl.kernels.poisson import bounded

# Past this side, a plane's columns are shared out in strips, which takes a second launch.
_LONGEST_WHOLE_SIDE, _STRIP = 32, 16
# Between walls: the largest plane, and the most waves along x that one block writes.
_LARGEST_PLANE, _MOST_WAVES = (128, 64), 32


def _hartley(size: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    return np.asarray((np.cos(angles) + np.sin(angles)) / np.sqrt(size))


def _precision() -> str:
    """Three products of tensor cores are as exact as one in float32. AMD's have no such format."""
    return "ieee" if torch.version.hip else "tf32x3"


def _launch(source: Tensor, factors: Tensor) -> Tensor:
    from ncl.kernels.poisson.dense_kernels import solve

    source, sizes = source.contiguous(), source.shape[2:]
    matrices, sides = [constant(_hartley, n, like=source) for n in sizes], [*map(tile_side, sizes)]
    is_whole = max(sizes) <= _LONGEST_WHOLE_SIDE
    strip = sides[1] if is_whole else _STRIP
    with torch.cuda.device_of(source):
        for divides in (True,) if is_whole else (True, False):
            out = torch.empty_like(source)
            solve[len(source), math.ceil(sizes[1] / strip)](
                *(source, *matrices, factors, out, *sizes, *sides, strip),
                *(divides, is_whole, _precision()),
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


def _unscaled_hartley(size: int) -> np.ndarray:
    return _hartley(size) * np.sqrt(size)


def _transform_planes(source: Tensor, out: Tensor) -> Tensor:
    """Both are views `(batch, y, x, z)`, and the transform has no normalisation."""
    from ncl.kernels.poisson.dense_kernels import transform_planes

    batch, rows, *sizes = source.shape
    matrices = [constant(_unscaled_hartley, n, like=source) for n in sizes]
    waves = min(_MOST_WAVES, tile_side(sizes[0]))
    transform_planes[(batch * rows * math.ceil(sizes[0] / waves),)](
        *(source, *matrices, out, rows, *sizes, *source.stride()[1:3], *out.stride()[1:3]),
        *(waves, waves, tile_side(sizes[1]), _precision()),
        num_warps=2,
        num_stages=2,
    )
    return out


def _launch_between_walls(source: Tensor, pivots: Tensor, couplings: Tensor, out: Tensor) -> Tensor:
    planes = source.contiguous()[:, 0].transpose(1, 2)
    with torch.cuda.device_of(source):
        modes = _transform_planes(planes, planes.new_empty(planes.shape))
        bounded.sweep(modes, pivots, couplings, parts=1)
        _transform_planes(modes, out[:, 0].transpose(1, 2))
    return out


def has_small_planes(source: Tensor) -> bool:
    if source.ndim != 5 or path_name(source, [torch.float32]) != "triton":
        return False
    return all(n <= most for n, most in zip(source.shape[2::2], _LARGEST_PLANE, strict=True))


def solve_between_walls(
    source: Tensor, pivots: Tensor, couplings: Tensor, out: Tensor | None = None
) -> Tensor | None:
    """Transforms each plane where it lies, whereas a batch of FFTs needs a transposed copy."""
    out = source.new_empty(source.shape) if out is None else out
    kind = "small Poisson solves between walls"
    return attempt(kind, _launch_between_walls, source, pivots, couplings, out)
