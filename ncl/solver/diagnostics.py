"""Quantities that describe a velocity field, one value or curve per member of the batch."""

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import bodies, operators, rows, volumes
from ncl.solver.grid import Grid, scalars_of, velocity_of

# The shell of every mode is worked out in slabs this large, which bounds the memory.
_SLAB_MODES = 2**24


def norm(field: Tensor, grid: Grid | None = None) -> Tensor:
    """Given a grid with walls, it weighs a velocity or a force by volume."""
    return torch.linalg.vector_norm(volumes.weighted(field, grid), dim=tuple(range(1, field.ndim)))


def energy(u: Tensor, grid: Grid | None = None) -> Tensor:
    """The mean of `|u|^2 / 2`. Without a grid, the box is taken to be periodic."""
    return norm(velocity_of(u), grid).square() / (2 * u[0, 0].numel())


def inner(u: Tensor, v: Tensor, grid: Grid) -> Tensor:
    """The mean of `u . v`, one component at a time, which bounds the memory."""
    velocities = (volumes.weighted(velocity_of(field), grid) for field in (u, v))
    pairs = zip(*(velocity.unbind(1) for velocity in velocities), strict=True)
    return operators.total((a * b).flatten(1).mean(1) for a, b in pairs)


def by_field(u: Tensor, grid: Grid, centred: bool = False) -> list[Tensor]:
    """Splits a state or a force into the velocity and each scalar, weighted by volume.

    With `centred`, each scalar is taken from its mean, so that its size is that of its variation.
    """
    if centred and (count := scalars_of(u).shape[1]):
        means = volumes.mean(scalars_of(u).flatten(0, 1), grid).view(
            -1, count, *[1] * grid.dimension
        )
        u = torch.cat([velocity_of(u), scalars_of(u) - means], 1)
    u = volumes.weighted(u, grid)
    return [velocity_of(u), *(u[:, k : k + 1] for k in range(grid.dimension, u.shape[1]))]


def bulk_velocity(u: Tensor, grid: Grid) -> Tensor:
    """The mean along x."""
    return volumes.mean(u[:, 0], grid)


def _wall_gains(grid: Grid) -> np.ndarray:
    return np.abs(rows.wall_slopes(grid)[[0, -1]]) / 2


def wall_shear(u: Tensor, grid: Grid) -> Tensor:
    """The mean slope of the velocity along x, away from both walls."""
    beside = u[:, 0, :, :: grid.shape[1] - 1].mean([1 + a for a in grid.axes if a != 1])
    return (beside * constant(_wall_gains, grid, like=u)).sum(1)


def vorticity(u: Tensor, grid: Grid, plane: tuple[int, int] = (0, 1)) -> Tensor:
    """The component normal to `plane`, on the upper edges of the cells."""
    a, b = plane
    return operators.slope_up(u[:, b], a, grid) - operators.slope_up(u[:, a], b, grid)


def enstrophy(u: Tensor, grid: Grid) -> Tensor:
    """The mean of `|curl u|^2 / 2`. Times twice the viscosity, it is the dissipation."""

    def mean_square(plane: tuple[int, int]) -> Tensor:
        squares = vorticity(u, grid, plane).square()
        if not grid.walls:
            return squares.flatten(1).mean(1)
        if 1 in plane:
            on_walls = rows.times(u[:, sum(plane) - 1].square(), rows.wall_drag, grid)
            squares = operators.mean_down(rows.times(squares, rows.gaps, grid), 1)
            squares = rows.times(squares, rows.over_heights, grid) + on_walls
        return volumes.mean(squares, grid)

    found = operators.total(mean_square((a, b)) for b in grid.axes for a in range(b))
    if grid.body:
        drags = [bodies.times(u[:, a], bodies.ghost_rates, grid, a) for a in grid.axes]
        found = found + inner(u, torch.stack(drags, 1), grid)
    return found / 2


def _narrowest_sides(grid: Grid) -> np.ndarray:
    """Of the cells in each row, and weighted for a norm over the volume."""
    heights = rows.heights(grid)
    return np.minimum(heights, min(grid.spacing[::2])) * np.sqrt(heights / grid.spacing[1])


def relative_divergence(u: Tensor, grid: Grid) -> Tensor:
    """`h |div u| / |u|`: round-off for a divergence-free field, of order one for noise."""
    divergence = operators.divergence(u.unbind(1), grid)
    if grid.walls:
        size = norm(rows.times(divergence, _narrowest_sides, grid))
    else:
        size = min(grid.spacing) * norm(divergence)
    return size / norm(velocity_of(u), grid).clamp_min(torch.finfo(u.dtype).tiny)


def _longest_period(grid: Grid) -> float:
    return max(grid.lengths[a] for a in grid.axes if grid.is_periodic(a))


def highest_full_shell(grid: Grid) -> int:
    """The last wavenumber that the grid holds in every periodic direction."""
    widest = max(grid.spacing[a] for a in grid.axes if grid.is_periodic(a))
    return int(_longest_period(grid) / widest / 2 + 1e-9)


def _squared_wavenumbers(grid: Grid, axis: int) -> np.ndarray:
    n, last = grid.shape[axis], axis == grid.dimension - 1
    waves = (np.fft.rfftfreq if last else np.fft.fftfreq)(n, 1 / n)
    # By Parseval's theorem, to lump the waves between walls is to sum over the rows.
    scaled = waves * _longest_period(grid) / grid.lengths[axis] * grid.is_periodic(axis)
    return (scaled**2).reshape(-1, *[1] * (grid.dimension - 1 - axis))


def _mode_weights(grid: Grid) -> np.ndarray:
    """Energy per squared coefficient; most stored modes stand for their conjugates too."""
    waves = np.arange(grid.shape[-1] // 2 + 1)
    return np.where((waves == 0) | (2 * waves == grid.shape[-1]), 0.5, 1.0) / grid.cells**2


def spectrum(u: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Returns the wavenumbers `(shell,)`, and the energy `(batch, shell)` in each of their shells.

    A wavenumber counts the waves along the longest periodic side. The energies are in length² /
    time², and sum to the mean of half the squared speed. Between walls, the shells are rings in the
    planes parallel to them, and rows are weighted by their height. Any scalars are left out.
    """
    grid.check_state(u)
    return _spectrum(volumes.weighted(velocity_of(u), grid), grid)


def scalar_spectra(u: Tensor, grid: Grid) -> Tensor:
    """Returns half of each scalar's mean square in those shells, as `(batch, scalar, shell)`."""
    fields = scalars_of(volumes.weighted(u, grid))
    return _spectrum(fields.flatten(0, 1)[:, None], grid)[1].unflatten(0, fields.shape[:2])


def _spectrum(u: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    shells = int(sum(_squared_wavenumbers(grid, axis).max() for axis in grid.axes) ** 0.5) + 2
    first, *others = (constant(_squared_wavenumbers, grid, axis, like=u) for axis in grid.axes)
    across, weights = operators.total(others), constant(_mode_weights, grid, like=u)
    depth = max(1, _SLAB_MODES // across.numel())
    totals = u.new_zeros(len(u), shells, dtype=torch.float64)
    for component in u.unbind(1):
        modes = torch.fft.rfftn(component, dim=tuple(range(1, component.ndim)))
        for slab, along in zip(modes.split(depth, 1), first.split(depth), strict=True):
            shell = ((along + across).sqrt() + 0.5).long().flatten()
            power = (slab.real.square() + slab.imag.square()) * weights
            totals = totals.index_add(1, shell, power.flatten(1).double())
        del modes, slab
    return torch.arange(shells, dtype=u.dtype, device=u.device), totals.to(u.dtype)
