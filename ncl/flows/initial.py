"""Initial fields: random and divergence-free, the Taylor-Green vortex, or rest."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver import checks, differentiable
from ncl.solver.grid import Grid, check_grid
from ncl.solver.operators import total

# At this multiple of the peak wavenumber a mode's energy has fallen by 1e-21.
_REACH = 3


def _check_periodic(grid: Grid, name: str) -> None:
    check_grid(grid)
    grid.check_periodic(name, "channel_start")


def random_field(
    grid: Grid,
    *,
    peak_wavenumber: float = 10,
    energy: float = 1.6,
    seed: int | Sequence[int] = 0,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    """Returns one divergence-free velocity `(1, component, *grid.shape)` in a periodic box.

    Its phases are random, and a mode with `k` waves across the box has an energy in proportion to
    `k^4 exp(-2 pi (k / peak_wavenumber)^2)`. `energy` is the mean of half the squared speed. A seed
    gives the same flow on every device, and on every grid that resolves it. Around a solid it is
    projected, which takes some of that energy.
    """
    _check_periodic(grid, "random_field")
    checks.check_dtype(dtype)
    for name, value in (("peak_wavenumber", peak_wavenumber), ("energy", energy)):
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be finite and not negative, not {value}")
    waves, modes = _random_modes(grid, peak_wavenumber, checks.seeded(seed))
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
    return differentiable.project(u, grid) if grid.body else u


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


def taylor_green(
    grid: Grid,
    seed: int | Sequence[int] = 0,
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    """`(sin x cos y cos z, -cos x sin y cos z, 0)`, with one period per side, for any seed."""
    _check_periodic(grid, "taylor_green")
    u = torch.zeros(1, grid.dimension, *grid.shape, dtype=dtype, device=device)
    for component, sign in enumerate((1, -1)):
        u[0, component] = sign
        for axis, n in enumerate(grid.shape):
            upper = 2 * np.pi * np.arange(1, n + 1) / n
            wave = np.sin(upper) if axis == component else np.cos(upper - np.pi / n)
            u[0, component].movedim(axis, -1).mul_(u.new_tensor(wave))
    return u


def at_rest(
    grid: Grid,
    seed: int | Sequence[int] = 0,
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    return torch.zeros(1, grid.dimension, *grid.shape, dtype=dtype, device=device)


def from_spectrum(
    grid: Grid,
    seed: int | Sequence[int] = 0,
    *,
    wavenumbers: Sequence[float],
    energies: Sequence[float],
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    """One field with random phases, whose full shells have the tabulated `E(k)`.

    Wavenumbers are in radians per length. `E` is a power law between them, `k^4` below the first
    and zero above the last. A seed gives the same large scales on every grid and device.
    """
    _check_periodic(grid, "from_spectrum")
    unit = 2 * np.pi / max(grid.lengths)
    whole = min(
        (n - 1) // 2 * 2 * np.pi / side for n, side in zip(grid.shape, grid.lengths, strict=True)
    )
    shells = np.arange(1, int(whole / unit + 1e-9) + 1)
    wanted = unit * _interpolate(wavenumbers, energies, unit * shells)
    if not wanted.any():
        raise InputError(
            f"the grid {grid.shape} holds wavenumbers from {unit:.3g} to {whole:.3g}, where the "
            "spectrum has no energy. Give it in the units of the box."
        )
    counts = [*(np.fft.ifftshift(np.arange(n) - n // 2) for n in grid.shape[:-1])]
    counts.append(np.arange(grid.shape[-1] // 2 + 1))
    modes = _nested_noise(counts, seed, dtype, device)
    waves = [torch.tensor(w, dtype=torch.float64, device=device) for w in np.ix_(*counts)]
    half_cell = [np.pi * w / n for w, n in zip(waves, grid.shape, strict=True)]
    discrete = [(half_cell[a].sin() / grid.spacing[a]).to(dtype) for a in grid.axes]
    tiny = torch.finfo(dtype).tiny
    pressure = total(discrete[a] * modes[a] for a in grid.axes)
    pressure /= total(d.square() for d in discrete).clamp_min(tiny**0.5)
    for axis in grid.axes:
        modes[axis] -= discrete[axis] * pressure
    modes /= torch.view_as_real(modes).square().sum((0, -1)).sqrt().clamp_min(tiny**0.5)
    modes *= _amplitudes(grid, waves, wanted).to(dtype)
    for axis in grid.axes:
        modes[axis] *= torch.exp(1j * (total(half_cell) + half_cell[axis])).to(modes.dtype)
    return torch.fft.irfftn(modes, s=grid.shape, norm="forward")[None]


def _interpolate(
    wavenumbers: Sequence[float], energies: Sequence[float], wanted: np.ndarray
) -> np.ndarray:
    k, energy = np.asarray(wavenumbers, float), np.asarray(energies, float)
    if k.ndim != 1 or k.shape != energy.shape or len(k) < 2:
        raise InputError("a spectrum needs two or more wavenumbers, and one energy for each")
    table = np.array([k, energy])
    if not (np.isfinite(table).all() and (table > 0).all() and (np.diff(k) > 0).all()):
        raise InputError(
            "a spectrum's wavenumbers must increase, and they and its energies must be positive. "
            "Leave out rows of zeros."
        )
    between = np.exp(np.interp(np.log(wanted), *np.log(table)))
    return between * np.minimum(wanted / k[0], 1) ** 4 * (wanted <= k[-1] * (1 + 1e-9))


def _amplitudes(grid: Grid, waves: Sequence[Tensor], energies: np.ndarray) -> Tensor:
    """Of each mode, so that the shells from the first on share out these energies."""
    squares = ((waves[a] * max(grid.lengths) / grid.lengths[a]) ** 2 for a in grid.axes)
    shell = (total(squares).sqrt() + 0.5).long().clamp_max(len(energies) + 1)
    for axis, n in enumerate(grid.shape):
        shell.masked_fill_(2 * waves[axis].abs() == n, 0)
    stored, unpaired = (
        torch.bincount(part.flatten(), minlength=len(energies) + 2)
        for part in (shell, shell[..., 0])
    )
    wanted = waves[0].new_tensor(np.pad(energies, 1))
    return (2 * wanted / (2 * stored - unpaired).clamp_min(1)).sqrt()[shell]


def _nested_noise(
    counts: Sequence[np.ndarray],
    seed: int | Sequence[int],
    dtype: torch.dtype,
    device: torch.device | str,
) -> Tensor:
    """The modes of a real white noise, each of which depends on its waves and the seed alone."""
    first, *middle, last = counts
    place = last
    if middle:
        # Ring by ring, so that a larger grid only draws more numbers after the same ones.
        across = np.abs(middle[0])[:, None]
        ring = np.maximum(across, last)
        place = 2 * (ring * (ring + 1) + across - last) + (middle[0] < 0)[:, None]
    noise = torch.empty(len(counts), *map(len, counts), 2, dtype=dtype, device=device)
    for index, wave in enumerate(first):
        stream = np.random.SeedSequence(seed, spawn_key=(abs(wave), int(wave < 0)))
        size = (place.max() + 1, len(counts), 2)
        drawn = np.random.default_rng(stream).standard_normal(size, np.float32)
        noise[:, index] = torch.from_numpy(drawn[place]).to(device).movedim(-2, 0)
    modes = torch.view_as_complex(noise)
    dims = tuple(range(1, len(counts)))
    modes[..., 0] += modes[..., 0].flip(dims).roll([1] * len(dims), dims).conj()
    return modes
