"""The discrete Poisson equation, by transforms and by elimination along one axis."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.constants import constant
from ncl.kernels.poisson import bounded, dense
from ncl.solver import capacitance, rows
from ncl.solver.grid import Grid

# It writes the solution for its first argument into its second, and may change the first.
Solve: TypeAlias = Callable[[Tensor, Tensor], object]


def eigenvalues(shape: Sequence[int], spacing: Sequence[float]) -> np.ndarray:
    """Those of minus the Laplacian, laid out like the result of `rfftn`."""
    frequencies = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    per_axis = [(2 * np.sin(np.pi * f) / h) ** 2 for f, h in zip(frequencies, spacing, strict=True)]
    return np.asarray(sum(np.ix_(*per_axis)))


def decay_rates(grid: Grid) -> np.ndarray:
    """Per cell along the first axis, of each harmonic mode across it, once for either part."""
    across = eigenvalues(grid.shape[1:], grid.spacing[1:]).ravel().repeat(2)
    return 2 * np.arcsinh(grid.spacing[0] * np.sqrt(across) / 2)


def periodic_elimination(source: Tensor, grid: Grid) -> Solve | None:
    """Gives a GPU's solve for fields like `source` in a periodic box, if its kernels serve."""
    if path_name(source) != "triton":
        return None
    from ncl.kernels.poisson.tridiagonal import TridiagonalPoisson, chunk_sizes

    if not chunk_sizes(grid.shape[0]):
        return None
    return TridiagonalPoisson(source, grid.spacing[0], decay_rates, grid)


def _inverse_symbol(grid: Grid) -> np.ndarray:
    values = eigenvalues(grid.shape, grid.spacing)
    values.flat[0] = np.inf
    # The transforms' normalisation is folded in, which saves a pass over the field.
    return (-1 / grid.cells / values)[..., None]


def _folded_waves(size: int) -> np.ndarray:
    """Gives each wave's place in a real transform, which keeps no negative ones."""
    return np.minimum(np.arange(size), size - np.arange(size))


def _inverse_full_symbol(grid: Grid) -> np.ndarray:
    return np.asarray(grid.cells * _inverse_symbol(grid)[..., _folded_waves(grid.shape[-1]), 0])


def _plane_eigenvalues(grid: Grid) -> np.ndarray:
    return eigenvalues(grid.shape[::2], grid.spacing[::2]).ravel()


def _couplings(grid: Grid) -> np.ndarray:
    """Of each row to the one below, then to the one above, and the transforms' scale."""
    above, over_heights = rows.over_gaps(grid), rows.over_heights(grid)
    scale = -grid.shape[1] / grid.cells
    return np.concatenate([np.roll(above, 1) * over_heights, above * over_heights, [scale]])


def _pivots(grid: Grid) -> np.ndarray:
    lower, upper = np.split(_couplings(grid)[:-1], 2)
    return bounded.pivots_of(lower, upper, _plane_eigenvalues(grid))


def sweep_rows(modes: Tensor, grid: Grid) -> Tensor:
    """Solve in place for the modes `(batch, 1, y, *waves)` of each plane, with a kernel."""
    pivots, couplings = (constant(table, grid, like=modes.real) for table in (_pivots, _couplings))
    bounded.sweep(torch.view_as_real(modes), pivots, couplings, parts=2)
    return modes


def _pivots_of_all_waves(grid: Grid) -> np.ndarray:
    """Lays the pivots out for transforms that keep a real number for every wave."""
    pivots = _pivots(grid).reshape(grid.shape[1], grid.shape[0], -1)
    return pivots[..., _folded_waves(grid.shape[2])].reshape(grid.shape[1], -1)


def solve_in_small_planes(source: Tensor, grid: Grid, out: Tensor | None = None) -> Tensor | None:
    """Solves between walls with a GPU's matrix units, or gives None if they do not serve."""
    if not dense.has_small_planes(source):
        return None
    pivots = constant(_pivots_of_all_waves, grid, like=source)
    return dense.solve_between_walls(source, pivots, constant(_couplings, grid, like=source), out)


def _row_modes(grid: Grid) -> np.ndarray:
    """The matrices that go to the eigenvectors along y, and back."""
    vectors, roots = np.linalg.eigh(rows.laplacian(grid))[1], np.sqrt(rows.heights(grid))
    return np.stack([vectors.T * roots, vectors / roots[:, None]])


def _inverse_row_symbol(grid: Grid) -> np.ndarray:
    along_y = np.linalg.eigvalsh(rows.laplacian(grid))
    along_y[0] = 0
    values = along_y[:, None] + _plane_eigenvalues(grid)
    values[0, 0] = np.inf
    return (-grid.shape[1] / grid.cells / values).repeat(2, 1)


def _diagonalise_rows(modes: Tensor, grid: Grid) -> Tensor:
    """What `sweep_rows` does, up to a constant, by two products that autograd can follow."""
    values = torch.view_as_real(modes)
    there, back = constant(_row_modes, grid, like=values)
    columns = values.reshape(*modes.shape[:3], -1)
    solved = back @ (there @ columns * constant(_inverse_row_symbol, grid, like=values))
    return torch.view_as_complex(solved.reshape(values.shape).contiguous())


def _solve_between_walls(source: Tensor, grid: Grid, solve: Callable[..., Tensor]) -> Tensor:
    axes = tuple(range(1 - grid.dimension, 0))
    modes = solve(torch.fft.rfftn(source.transpose(2, 3), dim=axes).contiguous(), grid)
    return torch.fft.irfftn(modes, s=grid.shape[::2], dim=axes, norm="forward").transpose(2, 3)


def solve_poisson(source: Tensor, grid: Grid, compiled: bool = False) -> Tensor:
    """A field `(batch, 1, *shape)` whose Laplacian is `source`, with no flux into a wall or a body.

    `compiled` allows a kernel that autograd does not see.
    """
    pressure = solve_in_the_box(source, grid, compiled)
    if not grid.body:
        return pressure
    source = source.clone(memory_format=torch.contiguous_format)
    return solve_in_the_box(capacitance.close_faces(source, pressure, grid), grid, compiled)


def solve_in_the_box(source: Tensor, grid: Grid, compiled: bool = False) -> Tensor:
    """The same without the grid's body."""
    if grid.walls:
        if compiled and (found := solve_in_small_planes(source, grid)) is not None:
            return found
        return _solve_between_walls(source, grid, sweep_rows if compiled else _diagonalise_rows)
    if compiled and (found := dense.solve(source, _inverse_full_symbol, grid)) is not None:
        return found
    if compiled and (eliminate := periodic_elimination(source, grid)):
        pressure = torch.empty_like(source)
        eliminate(source, pressure)
        return pressure
    axes = tuple(range(-grid.dimension, 0))
    modes = torch.view_as_real(torch.fft.rfftn(source, dim=axes))
    modes = torch.view_as_complex(modes * constant(_inverse_symbol, grid, like=source))
    return torch.fft.irfftn(modes, s=grid.shape, dim=axes, norm="forward")
