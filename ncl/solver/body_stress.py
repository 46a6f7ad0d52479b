"""The stress on a body: that of no slip, and that of a wall model in its place.

Each open point with a closed neighbour stands for a patch of the surface, which is called a link.
Arrays by link have a last axis for z, also in 2D.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.kernels.sparse import SparseMatrix, add_product, product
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


def _levels(terms: Terms) -> np.ndarray:
    """Gives the value of each component on the body."""
    levels = [0.0] * terms.grid.dimension + [s.solid or 0.0 for s in terms.scalars]
    return np.reshape(levels, (-1, *[1] * terms.grid.dimension))


def _relative_to_body(u: Tensor, terms: Terms) -> Tensor:
    return u - constant(_levels, terms, like=u) if terms.scalars else u


def _planes(terms: Terms) -> tuple[int, ...]:
    """Gives the shape in which a state's lines along z are counted."""
    return terms.grid.dimension + len(terms.scalars), *terms.grid.shape[:2]


class _LinkMatrices(NamedTuple):
    """They give the stress of no slip, the force of a stress, and that of no slip taken back."""

    no_slip: SparseMatrix
    force: SparseMatrix
    release: SparseMatrix


@cache
def _link_matrices(terms: Terms) -> _LinkMatrices:
    found, size = links(terms), terms.grid.dimension
    diffusivities = np.array([terms.viscosity] * size + [s.diffusivity for s in terms.scalars])
    rates, numbers = diffusivities[found.place[0]] / found.distance, np.arange(len(found.area))
    own, lines = np.ravel_multi_index(tuple(found.place), _planes(terms)), math.prod(_planes(terms))
    return _LinkMatrices(
        SparseMatrix((len(numbers), lines), numbers, own, rates),
        SparseMatrix((lines, len(numbers)), own, numbers, -found.area),
        SparseMatrix((lines, lines), own, own, rates * found.area),
    )


def no_slip_stress(u: Tensor, flow: NavierStokes) -> Tensor:
    """Gives `(batch, link, z)`: the flux of each link's own component into the body."""
    return product(_link_matrices(flow.terms).no_slip, _relative_to_body(u, flow.terms))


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


def _along_z(components: np.ndarray, grid: Grid, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives two weights and shifts, which move the velocity along z half a cell down or up."""
    is_moved = (components == 2) & (grid.dimension == 3)
    return np.stack([1 - is_moved / 2, is_moved / 2]), np.stack([0 * is_moved, offset * is_moved])


@cache
def _to_matching_points(terms: Terms) -> SparseMatrix:
    """Interpolates the state from open points alone, and removes the velocity along the normal."""
    grid, found, planes = terms.grid, links(terms), _planes(terms)
    points, lines, shares = found.foot + matching_distances(terms).T * found.normal, [], []
    for component in range(planes[0]):
        x, y, own = bilinear(grid, lines_of(grid, component), points)
        own = own * bodies.open_faces(grid, component)[x, y]
        lines.append(np.ravel_multi_index((component, x, y), planes))
        shares.append(own / own.sum(0).clip(min=1e-30))
    # The axes are the half along z, the component that is given, that which is read, the corner
    # and the link.
    normal = np.pad(found.normal, [(0, planes[0] - 2), (0, 0)])
    tangential = np.eye(planes[0])[..., None] - normal[:, None] * normal
    halves, shifts = _along_z(np.arange(planes[0]).reshape(1, -1, 1, 1), grid, -1)
    outputs = np.arange(normal.size).reshape(planes[0], 1, 1, -1)
    weights = halves * tangential[:, :, None] * np.stack(shares)
    return SparseMatrix((normal.size, math.prod(planes)), outputs, np.stack(lines), weights, shifts)


@cache
def _to_own_components(terms: Terms) -> SparseMatrix:
    components = links(terms).place[0]
    count, numbers = len(components), np.arange(len(components))
    shape, own = (count, _planes(terms)[0] * count), components * count + numbers
    return SparseMatrix(shape, numbers, own, *_along_z(components, terms.grid, 1))


def modelled_stress(u: Tensor, law: BodyLaw, flow: NavierStokes) -> Tensor:
    """Gives what `no_slip_stress` does, by a law of the wall."""
    terms = flow.terms
    state = product(_to_matching_points(terms), _relative_to_body(u, terms))
    state = state.unflatten(1, (u.shape[1], -1))
    stress = law(state, constant(matching_distances, terms, like=u))
    stress = checks.checked_result(stress, state, "wall model", law)
    return product(_to_own_components(terms), stress.to(u))


def add_body_stress(force: Tensor, u: Tensor, stress: Tensor, flow: NavierStokes) -> Tensor:
    """Adds to a force, in place, what puts `stress` in the place of the stress of no slip."""
    matrices = _link_matrices(flow.terms)
    force = add_product(force.contiguous(), matrices.force, stress)
    return add_product(force, matrices.release, _relative_to_body(u, flow.terms))
