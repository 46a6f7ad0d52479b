"""The discrete Poisson equation on a periodic box, by FFT."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver.grid import Grid


def eigenvalues(shape: Sequence[int], spacing: Sequence[float]) -> np.ndarray:
    """Those of minus the Laplacian, laid out like the result of `rfftn`."""
    frequencies = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    per_axis = [(2 * np.sin(np.pi * f) / h) ** 2 for f, h in zip(frequencies, spacing, strict=True)]
    return np.asarray(sum(np.ix_(*per_axis)))


def decay_rates(grid: Grid) -> np.ndarray:
    """Per cell along the first axis, of each harmonic mode across it, once for either part."""
    across = eigenvalues(grid.shape[1:], grid.spacing[1:]).ravel().repeat(2)
    return 2 * np.arcsinh(grid.spacing[0] * np.sqrt(across) / 2)


def _inverse_symbol(grid: Grid) -> np.ndarray:
    values = eigenvalues(grid.shape, grid.spacing)
    values.flat[0] = np.inf
    # The transforms' normalisation is folded in, which saves a pass over the field.
    return (-1 / grid.cells / values)[..., None]


def solve_poisson(source: Tensor, grid: Grid) -> Tensor:
    """The zero-mean field whose Laplacian is `source`, over the trailing axes."""
    axes = tuple(range(-grid.dimension, 0))
    modes = torch.view_as_real(torch.fft.rfftn(source, dim=axes))
    modes = torch.view_as_complex(modes * constant(_inverse_symbol, grid, like=source))
    return torch.fft.irfftn(modes, s=grid.shape, dim=axes, norm="forward")
