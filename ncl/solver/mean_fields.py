"""The statistics of a flow past a body, which is homogeneous along z alone.

Its moments are one long row for each state: the loads on the body, and then whole fields of x and
y. They are linear in what they average, so they may be averaged over time and over the batch.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import bodies, body_stress, operators, rows, surface, volumes
from ncl.solver.clock import Time
from ncl.solver.equations import NavierStokes, checked_force, hold_flux
from ncl.solver.grid import Grid, velocity_of
from ncl.solver.outline import CENTRES
from ncl.solver.poisson import solve_poisson
from ncl.solver.stencils import Terms
from ncl.solver.wall_models import beside_walls

# Where each of the `fields` lies, along x and along y: 1 on the upper faces, and 0 at the centres.
PLACES = {
    "U": (1, 0),
    "V": (0, 1),
    "W": (0, 0),
    "u_rms": (1, 0),
    "v_rms": (0, 1),
    "w_rms": (0, 0),
    "uv": (1, 1),
}
_FORCES = ("drag", "lift", "wall_drag")


class Loads(NamedTuple):
    """Forces are per density and per length along z. `wall_drag` is that on the plane walls."""

    drag: Tensor
    lift: Tensor
    wall_drag: Tensor
    wall_stress: Tensor
    wall_pressure: Tensor


def _along_z(field: Tensor, grid: Grid) -> Tensor:
    return (field.mean(-1) if grid.dimension == 3 else field).double()


def _total(force: Tensor, grid: Grid) -> Tensor:
    """Integrates the components along x and y of a force over the plane."""
    weighted = volumes.weighted(volumes.weighted(velocity_of(force), grid), grid)
    return _along_z(weighted[:, :2], grid).sum((2, 3)) * grid.spacing[0] * grid.spacing[1]


def _link_areas(terms: Terms) -> np.ndarray:
    """Maps the stresses of the links to the force along x and y."""
    found = body_stress.links(terms)
    return np.stack([(found.place[0] == axis) * found.area * found.volume for axis in (0, 1)], 1)


def _wall_rates(grid: Grid) -> np.ndarray:
    """Gives the slope at each wall, per velocity beside it, as `(x, wall)`."""
    return grid.walls * bodies.open_faces(grid, 0)[:, [0, -1]] * 2 / rows.heights(grid)[[0, -1]]


def _stress_on_walls(u: Tensor, flow: NavierStokes, les: Any) -> Tensor:
    """Gives the whole stress along x, as `(batch, x, wall)`."""
    beside = _along_z(beside_walls(u)[:, 0], flow.grid)
    rates = constant(_wall_rates, flow.grid, like=beside)
    stress = beside * rates * flow.viscosity
    if les and (excess := les.modelled_wall_flux(u)) is not None:
        stress = stress + _along_z(excess[:, 0], flow.grid) * (rates > 0)
    return stress


def _pressure(u: Tensor, flow: NavierStokes, les: Any, t: Time) -> Tensor:
    """It is 0 in the dry cells, and has no mean over the others."""
    grid, force = flow.grid, checked_force(flow, u, t)
    if les:
        force = force + hold_flux(flow, les.modelled_force(u), share=0)
    source = operators.divergence(operators.seal(force.unbind(1), grid), grid)
    pressure = solve_poisson(source[:, None], grid)[:, 0]
    wet = bodies.field_of(bodies.wet_cells, grid, like=u)
    level = volumes.mean(pressure * wet, grid) / volumes.mean(wet, grid)
    return (pressure - level.view(-1, *[1] * grid.dimension)) * wet


def _force_on_body(u: Tensor, pressure: Tensor, flow: NavierStokes, les: Any) -> Tensor:
    """Gives all but a wall model's share: what the closed faces take, and no slip's remainder."""
    grid, velocity = flow.grid, velocity_of(u).unbind(1)
    momentum, taken = operators.momentum(velocity, grid, flow.viscosity), []
    for axis in grid.axes:
        whole = momentum[axis] - operators.slope_up(pressure, axis, grid)
        ghost = bodies.times(velocity[axis] * flow.viscosity, bodies.ghost_rates, grid, axis)
        taken.append(whole - bodies.outside(whole, axis, grid) + ghost)
    found = _total(torch.stack(taken, 1), grid)
    if les:
        # What a closure takes from the fluid along a periodic axis can only go into the body.
        lost = -_total(torch.stack(operators.seal(les.closure_force(u).unbind(1), grid), 1), grid)
        found = found + torch.stack([lost[:, 0], lost[:, 1] * grid.is_periodic(1)], 1)
    return found


def loads(u: Tensor, equation: Any, t: Time = 0.0) -> Tensor:
    """Float64 `(batch, 1, place)`: the `Loads` in a row. Only the stresses have a gradient."""
    flow = getattr(equation, "flow", equation)
    grid, les = flow.grid, None if equation is flow else equation
    no_slip = body_stress.no_slip_stress(u, flow)
    modelled = les.body_stress(u) if les else None
    on_links = (no_slip if modelled is None else modelled).mean(-1).double()
    on_walls = _stress_on_walls(u, flow, les)
    weights = constant(surface.stress_weights, flow.terms, like=on_links)
    stress = torch.cat([on_links, on_walls[..., 0]], 1) @ weights.T
    with torch.no_grad():
        pressure = _pressure(u, flow, les, t)
        excess = on_links - no_slip.mean(-1)
        force = _force_on_body(u, pressure, flow, les)
        force = force + excess @ constant(_link_areas, flow.terms, like=excess)
        x, y = constant(surface.pressure_cells, grid, like=u)
        beside = _along_z(pressure, grid)[:, x, y]
        on_surface = beside @ constant(surface.pressure_weights, grid, like=beside).T
    wall_drag = on_walls.sum((1, 2))[:, None] * grid.spacing[0]
    return torch.cat([force, wall_drag, stress, on_surface], 1)[:, None]


def moments(u: Tensor, equation: Any, t: Time = 0.0) -> Tensor:
    """The `loads`, and then the means along z of each component, of its square, and of `u v`."""
    grid, velocity = equation.grid, list(velocity_of(u).unbind(1))
    velocity += [torch.zeros_like(velocity[0])] * (3 - grid.dimension)
    flux = operators.mean_up(velocity[0], 1) * operators.mean_up(velocity[1], 0)
    products = [*velocity, *(part * part for part in velocity), flux]
    planes = torch.stack([_along_z(product, grid) for product in products], 1)
    return torch.cat([loads(u, equation, t), planes.flatten(1)[:, None]], 2)


def load_count(grid: Grid) -> int:
    return len(_FORCES) + 2 * surface.surface(grid).points.shape[1]


def mean_loads(moments: Tensor, grid: Grid) -> Loads:
    """The batch counts as samples of one flow."""
    row = moments.mean(0)[0, : load_count(grid)]
    return Loads(*row[: len(_FORCES)], *row[len(_FORCES) :].chunk(2))


def fields(moments: Tensor, grid: Grid) -> dict[str, Tensor]:
    """Gives the mean velocity, each rms and `uv`, as `(x, y)` at their `PLACES`."""
    mean = moments.mean(0)[0, load_count(grid) :].view(len(PLACES), *grid.shape[:2])
    velocity, squares, flux = mean[:3], mean[3:6], mean[6]
    rms = (squares - velocity.square()).clamp_min(torch.finfo(mean.dtype).tiny).sqrt()
    of_means = operators.mean_up(velocity[:1], 1) * operators.mean_up(velocity[1:2], 0)
    return dict(zip(PLACES, [*velocity, *rms, flux - of_means[0]], strict=True))


def interpolation(grid: Grid, name: str, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Gives the columns, rows and weights that take one of the `fields` to points."""
    lines = [
        body_stress.lines_of(grid, axis if on_faces else CENTRES)[axis]
        for axis, on_faces in enumerate(PLACES[name])
    ]
    x, y, weights = body_stress.bilinear(grid, lines, points)
    if grid.walls and PLACES[name][1]:
        # The faces on the lower wall are not stored, and hold 0.
        weights = weights * (points[1] / lines[1][0]).clip(max=1)
    return x, y, weights
