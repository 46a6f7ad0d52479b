"""Quantities that describe a velocity field, one value or curve per member of the batch."""

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import operators
from ncl.solver.grid import Grid

# The shell of every mode is worked out in slabs this large, which bounds the memory.
_SLAB_MODES = 2**24


def norm(field: Tensor) -> Tensor:
    return torch.linalg.vector_norm(field, dim=tuple(range(1, field.ndim)))


def energy(u: Tensor) -> Tensor:
    """The mean of `|u|^2 / 2`."""
    return norm(u).square() / (2 * u[0, 0].numel())


def vorticity(u: Tensor, grid: Grid, plane: tuple[int, int] = (0, 1)) -> Tensor:
    """The component normal to `plane`, on the upper edges of the cells."""
    a, b = plane
    return operators.slope_up(u[:, b], a, grid) - operators.slope_up(u[:, a], b, grid)


def enstrophy(u: Tensor, grid: Grid) -> Tensor:
    """The mean of `|curl u|^2 / 2`."""
    planes = [(a, b) for b in grid.axes for a in range(b)]
    squares = (vorticity(u, grid, plane).square().flatten(1).mean(1) for plane in planes)
    return operators.total(squares) / 2


def relative_divergence(u: Tensor, grid: Grid) -> Tensor:
    """`h |div u| / |u|`: round-off for a divergence-free field, of order one for noise."""
    divergence = norm(operators.divergence(u.unbind(1), grid))
    return min(grid.spacing) * divergence / norm(u).clamp_min(torch.finfo(u.dtype).tiny)


def highest_full_shell(grid: Grid) -> int:
    """The last wavenumber that the grid holds in every direction."""
    return int(max(grid.lengths) / max(grid.spacing) / 2 + 1e-9)


def _squared_wavenumbers(grid: Grid, axis: int) -> np.ndarray:
    n, last = grid.shape[axis], axis == grid.dimension - 1
    waves = (np.fft.rfftfreq if last else np.fft.fftfreq)(n, 1 / n)
    scaled = waves * max(grid.lengths) / grid.lengths[axis]
    return (scaled**2).reshape(-1, *[1] * (grid.dimension - 1 - axis))


def _mode_weights(grid: Grid) -> np.ndarray:
    """Energy per squared coefficient; most stored modes stand for their conjugates too."""
    waves = np.arange(grid.shape[-1] // 2 + 1)
    return np.where((waves == 0) | (2 * waves == grid.shape[-1]), 0.5, 1.0) / grid.cells**2


def spectrum(u: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Wavenumbers, and the energy `(batch, shell)` in each; it sums to the mean kinetic energy.

    A wavenumber counts waves along the longest side of the box.
    """
    grid.check_velocity(u)
    shells = int(sum(_squared_wavenumbers(grid, axis).max() for axis in grid.axes) ** 0.5) + 2
    first, *others = (constant(_squared_wavenumbers, grid, axis, like=u) for axis in grid.axes)
    across, weights = operators.total(others), constant(_mode_weights, grid, like=u)
    rows = max(1, _SLAB_MODES // across.numel())
    totals = u.new_zeros(len(u), shells, dtype=torch.float64)
    for component in u.unbind(1):
        modes = torch.fft.rfftn(component, dim=tuple(range(1, component.ndim)))
        for slab, along in zip(modes.split(rows, 1), first.split(rows), strict=True):
            shell = ((along + across).sqrt() + 0.5).long().flatten()
            power = (slab.real.square() + slab.imag.square()) * weights
            totals = totals.index_add(1, shell, power.flatten(1).double())
        del modes, slab
    return torch.arange(shells, dtype=u.dtype, device=u.device), totals.to(u.dtype)
