"""The Poisson solve for small planes on a GPU, as one kernel where FFTs would take six.

Hartley's matrix is its own inverse, and diagonalises the periodic second difference.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.constants import constant
from ncl.kernels.layers.fallback import attempt

# A plane is one block's, so a larger one is slower than its FFTs.
_LONGEST_SIDE = 64


def _hartley(size: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    return np.asarray((np.cos(angles) + np.sin(angles)) / np.sqrt(size))


def _launch(source: Tensor, factors: Tensor) -> Tensor:
    from ncl.kernels.layers.convolution_launch import tile_side
    from ncl.kernels.poisson.dense_kernels import solve

    source, sizes = source.contiguous(), source.shape[2:]
    out, matrices = torch.empty_like(source), [constant(_hartley, n, like=source) for n in sizes]
    # Three products of tensor cores are as exact as one in float32. AMD's have no such format.
    precision = "ieee" if torch.version.hip else "tf32x3"
    with torch.cuda.device_of(source):
        solve[(len(source),)](
            source, *matrices, factors, out, *sizes, *map(tile_side, sizes), precision
        )
    return out


def solve(source: Tensor, factors: Callable[[Any], np.ndarray], grid: Hashable) -> Tensor | None:
    """Multiplies each wave by `factors(grid)`. None if the kernel is not for this field."""
    is_small = source.ndim == 4 and max(source.shape[2:]) <= _LONGEST_SIDE
    if not is_small or path_name(source, [torch.float32]) != "triton":
        return None
    return attempt("small Poisson solves", _launch, source, constant(factors, grid, like=source))
