"""Closes a body's faces in the Poisson equation, and keeps the fast solver of the whole box.

With the volumes `W`, let `A = -W laplacian`, and let `B` take the slopes across the closed faces.
Those faces drop out of `A - B'B`. By Woodbury's identity, its solution is that of the whole box
with the added source `-W^-1 B' C^+ B p`, where `p` is the solution without it and `C = 1 - B A^+
B'`. The body is constant along z, so there is one small matrix `C` for each wave along z.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.kernels.sparse import SparseMatrix, add_product, product
from ncl.solver import bodies, rows
from ncl.solver.grid import Grid
from ncl.solver.outline import CENTRES

# The matrices are dense. At these limits they take 1 GB in float32, and minutes to set up.
MOST_FACES, MOST_ENTRIES = 8192, 2**28
# An eigenvalue of `C` below this is 0. It stands for a sealed region, whose pressure is free.
_SEALED = 1e-9


class _Faces(NamedTuple):
    """The closed faces of wet cells. Row `f` of `B` has `weights[:, f]` in the `cells[:, f]`.

    Cells count through the plane of x and y. A face along z has one weight, times that of its wave.
    """

    cells: np.ndarray
    weights: np.ndarray
    is_along_z: np.ndarray


def _volumes(grid: Grid) -> np.ndarray:
    return np.tile(rows.heights(grid), grid.shape[0])


@cache
def _faces(grid: Grid) -> _Faces:
    wet, heights = bodies.wet_cells(grid) > 0, rows.heights(grid)
    numbers, gaps = (
        np.arange(wet.size).reshape(wet.shape),
        rows.gaps(grid) if grid.walls else heights,
    )
    scales = [np.sqrt(heights) / grid.spacing[0], np.where(gaps > 0, gaps, np.inf) ** -0.5]
    found = []
    for axis in grid.axes:
        is_closed = bodies.open_faces(grid, axis) == 0
        if axis == CENTRES:
            is_needed, others, signs, scale = is_closed & wet, numbers, (1, 0), np.sqrt(heights)
        else:
            is_needed = is_closed & (wet | np.roll(wet, -1, axis))
            others, signs, scale = np.roll(numbers, -1, axis), (-1, 1), scales[axis]
        weights = np.outer(signs, np.broadcast_to(scale, wet.shape)[is_needed])
        cells = np.stack([numbers[is_needed], others[is_needed]])
        found.append((cells, weights, np.full(is_needed.sum(), axis == CENTRES)))
    return _Faces(*(np.concatenate(parts, -1) for parts in zip(*found, strict=True)))


def _wave_factors(grid: Grid, axis: int) -> np.ndarray:
    """Gives the factor by which a slope scales each wave of a real transform."""
    if axis == grid.dimension:
        return np.zeros(1)
    return 2 * np.sin(np.pi * np.fft.rfftfreq(grid.shape[axis])) / grid.spacing[axis]


def check_size(grid: Grid) -> None:
    count, waves = len(_faces(grid).is_along_z), len(_wave_factors(grid, CENTRES))
    if count > MOST_FACES or waves * count**2 > MOST_ENTRIES:
        most = min(MOST_FACES, int((MOST_ENTRIES / waves) ** 0.5))
        raise InputError(
            f"the surface of the solid has {count:,} faces in each plane of the grid {grid.shape}, "
            f"and may have {most:,}. Use fewer cells, or a smoother body."
        )


def _row_modes(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Gives the eigenvalues along y, and vectors that make `A^+` a plain sum over them."""
    if grid.walls:
        laplacian = rows.laplacian(grid)
    else:
        difference = np.roll(np.eye(grid.shape[1]), 1, 1) - np.eye(grid.shape[1])
        laplacian = difference.T @ difference / grid.spacing[1] ** 2
    values, vectors = np.linalg.eigh(laplacian)
    values[0] = 0
    return values, vectors / np.sqrt(rows.heights(grid))[:, None]


def _green(
    grid: Grid, cells: np.ndarray, along_z: float, values: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """Gives `A^+` between those cells, for one wave along z."""
    columns, own_rows = np.divmod(cells, grid.shape[1])
    used, place = np.unique(own_rows, return_inverse=True)
    symbol = _wave_factors(grid, 0)[:, None] ** 2 + values + along_z**2
    inverse = np.divide(1, symbol, out=np.zeros_like(symbol), where=symbol > 0)
    found = np.empty((len(cells), len(cells)))
    for index, row in enumerate(used):
        response = np.fft.irfft(inverse * vectors[row] @ vectors[used].T, grid.shape[0], axis=0)
        is_source = place == index
        found[is_source] = response[columns - columns[is_source, None], place]
    return found


def _matrices(grid: Grid) -> np.ndarray:
    """Gives `C^+` for each wave, with the factors of the faces along z on both sides."""
    check_size(grid)
    faces, modes = _faces(grid), _row_modes(grid)
    cells, place = np.unique(faces.cells, return_inverse=True)
    place, found = place.reshape(faces.cells.shape), []
    for along_z in _wave_factors(grid, CENTRES):
        green, factors = (
            _green(grid, cells, along_z, *modes),
            np.where(faces.is_along_z, along_z, 1),
        )
        weights = (faces.weights * factors)[..., None]
        between = (weights * (weights * green[place]).sum(0).T[place]).sum(0)
        values, vectors = np.linalg.eigh(np.eye(len(between)) - between)
        vectors = vectors[:, values > _SEALED] * factors[:, None]
        found.append(vectors / values[values > _SEALED] @ vectors.T)
    return np.stack(found)


def touched_rows(grid: Grid) -> range:
    """Gives the rows from the lowest to the highest that `close_faces` reads or changes."""
    own_rows = _faces(grid).cells % grid.shape[1]
    return range(own_rows.min(), own_rows.max() + 1)


@cache
def _slopes_and_sources(grid: Grid) -> tuple[SparseMatrix, SparseMatrix]:
    """Gives `B` and `-W^-1 B'`."""
    (cells, weights, _), volumes = _faces(grid), _volumes(grid)
    shape, faces = (cells.shape[1], len(volumes)), np.arange(cells.shape[1])
    sources = SparseMatrix(shape[::-1], cells, faces, -weights / volumes[cells])
    return SparseMatrix(shape, faces, cells, weights), sources


def close_faces(source: Tensor, pressure: Tensor, grid: Grid) -> Tensor:
    """Adds in place to a contiguous `source`, whose solution in the whole box is `pressure`."""
    to_slopes, to_sources = _slopes_and_sources(grid)
    slopes = product(to_slopes, pressure)
    modes = torch.view_as_real(torch.fft.rfft(slopes)).permute(2, 1, 0, 3)
    solved = constant(_matrices, grid, like=pressure) @ modes.flatten(2)
    solved = solved.view(modes.shape).permute(2, 1, 0, 3).contiguous()
    fluxes = torch.fft.irfft(torch.view_as_complex(solved), slopes.shape[-1])
    return add_product(source, to_sources, fluxes)
