"""The flux that `local` gives to scalars: linear in each, and blind to a constant added to it.

In each cell, the network turns the velocity's differences into a matrix. That maps a scalar's
differences across the cell's faces to its fluxes through them, and a face adds those of its two
cells. The matrix is a skew-symmetric part, a diagonal and a square, so no variance is made unless
the diagonal may be negative.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from ncl.closures.local_stencil import (
    by_row,
    cell_sides,
    diffusion_flux,
    diffusion_rates,
    diffusive_roots,
    dispersion_flux,
    if_connected,
    path_to,
    read,
)
from ncl.closures.tensors import safe_divide
from ncl.solver import bodies, differentiable, rows, stencils
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, off_wall, shift, slope_down, total
from ncl.solver.stencils import Outputs
from ncl.solver.transport import whole_slope

# This brings the network's output to the size of the true flux.
_FLUX_GAIN = 0.3


class ScalarWeights(nn.Module):
    """All scalars share them, so one set serves any number."""

    def __init__(self, dimension: int, channels: int) -> None:
        super().__init__()
        faces = 2 * dimension
        entries = 2 * faces + faces * (faces - 1) // 2
        self.output = nn.Parameter(torch.randn(entries, channels) * 0.1 * channels**-0.5)
        # These are multiples of the weights of sixth order.
        self.dispersion = nn.Parameter(torch.ones(2))


def scalar_tables(grid: Grid, diffusivities: tuple[float, ...]) -> np.ndarray:
    """Gives the root of each face's area, and then each scalar's diffusive root and its rates."""
    sides = cell_sides(grid)
    tables = [np.sqrt(sides.min(0) / sides)]
    for diffusivity in diffusivities:
        rates = diffusion_rates(grid, diffusivity).reshape(-1, 1).repeat(grid.shape[1], 1)
        tables += [diffusive_roots(grid, diffusivity), rates]
    return by_row(np.vstack(tables), grid)


def _times_matrix(entries: Vector, x: Vector, backscatter: bool) -> list[Field]:
    diagonal, vector, skew = entries[: len(x)], entries[len(x) : 2 * len(x)], entries[2 * len(x) :]
    along = total(v * value for v, value in zip(vector, x, strict=True))
    result = [
        (d if backscatter else d.relu()) * value + v * along
        for d, v, value in zip(diagonal, vector, x, strict=True)
    ]
    for (j, k), entry in zip(combinations(range(len(x)), 2), skew, strict=True):
        result[j], result[k] = result[j] + entry * x[k], result[k] - entry * x[j]
    return result


def _difference(field: Field, mean_gradient: Sequence[float], b: int, grid: Grid) -> Field:
    """Gives it across the upper face along `b`. It is 0 on a wall."""
    slope = whole_slope(field, mean_gradient, b, grid)
    return slope * grid.spacing[b] if grid.is_periodic(b) else rows.times(slope, rows.gaps, grid)


def _along_the_fluid(difference: Callable[[int], Field], b: int, grid: Grid, place: int) -> Field:
    """Gives the difference at a place, unless a body lies between here and there."""
    gate = partial(bodies.between_cells, axis=b, grid=grid)
    return if_connected(difference(place), gate, b, path_to(place) if grid.body else range(0))


def flux_of_scalars(
    u: Vector,
    entries: Vector,
    root: Field,
    tables: Vector,
    dispersion: Vector,
    grid: Grid,
    mean_gradients: Sequence[Sequence[float]],
    backscatter: bool,
) -> list[Field]:
    """Gives each scalar's flux through the upper and the lower face, for one axis after another.

    `entries` are the network's outputs, and `root` is that of the size of the differences of `u`.
    """
    size, fluxes = grid.dimension, []
    for index, mean_gradient in enumerate(mean_gradients):
        diffusive, *rates = tables[size + index * (size + 1) :][: size + 1]
        upper = (_difference(u[size + index], mean_gradient, b, grid) for b in grid.axes)
        differences = [partial(read, each, b, grid=grid) for b, each in enumerate(upper)]
        # With the roots of the areas, a sum over the faces is the cell's change of variance.
        scaled = [differences[b](place) * tables[b] for b in grid.axes for place in (0, -1)]
        mixed = _times_matrix(entries, scaled, backscatter)
        # The share falls from 1 to 0 with the cell's Péclet number.
        speed = root * root * safe_divide(root, diffusive + root) * -_FLUX_GAIN
        for b, difference in enumerate(differences):
            along = partial(_along_the_fluid, difference, b, grid)
            corrections = dispersion_flux(u[b] * 2, along, dispersion, grid, b, is_on_faces=True)
            corrections = corrections + diffusion_flux(along, rates[b])
            scale = speed / tables[b]
            fluxes += [mixed[2 * b] * scale + corrections, mixed[2 * b + 1] * scale]
    return fluxes


def _passed(flux: Field, b: int, grid: Grid) -> Field:
    return bodies.between_cells(off_wall(flux, b, grid), b, grid)


def joined(upper: Field, lower: Field, b: int, grid: Grid) -> Field:
    """Gives the flux through each face along `b`, from what each cell gives for its two faces."""
    return _passed(upper + shift(lower, b, 1), b, grid)


def _inflows(grid: Grid, flux: Vector) -> Outputs:
    of_momentum, faces = grid.dimension**2, 2 * grid.dimension
    [force] = stencils.linear((stencils.INFLOW, grid), flux[:of_momentum])

    def inflow(own: Vector) -> Field:
        whole = (joined(own[2 * b], own[2 * b + 1], b, grid) for b in grid.axes)
        return total(slope_down(each, b, grid) for b, each in enumerate(whole)) * -1.0

    return [[*force, *(inflow(flux[k : k + faces]) for k in range(of_momentum, len(flux), faces))]]


def _inflows_transpose(grid: Grid, gradient: Vector) -> Outputs:
    [of_momentum] = stencils.linear_transpose((stencils.INFLOW, grid), gradient[: grid.dimension])
    found = list(of_momentum)
    for field in gradient[grid.dimension :]:
        for b in grid.axes:
            if grid.is_periodic(b):
                per_length = field * (1 / grid.spacing[b])
            else:
                per_length = rows.times(field, rows.over_heights, grid)
            upper = _passed(shift(per_length, b, 1) - per_length, b, grid)
            found += [upper, shift(upper, b, -1)]
    return [found]


def inflows(flux: Tensor, grid: Grid, dtype: torch.dtype) -> Tensor:
    """Minus the divergence of the momentum's flux, and of those of any scalars after it."""
    return differentiable.linear_map(flux, grid, dtype, (_inflows, _inflows_transpose))
