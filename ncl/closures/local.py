"""A small network in each cell, which gives a momentum flux from the cell's neighbours.

The flux `[a][b]` carries the momentum along `a` in the direction `b`. It lies where the difference
of `u[a]` along `b` does, so the work of the closure is the sum of their products. The flux has
three parts, and none can make that sum positive. One kernel computes them all.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ncl.closures.learned_wall import LearnedEquilibrium
from ncl.closures.tensors import safe_divide, safe_sqrt
from ncl.closures.walls import cube_sides, grid_beside
from ncl.config.closures import LocalOptions
from ncl.kernels import dense, pack, per_cell, product_precision, unpack
from ncl.kernels.constants import constant
from ncl.solver import differentiable, rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import flux_divergence
from ncl.solver.operators import Field, Vector, seal, shift, total
from ncl.solver.stencils import Outputs

# The network sees the differences at these places along each flux's direction.
_PLACES = (0, -1, 1)
# With these weights of the nearer and the farther differences, advection is of sixth order.
_SIXTH_ORDER = (-7 / 60, 1 / 60)
# This brings the network's output to the size of the true flux.
_FLUX_GAIN = 0.3
# The cell's Reynolds number at which its feature is a half.
_MIDDLE_REYNOLDS = 9.0
# A GPU pads a layer's inputs to a power of two, so they are packed in groups of this size.
_TILE = 32


class _Setting(NamedTuple):
    grid: Grid
    backscatter: bool
    precision: str


def _by_row(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Makes a table `(component, row)` an input that broadcasts to the grid."""
    kept = values if grid.walls else values[:, :1]
    return kept.reshape(1, len(values), 1, -1, *[1] * (grid.dimension - 2))


def _sides(grid: Grid) -> np.ndarray:
    """Gives the cells' sides as `(axis, row)`."""
    sides = np.repeat(np.array(grid.spacing)[:, None], grid.shape[1], 1)
    sides[1] = rows.heights(grid)
    return sides


def _features(grid: Grid, viscosity: float) -> np.ndarray:
    """Gives the root of a viscous speed, the cell's shape, and any walls' nearness and direction.

    The distance from a wall is counted in cells. A feature of 1 after the shape carries the bias.
    """
    sides, width, count = _sides(grid), cube_sides(grid), grid.shape[1]
    viscous = np.sqrt(_MIDDLE_REYNOLDS * viscosity / width)
    shape = 2 * (sides - width) / (sides + width)
    everywhere = np.vstack([viscous, shape, np.ones(count)])
    if not grid.walls:
        return _by_row(everywhere, grid)
    lower, upper = 1 / np.array([1 + np.arange(count), count - np.arange(count)])
    direction = np.zeros_like(sides)
    direction[1] = lower - upper
    return _by_row(np.vstack([everywhere, lower + upper, direction]), grid)


def _areas(grid: Grid) -> np.ndarray:
    """Gives the area that each flux passes through, as a share of the largest in its cell."""
    sides = _sides(grid)

    def area(a: int, b: int) -> np.ndarray:
        is_on_a_face = grid.walls and (a == 1) != (b == 1)
        height = rows.gaps(grid) if is_on_a_face else sides[1]
        return (height > 0).astype(float) if b == 1 else height / sides[b]

    areas = np.array([area(a, b) for a, b in product(grid.axes, repeat=2)])
    return _by_row(areas / areas.max(0), grid)


def _diffusion_rates(grid: Grid, viscosity: float) -> np.ndarray:
    """Stretched rows have no such correction, so the axis across walls has none."""
    rates = [grid.is_periodic(b) * viscosity / (12 * grid.spacing[b]) for b in grid.axes]
    return np.reshape(rates, (1, -1, *[1] * grid.dimension))


@cache
def _stays_inside(*offsets: int) -> rows.Table:
    """Gives the table that is 1 for each row whose neighbours at these offsets are in the fluid."""

    def table(grid: Grid) -> np.ndarray:
        neighbours = np.arange(grid.shape[1]) + np.array(offsets)[:, None]
        return ((neighbours >= 0) & (neighbours < grid.shape[1])).all(0).astype(float)

    return table


def _read(field: Field, axis: int, cells: int, grid: Grid) -> Field:
    """Beyond a wall, a field reads as zero."""
    if not cells:
        return field
    moved = shift(field, axis, cells)
    return moved if grid.is_periodic(axis) else rows.times(moved, _stays_inside(cells), grid)


def _difference(u: Vector, grid: Grid, place: int, a: int, b: int) -> Field:
    below = place - (a == b)
    difference = _read(u[a], b, below + 1, grid) - _read(u[a], b, below, grid)
    if grid.has_modelled_walls and a != b == 1:
        # The jump to a modelled wall grows with the Reynolds number, and no eddy has it.
        return rows.times(difference, _stays_inside(below, below + 1), grid)
    return difference


def _dispersion_flux(
    u: Vector, difference: Callable[..., Field], weights: Vector, grid: Grid, a: int, b: int
) -> Field:
    """Each difference is carried by `u[b]` midway to it, so that both fluxes see one speed."""
    twice_the_speed = u[b] + _read(u[b], a, -1 if a == b else 1, grid)

    def carried(place: int) -> Field:
        """Gives four times the product at a near place, and twice that at a far one."""
        middle = (0, place) if abs(place) == 1 else (place // 2,)
        flux = total(_read(twice_the_speed, b, m, grid) for m in middle) * difference(place, a, b)
        if grid.is_periodic(b):
            return flux
        # The last row of edges lies on the wall, and is coupled to no other.
        edge = int(a != b)
        return rows.times(flux, _stays_inside(edge, place, place + edge), grid)

    near, far = weights[0] * (_SIXTH_ORDER[0] / 4), weights[1] * (_SIXTH_ORDER[1] / 2)
    return (carried(1) - carried(-1)) * near + (carried(2) - carried(-2)) * far


def _diffusion_flux(difference: Callable[..., Field], rates: Vector, a: int, b: int) -> Field:
    """Makes the viscous term of fourth order along `b`, if that axis has a rate."""
    return (difference(1, a, b) + difference(-1, a, b) - difference(0, a, b) * 2) * rates[b]


def _network(inputs: Vector, weights: tuple[Any, ...], precision: str) -> Vector:
    """In a box the inputs end before those of the walls, whose weights then go unused."""
    lift, gate, output = weights
    layer, channels = partial(dense, precision=precision), gate.shape[0]
    groups = [slice(k, min(k + _TILE, len(inputs))) for k in range(0, len(inputs), _TILE)]
    tiles = [pack(inputs[group]) for group in groups]

    def lifted(rows: slice) -> Any:
        return total(layer(x, lift[rows, group]) for x, group in zip(tiles, groups, strict=True))

    values, gates = lifted(slice(channels)), lifted(slice(channels, None))
    return unpack(layer(values * layer(gates.relu(), gate), output), output.shape[0])


def _without_backscatter(flux: Vector, differences: Vector) -> Vector:
    """Returns the nearest flux that does no positive work, in each cell."""
    work = total(f * d for f, d in zip(flux, differences, strict=True)).relu()
    excess = safe_divide(work, total(d * d for d in differences))
    return [f - d * excess for f, d in zip(flux, differences, strict=True)]


def _flux(
    setting: _Setting,
    u: Vector,
    features: Vector,
    areas: Vector,
    rates: Vector,
    dispersion: Vector,
    *weights: Any,
) -> Outputs:
    grid, u = setting.grid, seal(u, setting.grid)
    entries, difference = list(product(grid.axes, repeat=2)), cache(partial(_difference, u, grid))
    seen = [difference(place, a, b) for place in _PLACES for a, b in entries]
    square = total(d * d for d in seen) * (1 / len(seen))
    root = safe_sqrt(safe_sqrt(square))
    # The gradient of one factor `1 / rms` would hold the cube of a speed, which may overflow.
    over_root = safe_divide(1.0, root)
    x = [d * over_root * over_root for d in seen]
    # This falls from 1 to 0 as the cell's Reynolds number grows.
    slowness = safe_divide(features[0], features[0] + root)
    subgrid = _network([*x, slowness, *features[1:]], weights, setting.precision)
    if not setting.backscatter:
        subgrid = _without_backscatter(
            subgrid, [d * area for d, area in zip(x, areas, strict=False)]
        )
    corrections = (
        _dispersion_flux(u, difference, dispersion, grid, a, b)
        + _diffusion_flux(difference, rates, a, b)
        for a, b in entries
    )
    scale = square * _FLUX_GAIN
    return [[flux * scale + other for flux, other in zip(subgrid, corrections, strict=True)]]


class Local(nn.Module):
    """The flux is `s^2 network(x / s, features)`, plus corrections to advection and diffusion.

    `x` holds differences of the velocity around a cell, and `s` is their rms. The network is
    Galilean invariant, so a mean flow reaches only the first correction. That is a skew-symmetric
    map of the differences, which changes the speed of short waves and never their energy.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = LocalOptions(**options), flow.grid.dimension
        self.grid, self.viscosity = flow.grid, float(flow.viscosity)
        self.backscatter, channels = settings.backscatter, settings.channels
        differences, features = len(_PLACES) * size**2, 2 * size + 3
        lift = torch.randn(2 * channels, differences + features) * differences**-0.5
        # A feature that is zero throughout a training then has no effect where it is not.
        lift[:, differences:] = 0
        self.lift = nn.Parameter(lift)
        self.gate = nn.Parameter(torch.randn(channels, channels) * channels**-0.5)
        self.output = nn.Parameter(torch.randn(size**2, channels) * 0.1 * channels**-0.5)
        # These are multiples of the weights of sixth order.
        self.dispersion = nn.Parameter(torch.ones(2))
        self.wall_model = LearnedEquilibrium(flow) if settings.wall_model else None

    @flux_divergence
    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        grid = self.grid
        grid.check_velocity(u)
        flux = per_cell(
            _flux,
            _Setting(grid_beside(grid, wall_stress), self.backscatter, product_precision(u)),
            u,
            constant(_features, grid, self.viscosity, like=u),
            constant(_areas, grid, like=u),
            constant(_diffusion_rates, grid, self.viscosity, like=u),
            self.dispersion.view(1, 2, *[1] * grid.dimension),
            self.lift,
            self.gate,
            self.output,
        )
        return differentiable.inflow(flux, grid, u.dtype)
