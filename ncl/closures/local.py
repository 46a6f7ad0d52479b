"""A small network in each cell, which gives a momentum flux from the cell's neighbours.

The flux `[a][b]` carries the momentum along `a` in the direction `b`. It lies where the difference
of `u[a]` along `b` does, so the work of the closure is the sum of their products. The flux has two
parts, and neither can make that sum positive.
"""

import math
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncl.closures.taps import Channels, Tap, gather
from ncl.closures.tensors import safe_divide, safe_sqrt
from ncl.closures.walls import cube_sides
from ncl.config.closures import LocalOptions
from ncl.kernels.constants import constant
from ncl.solver import differentiable, rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid

# Each flux reads the differences at these places along its direction. The network sees three.
_PLACES, _SEEN = (0, -1, 1, -2, 2), 3
# With these weights of the nearer and the farther differences, advection is of sixth order.
_SIXTH_ORDER = (-7 / 60, 1 / 60)
# This brings the network's output to the size of the true flux.
_FLUX_GAIN = 0.3
# The cell's Reynolds number at which its feature is a half.
_MIDDLE_REYNOLDS = 9.0


@cache
def _stencil(dimension: int) -> Channels:
    """Lists the differences at each place, and then the speeds that carry those beside the flux."""

    def tap(component: int, weight: float, *moves: tuple[int, int]) -> Tap:
        offset = (sum(n for along, n in moves if along == axis) for axis in range(dimension))
        return Tap(component, tuple(offset), weight)

    def difference(place: int, a: int, b: int) -> tuple[Tap, ...]:
        below = place - (a == b)
        return tap(a, 1, (b, below + 1)), tap(a, -1, (b, below))

    def carrier(place: int, a: int, b: int) -> tuple[Tap, ...]:
        """Gives `u[b]` midway between the flux and that place, so that both see one value."""
        middle = sorted({math.floor(place / 2), math.ceil(place / 2)})
        sides = (-1, 0) if a == b else (0, 1)
        return tuple(tap(b, 0.5 / len(middle), (b, m), (a, s)) for m in middle for s in sides)

    entries = list(product(range(dimension), repeat=2))
    return (
        *(difference(place, a, b) for place in _PLACES for a, b in entries),
        *(carrier(place, a, b) for place in _PLACES[1:] for a, b in entries),
    )


def _by_row(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Gives a table, whose last axis has the rows, the axes of the grid."""
    return values.reshape(*values.shape[:-1], 1, -1, *[1] * (grid.dimension - 2))


def _sides(grid: Grid) -> np.ndarray:
    """Gives the cells' sides as `(axis, row)`."""
    sides = np.repeat(np.array(grid.spacing)[:, None], grid.shape[1], 1)
    sides[1] = rows.heights(grid)
    return sides


def _widths(grid: Grid) -> np.ndarray:
    return _by_row(cube_sides(grid), grid)


def _geometry(grid: Grid) -> np.ndarray:
    """Gives the cell's shape, and the nearness and direction of the walls, counted in cells."""
    sides, count = _sides(grid), grid.shape[1]
    shape = 2 * (sides - (width := cube_sides(grid))) / (sides + width)
    lower, upper = grid.walls / np.array([1 + np.arange(count), count - np.arange(count)])
    direction = np.zeros_like(sides)
    direction[1] = lower - upper
    return _by_row(np.vstack([shape, lower + upper, direction]), grid)


def _areas(grid: Grid) -> np.ndarray:
    """Gives the area that each flux passes through, as a share of the largest in its cell."""
    sides = _sides(grid)

    def area(a: int, b: int) -> np.ndarray:
        is_on_a_face = grid.walls and (a == 1) != (b == 1)
        height = rows.gaps(grid) if is_on_a_face else sides[1]
        return (height > 0).astype(float) if b == 1 else height / sides[b]

    areas = np.array([area(a, b) for a, b in product(grid.axes, repeat=2)])
    return _by_row(areas / areas.max(0), grid)


def _couplings(grid: Grid) -> np.ndarray:
    """Gives the sign of each place beside a flux, or 0 where a wall is in the way."""
    places, row = np.array(_PLACES[1:])[:, None], np.arange(grid.shape[1])

    def signs(a: int, b: int) -> np.ndarray:
        # The last row of edges lies on the wall.
        count = grid.shape[1] - (a != b)
        is_inside = (row < count) & (row + places >= 0) & (row + places < count)
        return np.sign(places) * (is_inside | grid.is_periodic(b)).astype(float)

    return _by_row(np.stack([signs(a, b) for a, b in product(grid.axes, repeat=2)], 1), grid)


def _without_backscatter(flux: Tensor, differences: Tensor) -> Tensor:
    """Returns the nearest flux that does no positive work, in each cell."""
    work = (flux * differences).sum(1, keepdim=True).relu()
    return flux - differences * safe_divide(work, differences.square().sum(1, keepdim=True))


class Local(nn.Module):
    """The flux is `s^2 network(x / s, features)`, plus a correction to the advection.

    `x` holds differences of the velocity around a cell, and `s` is their rms. The network is
    Galilean invariant, so a mean flow reaches only the correction. That is a skew-symmetric map of
    the differences, which changes the speed of short waves and never their energy.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = LocalOptions(**options), flow.grid.dimension
        self.grid, self.viscosity = flow.grid, float(flow.viscosity)
        self.backscatter = settings.backscatter
        differences, features = _SEEN * size**2, 2 * size + 2
        self.lift = nn.Linear(differences + features, 2 * settings.channels)
        self.gate = nn.Linear(settings.channels, settings.channels, bias=False)
        self.output = nn.Linear(settings.channels, size**2, bias=False)
        # These are multiples of the weights of sixth order.
        self.dispersion = nn.Parameter(torch.ones(2))
        with torch.no_grad():
            for layer in (self.lift, self.gate):
                layer.weight.normal_(std=layer.in_features**-0.5)
            # A feature that is zero throughout a training then has no effect where it is not.
            self.lift.weight[:, differences:] = 0
            self.output.weight.normal_(std=0.1 * settings.channels**-0.5)

    def _features(self, rms: Tensor) -> Tensor:
        """The first falls from 1 to 0 as the cell's Reynolds number grows."""
        viscous = math.sqrt(_MIDDLE_REYNOLDS * self.viscosity)
        inertial = safe_sqrt(rms * constant(_widths, self.grid, like=rms))
        slowness = safe_divide(torch.full_like(rms, viscous), viscous + inertial)
        geometry = constant(_geometry, self.grid, like=rms)
        return torch.cat([slowness, geometry.expand(rms.shape[0], -1, *self.grid.shape)], 1)

    def _network(self, inputs: Tensor) -> Tensor:
        values, gates = self.lift(inputs.movedim(1, -1)).chunk(2, -1)
        return self.output(values * self.gate(gates.relu())).movedim(-1, 1).to(inputs.dtype)

    def _subgrid_flux(self, differences: Tensor) -> Tensor:
        square = differences.square().mean(1, keepdim=True)
        rms = safe_sqrt(square)
        x = differences / rms.clamp_min(torch.finfo(rms.dtype).tiny ** 0.5)
        flux = self._network(torch.cat([x, self._features(rms)], 1))
        if not self.backscatter:
            own = x[:, : flux.shape[1]] * constant(_areas, self.grid, like=x)
            flux = _without_backscatter(flux, own)
        return flux * (_FLUX_GAIN * square)

    def _dispersion_flux(self, differences: Tensor, carriers: Tensor) -> Tensor:
        couplings = constant(_couplings, self.grid, like=carriers)
        near, far = (self.dispersion[i] * weight for i, weight in enumerate(_SIXTH_ORDER))
        weights = torch.cat([near * couplings[:2], far * couplings[2:]])
        return ((differences * carriers).unflatten(1, weights.shape[:2]) * weights).sum(1)

    def forward(self, u: Tensor) -> Tensor:
        grid, entries = self.grid, self.grid.dimension**2
        grid.check_velocity(u)
        gathered = gather(u, _stencil(grid.dimension), grid)
        differences, carriers = gathered.split(len(_PLACES) * entries, 1)
        subgrid = self._subgrid_flux(differences[:, : _SEEN * entries])
        dispersion = self._dispersion_flux(differences[:, entries:], carriers)
        return differentiable.inflow(subgrid + dispersion, grid)
