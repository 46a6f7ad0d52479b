"""The points along which the stress and the pressure on a body are reported.

They lie evenly along x on the upper side of the body. If that stands on the lower wall, they go on
along the wall. They depend on the body alone, so all grids share them.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ncl.solver import bodies, rows
from ncl.solver.body_stress import Links, joined, lines_of, links, links_of
from ncl.solver.grid import Grid
from ncl.solver.outline import CENTRES
from ncl.solver.stencils import Terms

_COLUMNS, _HEIGHTS = 192, 1024
# In cells. Values from the steps of a staircase scatter, and are averaged over this distance.
_SMOOTHING = 0.7


class Surface(NamedTuple):
    """Both arrays are `(axis, point)`. `is_closed` says whether the last point meets the first."""

    points: np.ndarray
    normals: np.ndarray
    is_closed: bool


@cache
def surface(grid: Grid) -> Surface:
    body, (length, height) = bodies.body_of(grid), grid.lengths[:2]
    x, y = (np.arange(_COLUMNS) + 0.5) * length / _COLUMNS, np.linspace(0, height, _HEIGHTS + 1)
    distances = body.distance_at(x[:, None], y[None])
    emerges = (distances[:, :-1] <= 0) & (distances[:, 1:] > 0)
    last, has_top = _HEIGHTS - 1 - emerges[:, ::-1].argmax(1), emerges.any(1)
    inside, outside = (distances[range(_COLUMNS), last + step] for step in (0, 1))
    share = np.divide(inside, inside - outside, out=np.zeros(_COLUMNS), where=has_top)
    points = np.stack([x, has_top * (last + share) * height / _HEIGHTS])
    normals = np.where(has_top, body.normal_at(x, points[1], height / _HEIGHTS), [[0], [1]])
    stands_on_the_wall = grid.walls and ((distances[:, 0] <= 0).any() or not has_top.any())
    kept = has_top | (stands_on_the_wall & (distances[:, 0] > 0))
    return Surface(points[:, kept], normals[:, kept], bool(kept.all()))


def _floor(grid: Grid, component: int) -> Links:
    """Gives the first row as links of the lower wall. A closed one has no area."""
    count, height = grid.shape[0], rows.heights(grid)[0]
    return Links(
        place=np.stack([np.full(count, component), np.arange(count), np.zeros(count, int)]),
        distance=np.full(count, height / 2),
        area=grid.walls * bodies.open_faces(grid, component)[:, 0] / height,
        foot=np.stack([lines_of(grid, component)[0], np.zeros(count)]),
        normal=np.outer([0, 1], np.ones(count)),
        volume=np.full(count, height * grid.spacing[0]),
    )


def _nearness(grid: Grid, patches: Links, areas: np.ndarray) -> np.ndarray:
    """Gives weights `(point, link)`, which fall with the distance along the surface."""
    points, normals, _ = surface(grid)
    offsets = points[:, :, None] - patches.foot[:, None]
    for axis in filter(grid.is_periodic, (0, 1)):
        period = grid.lengths[axis]
        offsets[axis] = (offsets[axis] + period / 2) % period - period / 2
    counts = (normals.T @ patches.normal > 0) & (areas > 0)
    squares = np.where(counts, (offsets**2).sum(0), 1e30) / max(grid.spacing[:2]) ** 2
    nearest = squares.min(1, keepdims=True)
    return np.asarray(np.exp((nearest - squares) / (2 * _SMOOTHING**2)) * areas)


def stress_weights(terms: Terms) -> np.ndarray:
    """Maps the stresses of the body's links, and then of the first row, to that along the surface.

    Each link knows one component of the stress, so this is a fit by least squares.
    """
    patches = joined(links(terms), _floor(terms.grid, 0))
    component, (normal_x, normal_y) = patches.place[0], patches.normal
    along = np.select([component == 0, component == 1], [normal_y, -normal_x])
    weights = _nearness(terms.grid, patches, patches.area * patches.volume * (along**2 > 1e-6))
    return np.asarray(weights * along / (weights @ along**2)[:, None])


@cache
def _pressure_patches(grid: Grid) -> Links:
    return joined(links_of(grid, CENTRES), _floor(grid, CENTRES))


def pressure_cells(grid: Grid) -> np.ndarray:
    return _pressure_patches(grid).place[1:]


def pressure_weights(grid: Grid) -> np.ndarray:
    """Maps the pressure in the `pressure_cells` to that on the surface."""
    patches = _pressure_patches(grid)
    weights = _nearness(grid, patches, patches.area * patches.volume)
    return np.asarray(weights / weights.sum(1, keepdims=True))
