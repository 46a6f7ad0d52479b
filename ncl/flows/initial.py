"""Random divergence-free initial fields."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver.grid import Grid

# At this multiple of the peak wavenumber a mode's energy has fallen by 1e-21.
_REACH = 3


def random_field(
    grid: Grid,
    *,
    peak_wavenumber: float = 10,
    energy: float = 1.6,
    seed: int | Sequence[int] = 0,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    """One field with random phases and mode energies `k^4 exp(-2 pi (k / peak)^2)`.

    A seed gives the same flow on every device, and on every grid that resolves it.
    """
    waves, modes = _random_modes(grid, peak_wavenumber, np.random.default_rng(seed))
    unscaled = np.sum(np.abs(modes) ** 2) / 2
    if not unscaled > 0:
        raise InputError(f"the grid {grid.shape} holds no wave near wavenumber {peak_wavenumber}")
    stored = waves[-1] >= 0
    places = np.ix_(
        *(w % n for w, n in zip(waves[:-1], grid.shape, strict=False)), waves[-1][stored]
    )
    index = tuple(torch.tensor(place, device=device) for place in places)
    u = torch.empty(1, grid.dimension, *grid.shape, dtype=dtype, device=device)
    for axis, coefficients in enumerate(modes[..., stored] * math.sqrt(energy / unscaled)):
        full = u.new_zeros(*grid.shape[:-1], grid.shape[-1] // 2 + 1, dtype=dtype.to_complex())
        full[index] = torch.tensor(coefficients).to(full)
        u[0, axis] = torch.fft.irfftn(full, s=grid.shape, norm="forward")
    return u


def _random_modes(
    grid: Grid, peak: float, generator: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """The wave counts per axis of a block of low modes, and each component's coefficients."""
    aspect = [side / max(grid.lengths) for side in grid.lengths]
    reach = [min(math.ceil(_REACH * peak * aspect[a]), (grid.shape[a] - 1) // 2) for a in grid.axes]
    waves = [np.fft.ifftshift(np.arange(-count, count + 1)) for count in reach]
    mesh = np.meshgrid(*waves, indexing="ij")
    noise = generator.standard_normal((grid.dimension, *mesh[0].shape))
    modes = np.fft.fftn(noise, axes=range(1, noise.ndim))

    half_cell = np.array([np.pi * mesh[a] / grid.shape[a] for a in grid.axes])
    discrete = np.array([np.sin(half_cell[a]) / grid.spacing[a] for a in grid.axes])
    tiny = np.finfo(float).tiny
    direction = discrete / (np.linalg.norm(discrete, axis=0) + tiny)
    modes -= direction * np.sum(direction * modes, axis=0)

    squared = sum((mesh[a] / aspect[a]) ** 2 for a in grid.axes)
    modes *= squared * np.exp(-np.pi * squared / peak**2) / (np.linalg.norm(modes, axis=0) + tiny)
    to_faces = np.exp(1j * (half_cell.sum(axis=0) + half_cell))
    return waves, modes * to_faces
