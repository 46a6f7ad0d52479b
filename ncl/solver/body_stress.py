"""The stress on a body: that of no slip, and that of a wall model in its place.

Each open point with a closed neighbour stands for a patch of the surface, which is called a link.
Arrays by link have a last axis for z, also in 2D.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import bodies, checks, rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.outline import unit
from ncl.solver.stencils import Terms

# It maps the state `(batch, component, link, z)` at a distance `(link, 1)` to the stress there.
BodyLaw: TypeAlias = Callable[[Tensor, Tensor], Tensor]
# In cells. A wall model reads the flow this far out, which is the second centre of a plane wall.
_MATCHING_DISTANCE = 1.5


class Links(NamedTuple):
    """`place` is `(3, link)`: the component, and the cell along x and y. `area` is per volume."""

    place: np.ndarray
    distance: np.ndarray
    area: np.ndarray
    # These two are `(axis, link)`: the nearest point of the surface, and its normal.
    foot: np.ndarray
    normal: np.ndarray
    volume: np.ndarray


def joined(*parts: Links) -> Links:
    return Links(*(np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True)))


def lines_of(grid: Grid, component: int) -> list[np.ndarray]:
    """Gives the positions of a component of the state along x and along y."""
    places = grid.points(component if component < 2 else None)
    return [line.flatten().numpy() for line in places[:2]]


def links_of(grid: Grid, component: int) -> Links:
    body, place = bodies.body_of(grid), bodies.place_of(component)
    rates = bodies.friction_rates(grid, component)
    columns, own_rows = np.nonzero(rates > 0)
    slopes = body.slopes[:, place, columns, own_rows]
    distance = body.distances[place, columns, own_rows] / np.hypot(*slopes).clip(min=0.5)
    x, y = lines_of(grid, component)
    heights = rows.gaps(grid) if grid.walls and component == 1 else rows.heights(grid)
    return Links(
        place=np.stack([np.full(len(columns), component), columns, own_rows]),
        distance=distance,
        area=rates[columns, own_rows] * distance,
        foot=np.stack([x[columns], y[own_rows]]) - distance * unit(slopes),
        normal=unit(slopes),
        volume=heights[own_rows] * grid.spacing[0],
    )


@cache
def links(terms: Terms) -> Links:
    """Gives those of the velocity, and of each scalar that the body holds at a value."""
    grid = terms.grid
    held = [k for k, s in enumerate(terms.scalars, grid.dimension) if s.solid is not None]
    return joined(*(links_of(grid, component) for component in (*grid.axes, *held)))


def _index(terms: Terms) -> np.ndarray:
    return links(terms).place


def _levels(terms: Terms) -> np.ndarray:
    """Gives the value of each component on the body."""
    return np.array([0.0] * terms.grid.dimension + [s.solid or 0.0 for s in terms.scalars])


def _coefficients(terms: Terms) -> np.ndarray:
    """Gives each link's value on the body, its rate of no slip, and its area per volume."""
    found, size = links(terms), terms.grid.dimension
    diffusivities = np.array([terms.viscosity] * size + [s.diffusivity for s in terms.scalars])
    own = found.place[0]
    return np.stack([_levels(terms)[own], diffusivities[own] / found.distance, found.area])[
        ..., None
    ]


def _with_depth(u: Tensor) -> Tensor:
    return u if u.ndim == 5 else u[..., None]


def no_slip_stress(u: Tensor, flow: NavierStokes) -> Tensor:
    """Gives `(batch, link, z)`: the flux of each link's own component into the body."""
    component, x, y = constant(_index, flow.terms, like=u)
    level, rate, _ = constant(_coefficients, flow.terms, like=u)
    return (_with_depth(u)[:, component, x, y] - level) * rate


def matching_distances(terms: Terms) -> np.ndarray:
    found, grid = links(terms), terms.grid
    sides = np.stack(np.broadcast_arrays(grid.spacing[0], rows.heights(grid)[found.place[2]]))
    return np.asarray(_MATCHING_DISTANCE * np.abs(sides * found.normal).sum(0)[:, None])


def between(line: np.ndarray, points: np.ndarray, period: float | None) -> tuple[np.ndarray, ...]:
    """Gives the two values of a line that each point lies between, and their weights."""
    if period:
        places = np.interp(
            (points - line[0]) % period + line[0], [*line, line[0] + period], range(len(line) + 1)
        )
    else:
        places = np.interp(points, line, range(len(line)))
    below = places.astype(int)
    return np.stack([below, below + 1]) % len(line), np.stack([1 - places % 1, places % 1])


def bilinear(grid: Grid, lines: list[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Gives the four columns, rows and weights that interpolate to points `(axis, point)`."""
    periods = [grid.lengths[a] if grid.is_periodic(a) else None for a in (0, 1)]
    (x, along_x), (y, along_y) = map(between, lines, points, periods)
    return x.repeat(2, 0), np.tile(y, (2, 1)), along_x.repeat(2, 0) * np.tile(along_y, (2, 1))


@cache
def _matching(terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """Interpolates every component to the matching point of each link, from open points alone."""
    grid, found, indices, weights = terms.grid, links(terms), [], []
    points = found.foot + matching_distances(terms).T * found.normal
    for component in range(grid.dimension + len(terms.scalars)):
        x, y, shares = bilinear(grid, lines_of(grid, component), points)
        shares = shares * bodies.open_faces(grid, component)[x, y]
        indices.append(np.stack([np.full_like(x, component), x, y]))
        weights.append(shares / shares.sum(0).clip(min=1e-30))
    return np.stack(indices, 1), np.stack(weights)[..., None]


def _matching_index(terms: Terms) -> np.ndarray:
    return _matching(terms)[0]


def _matching_weights(terms: Terms) -> np.ndarray:
    return _matching(terms)[1]


def _normals(terms: Terms) -> np.ndarray:
    others = terms.grid.dimension + len(terms.scalars) - 2
    return np.pad(links(terms).normal, [(0, others), (0, 0)])[..., None]


def _own_components(terms: Terms) -> np.ndarray:
    return np.eye(terms.grid.dimension + len(terms.scalars))[:, links(terms).place[0], None]


def _along_z(state: Tensor, grid: Grid, offset: int) -> Tensor:
    """Moves the velocity along z half a cell down or up, between its faces and the centres."""
    if grid.dimension == 2:
        return state
    moved = (state[:, 2:3] + state[:, 2:3].roll(-offset, -1)) * 0.5
    return torch.cat([state[:, :2], moved, state[:, 3:]], 1)


def modelled_stress(u: Tensor, law: BodyLaw, flow: NavierStokes) -> Tensor:
    """Gives what `no_slip_stress` does, by a law of the wall."""

    def table(build: Callable[[Terms], np.ndarray]) -> Tensor:
        return constant(build, flow.terms, like=u)

    component, x, y = table(_matching_index)
    values = _with_depth(u)[:, component, x, y] - table(_levels).view(-1, 1, 1, 1)
    state = _along_z((values * table(_matching_weights)).sum(2), flow.grid, -1)
    state = state - table(_normals) * (state * table(_normals)).sum(1, keepdim=True)
    stress = checks.checked_result(law(state, table(matching_distances)), state, "wall model", law)
    return (_along_z(stress.to(u), flow.grid, 1) * table(_own_components)).sum(1)


def add_body_stress(force: Tensor, u: Tensor, stress: Tensor, flow: NavierStokes) -> Tensor:
    """Adds to a force, in place, what puts `stress` in the place of the stress of no slip."""
    component, x, y = constant(_index, flow.terms, like=u)
    area = constant(_coefficients, flow.terms, like=u)[2]
    _with_depth(force)[:, component, x, y] -= (stress - no_slip_stress(u, flow)) * area
    return force
