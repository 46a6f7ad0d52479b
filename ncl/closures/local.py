"""A small network in each cell, which gives a momentum flux from the cell's neighbours.

The flux `[a][b]` carries the momentum along `a` in the direction `b`. It lies where the difference
of `u[a]` along `b` does, so the work of the closure is the sum of their products. The flux has
three parts, and none can make that sum positive. One kernel computes them all.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ncl.closures.learned_wall import LearnedEquilibrium
from ncl.closures.local_scalars import ScalarWeights, flux_of_scalars, inflows, scalar_tables
from ncl.closures.local_stencil import (
    StaysInside,
    by_row,
    cell_sides,
    diffusion_flux,
    diffusion_rates,
    diffusive_roots,
    dispersion_flux,
    if_connected,
    read,
)
from ncl.closures.tensors import safe_divide, safe_sqrt
from ncl.closures.walls import cube_sides, grid_beside
from ncl.config.closures import LocalOptions
from ncl.kernels import dense, pack, per_cell, product_precision, unpack
from ncl.kernels.constants import constant
from ncl.solver import bodies, rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import flux_divergence
from ncl.solver.operators import Field, Vector, seal, total
from ncl.solver.outline import CENTRES, unit
from ncl.solver.stencils import Outputs

# The network sees the differences at these places along each flux's direction.
_PLACES = (0, -1, 1)
# This brings the network's output to the size of the true flux.
_FLUX_GAIN = 0.3
# A GPU pads a layer's inputs to a power of two, so they are packed in groups of this size.
_TILE = 32


class Setting(NamedTuple):
    grid: Grid
    backscatter: bool
    precision: str
    # Of each scalar.
    mean_gradients: tuple[tuple[float, ...], ...]
    # Whether a second network's flux is added, whatever work it does.
    adds_free_flux: bool


def _features(grid: Grid, viscosity: float) -> np.ndarray:
    """Gives the root of a viscous speed, the cell's shape, and any walls' nearness and direction.

    The distance from a wall is counted in cells. A feature of 1 after the shape carries the bias.
    """
    sides, width, count = cell_sides(grid), cube_sides(grid), grid.shape[1]
    viscous = diffusive_roots(grid, viscosity)
    shape = 2 * (sides - width) / (sides + width)
    everywhere = np.vstack([viscous, shape, np.ones(count)])
    if not grid.is_bounded:
        return by_row(everywhere, grid)
    lower, upper = grid.walls / np.array([1 + np.arange(count), count - np.arange(count)])
    direction = np.zeros_like(sides)
    direction[1] = lower - upper
    found = by_row(np.vstack([everywhere, lower + upper, direction]), grid)
    return found + _of_body(grid, len(everywhere)) if grid.body else found


def _of_body(grid: Grid, first: int) -> np.ndarray:
    """Gives what a body adds to the features: its nearness at the `first`, then its direction."""
    body = bodies.body_of(grid)
    normal = unit(body.slopes[:, CENTRES])
    side = np.hypot(*(normal * cell_sides(grid)[:2, None])).clip(min=1e-30)
    nearness = 1 / (body.distances[CENTRES].clip(min=0) / side + 0.5).clip(min=1)
    found = np.zeros((first + 1 + grid.dimension, *grid.shape[:2]))
    found[first : first + 3] = nearness, *(nearness * normal)
    return found.reshape(1, *found.shape, *[1] * (grid.dimension - 2))


def _areas(grid: Grid) -> np.ndarray:
    """Gives the area that each flux passes through, as a share of the largest in its cell."""
    sides = cell_sides(grid)

    def area(a: int, b: int) -> np.ndarray:
        is_on_a_face = grid.walls and (a == 1) != (b == 1)
        height = rows.gaps(grid) if is_on_a_face else sides[1]
        return (height > 0).astype(float) if b == 1 else height / sides[b]

    areas = np.array([area(a, b) for a, b in product(grid.axes, repeat=2)])
    return by_row(areas / areas.max(0), grid)


def _within_the_fluid(difference: Field, grid: Grid, place: int, a: int, b: int) -> Field:
    """Zeroes a difference that touches a body's edge, or that lies beyond the body."""
    if a == b:
        gate, places = partial(bodies.outside, component=a, grid=grid), range(*sorted((0, place)))
        return if_connected(difference, gate, b, places)
    gate = partial(bodies.on_clear_edges, a=a, b=b, grid=grid)
    return if_connected(difference, gate, b, range(min(0, place), max(0, place) + 1))


def _difference(u: Vector, grid: Grid, place: int, a: int, b: int) -> Field:
    below = place - (a == b)
    difference = read(u[a], b, below + 1, grid) - read(u[a], b, below, grid)
    if grid.body:
        difference = _within_the_fluid(difference, grid, place, a, b)
    if grid.has_modelled_walls and a != b == 1:
        # The jump to a modelled wall grows with the Reynolds number, and no eddy has it.
        return rows.times(difference, StaysInside((below, below + 1)), grid)
    return difference


def _corrections(
    u: Vector, difference: Callable[..., Field], weights: Vector, rates: Vector, grid: Grid
) -> Iterator[Field]:
    for a, b in product(grid.axes, repeat=2):
        twice_the_speed = u[b] + read(u[b], a, -1 if a == b else 1, grid)
        along = partial(difference, a=a, b=b)
        dispersion = dispersion_flux(twice_the_speed, along, weights, grid, b, a != b)
        yield dispersion + diffusion_flux(along, rates[b])


def _hidden_layer(inputs: Vector, precision: str, lift: Any, gate: Any) -> Any:
    """In a box the inputs end before those of the walls, whose weights then go unused."""
    layer, channels = partial(dense, precision=precision), gate.shape[0]
    groups = [slice(k, min(k + _TILE, len(inputs))) for k in range(0, len(inputs), _TILE)]
    tiles = [pack(inputs[group]) for group in groups]

    def lifted(rows: slice) -> Any:
        return total(layer(x, lift[rows, group]) for x, group in zip(tiles, groups, strict=True))

    values, gates = lifted(slice(channels)), lifted(slice(channels, None))
    return values * layer(gates.relu(), gate)


def _without_backscatter(flux: Vector, differences: Vector) -> Vector:
    """Returns the nearest flux that does no positive work, in each cell."""
    work = total(f * d for f, d in zip(flux, differences, strict=True)).relu()
    excess = safe_divide(work, total(d * d for d in differences))
    return [f - d * excess for f, d in zip(flux, differences, strict=True)]


def cell_fluxes(
    setting: Setting,
    u: Vector,
    features: Vector,
    areas: Vector,
    rates: Vector,
    dispersion: Vector,
    lift: Any,
    gate: Any,
    output: Any,
    *others: Any,
) -> Outputs:
    """The `others` are any second network's three matrices, and then what scalars need.

    That is a table, the dispersion's weights, and the output matrix of each network.
    """
    free, for_scalars = (others[:3], others[3:]) if setting.adds_free_flux else ((), others)
    grid, u = setting.grid, seal(u, setting.grid)
    entries, difference = list(product(grid.axes, repeat=2)), cache(partial(_difference, u, grid))
    seen = [difference(place, a=a, b=b) for place in _PLACES for a, b in entries]
    square = total(d * d for d in seen) * (1 / len(seen))
    root = safe_sqrt(safe_sqrt(square))
    # The gradient of one factor `1 / rms` would hold the cube of a speed, which may overflow.
    over_root = safe_divide(1.0, root)
    x = [d * over_root * over_root for d in seen]
    # This falls from 1 to 0 as the cell's Reynolds number grows.
    slowness = safe_divide(features[0], features[0] + root)
    hidden_layer = partial(_hidden_layer, [*x, slowness, *features[1:]], setting.precision)

    def outputs(hidden: Any, weights: Any) -> Vector:
        return unpack(dense(hidden, weights, setting.precision), weights.shape[0])

    hidden = [hidden_layer(lift, gate)]
    subgrid = outputs(hidden[0], output)
    if not setting.backscatter:
        subgrid = _without_backscatter(
            subgrid, [d * area for d, area in zip(x, areas, strict=False)]
        )
    if free:
        hidden.append(hidden_layer(*free[:2]))
        added = outputs(hidden[1], free[2])
        subgrid = [a + b for a, b in zip(subgrid, added, strict=True)]
    corrections, scale = _corrections(u, difference, dispersion, rates, grid), square * _FLUX_GAIN
    fluxes = [flux * scale + other for flux, other in zip(subgrid, corrections, strict=True)]
    if for_scalars:
        tables, own_dispersion, *own_outputs = for_scalars
        by_network = map(outputs, hidden, own_outputs)
        fluxes += flux_of_scalars(
            u,
            [total(parts) for parts in zip(*by_network, strict=True)],
            root,
            tables,
            own_dispersion,
            grid,
            setting.mean_gradients,
            setting.backscatter,
        )
    return [fluxes]


def _new_network(dimension: int, channels: int) -> list[Tensor]:
    differences, features = len(_PLACES) * dimension**2, 2 * dimension + 3
    lift = torch.randn(2 * channels, differences + features) * differences**-0.5
    # A feature that is zero throughout a training then has no effect where it is not.
    lift[:, differences:] = 0
    gate = torch.randn(channels, channels) * channels**-0.5
    return [lift, gate, torch.randn(dimension**2, channels) * 0.1 * channels**-0.5]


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
        self.lift, self.gate, self.output = map(nn.Parameter, _new_network(size, channels))
        # These are multiples of the weights of sixth order.
        self.dispersion = nn.Parameter(torch.ones(2))
        self.wall_model = LearnedEquilibrium(flow) if settings.wall_model else None
        self.scalars = tuple(flow.scalars)
        self.scalar_weights = ScalarWeights(size, channels) if settings.scalars else None
        # In a mix, other flows would drown a channel's pull on any weights that it shares.
        self.free = nn.ParameterList()
        if self.backscatter == "modelled_walls":
            lift, gate, output = _new_network(size, channels)
            outputs = [output, *([self.scalar_weights.output] if self.scalar_weights else [])]
            self.free.extend([lift, gate, *map(torch.zeros_like, outputs)])

    def adds_free_flux(self, grid: Grid) -> bool:
        return self.backscatter == "modelled_walls" and grid.has_modelled_walls and not grid.body

    def setting(self, grid: Grid, precision: str, slopes: tuple[tuple[float, ...], ...]) -> Setting:
        return Setting(grid, self.backscatter is True, precision, slopes, self.adds_free_flux(grid))

    def networks(self, setting: Setting) -> list[Tensor]:
        """Gives the matrices of the one or two networks that act."""
        free = list(self.free)[:3] if setting.adds_free_flux else []
        return [self.lift, self.gate, self.output, *free]

    def scalar_outputs(self, setting: Setting) -> list[Tensor]:
        """Gives the matrix by which each of those networks acts on scalars."""
        assert self.scalar_weights
        return [self.scalar_weights.output, *([self.free[3]] if setting.adds_free_flux else [])]

    def _for_scalars(self, u: Tensor, setting: Setting) -> list[Tensor]:
        if not (self.scalars and (weights := self.scalar_weights)):
            return []
        diffusivities = tuple(scalar.diffusivity for scalar in self.scalars)
        tables = constant(scalar_tables, self.grid, diffusivities, like=u)
        dispersion = weights.dispersion.view(1, 2, *[1] * self.grid.dimension)
        return [tables, dispersion, *self.scalar_outputs(setting)]

    @flux_divergence
    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        grid, slopes = self.grid, tuple(scalar.mean_gradient for scalar in self.scalars)
        grid.check_state(u, len(self.scalars))
        setting = self.setting(grid_beside(grid, wall_stress), product_precision(u), slopes)
        flux = per_cell(
            cell_fluxes,
            setting,
            u,
            constant(_features, grid, self.viscosity, like=u),
            constant(_areas, grid, like=u),
            constant(diffusion_rates, grid, self.viscosity, like=u),
            self.dispersion.view(1, 2, *[1] * grid.dimension),
            *self.networks(setting),
            *self._for_scalars(u, setting),
        )
        return inflows(flux, grid, u.dtype)
