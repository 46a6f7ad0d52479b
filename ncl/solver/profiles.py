"""The statistics of a flow between walls, as functions of the height."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver import budgets, mean_fields, rows
from ncl.solver.clock import Time
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid, velocity_of
from ncl.solver.operators import mean_down, mean_up
from ncl.solver.stencils import Terms


def folds(flow: NavierStokes | Terms) -> bool:
    """Whether the upper half of the flow mirrors the lower, so that profiles end in the middle."""
    return not any(flow.rotation[::2]) and all(scalar.parity for scalar in flow.scalars)


def _has_no_direction(flow: NavierStokes) -> bool:
    """Whether x and z are alike, as in convection in a square box."""
    grid = flow.grid
    is_square = (grid.shape[0], grid.lengths[0]) == (grid.shape[-1], grid.lengths[-1])
    is_level = not any(any(scalar.mean_gradient[::2]) for scalar in flow.scalars)
    is_free = flow.is_free_convection and not any(flow.rotation[::2])
    return grid.dimension == 3 and is_square and is_level and is_free


def profile_faces(flow: NavierStokes | Terms) -> np.ndarray:
    """Gives the faces of the rows that profiles have. A cell on the centre line counts half."""
    faces = flow.grid.face_positions(1)
    return np.minimum(faces[: len(faces) // 2 + 1], faces[-1] / 2) if folds(flow) else faces


def _has_budgets(flow: NavierStokes) -> bool:
    return bool(flow.scalars or any(flow.rotation))


def plane_moments(u: Tensor, grid: Grid) -> Tensor:
    """Float64 `(batch, moment, y)`: the means of each component, of its square, and of `u v`.

    Unlike variances, they may be averaged over time and over the batch.
    """
    grid.check_walls("a profile")
    grid.check_state(u)
    planes = [2 + a for a in grid.axes if a != 1]
    variances, means = torch.var_mean(velocity_of(u), planes, correction=0)
    # The solver's own flux, so that the mean stresses balance the driving force exactly.
    flux = (mean_up(u[:, 0], 1) * mean_up(u[:, 1], 0)).mean([1 + a for a in grid.axes if a != 1])
    squares = variances.double() + means.double().square()
    return torch.cat([means.double(), squares, flux[:, None].double()], 1)


def moments_of_a_run(u: Tensor, equation: Any, t: Time = 0.0) -> Tensor:
    """The `plane_moments`, and after them the mean force along x that the equation models.

    Its integral is the share of the closure and the wall model in the stress on the walls.
    With scalars or rotation, the `budget_moments` follow. A flow past a body is not homogeneous
    along x, and has the moments of `mean_fields` instead. Its pressure depends on the time `t`.
    """
    grid, flow = equation.grid, getattr(equation, "flow", equation)
    if grid.body:
        return mean_fields.moments(u, equation, t)
    moments, modelled = plane_moments(u, grid), None
    force = torch.zeros_like(moments[:, :1])
    if hasattr(equation, "modelled_force"):
        modelled = equation.modelled_force(u)
        force = modelled[:, :1].mean([2 + a for a in grid.axes if a != 1]).double()
    if not _has_budgets(flow):
        return torch.cat([moments, force], 1)
    wall_flux = None if modelled is None else equation.modelled_wall_flux(u)
    return torch.cat([moments, force, budgets.budget_moments(u, flow, modelled, wall_flux)], 1)


def _budgets(moments: Tensor, grid: Grid) -> list[budgets.Budget]:
    return budgets.budgets_of(moments[:, 2 * grid.dimension + 2 :])


def _modelled_force(moments: Tensor, grid: Grid) -> Tensor:
    """Averages it over the batch. The moments of data have none, so the sum is then 0."""
    return moments[:, 2 * grid.dimension + 1 :][:, :1].sum(1).mean(0)


def stored_moments(u: Tensor, flow: NavierStokes, t: Time, is_unfiltered: bool = False) -> Tensor:
    """Returns the moments for a trajectory to keep. In a box they have no rows.

    The fields around a body would be as large as a snapshot, so a DNS keeps only its loads.
    """
    if flow.grid.body:
        return (mean_fields.loads if is_unfiltered else mean_fields.moments)(u, flow, t)
    if (grid := flow.grid).walls:
        return moments_of_a_run(u, flow) if _has_budgets(flow) else plane_moments(u, grid)
    return u.new_empty(len(u), 2 * grid.dimension + 1, 0, dtype=torch.float64)


def _root(variance: Tensor) -> Tensor:
    """With slope zero, not infinity, where nothing fluctuates."""
    return variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt()


def _mirrored(moments: Tensor, grid: Grid) -> Tensor:
    """The moments of the flow's mirror image in y."""
    flipped, size = list(moments.flip(-1).unbind(1)), grid.dimension
    for index, sign in ((1, -1), (size + 1, 1), (2 * size, -1)):
        flipped[index] = sign * flipped[index].roll(-1, -1)
    return torch.stack(flipped, 1)


def _profile_heights(terms: Terms) -> np.ndarray:
    heights = np.diff(profile_faces(terms))
    return np.pad(heights, (0, terms.grid.shape[1] - len(heights)))


def profiles(moments: Tensor, flow: NavierStokes) -> dict[str, Tensor]:
    """`y`, `height`, `U`, `u_rms`, `v_rms`, `w_rms` in 3D, `uv`, and each scalar's profiles.

    `modelled_stress` is the shear stress of the closure and the wall model, with the sign of `-uv`.
    The batch counts as samples of one flow, and so do both halves of a flow that `folds`.
    """
    grid, size = flow.grid, flow.grid.dimension
    grid.check_walls("a profile")
    if not grid.is_mirrored:
        raise InputError("profiles fold the channel, so its faces must be symmetric in y")
    own = moments[:, : 2 * size + 2]
    mean = (torch.cat([own, _mirrored(own, grid)]) if folds(flow) else own).mean(0, keepdim=True)
    variances = mean[:, size : 2 * size] - mean[:, :size].square()
    if _has_no_direction(flow):
        # Rolls keep one orientation for longer than any average, and which one is chance.
        variances = (variances + variances.flip(1)) / 2
    rms = list(_root(variances).unbind(1))
    rms[1] = mean_down(rms[1], 0)
    heights = constant(rows.heights, grid, like=mean)
    of_velocity, *of_scalars = _budgets(moments, grid) if _has_budgets(flow) else [None]
    # In a flow that folds, both walls take the same stress.
    into_walls = of_velocity.modelled_wall_flux if of_velocity and not folds(flow) else 0 * heights
    columns = {
        "y": heights.cumsum(0) - heights / 2,
        "height": constant(_profile_heights, flow.terms, like=mean),
        "U": mean[0, 0],
        **{f"{name}_rms": value[0] for name, value in zip("uvw", rms, strict=False)},
        "uv": mean_down(mean[:, 2 * size] - mean_up(mean[:, 0], 0) * mean[:, 1], 0)[0],
        "modelled_stress": -budgets.modelled_flux(_modelled_force(mean, grid), into_walls, grid),
    }
    for budget, scalar in zip(filter(None, of_scalars), flow.scalars, strict=True):
        columns |= budgets.scalar_profiles(budget, scalar, grid, folds(flow))
    return {name: column[: len(profile_faces(flow)) - 1] for name, column in columns.items()}


def nusselt_numbers(moments: Tensor, flow: NavierStokes) -> dict[str, Tensor]:
    """Gives those of `budgets.nusselt_numbers`, if the flow has any scalar."""
    if not flow.scalars:
        return {}
    velocities = moments[:, : flow.grid.dimension].mean(0)
    return budgets.nusselt_numbers(_budgets(moments, flow.grid), velocities, flow)


def mean_dissipation(moments: Tensor, grid: Grid) -> float:
    """Gives the rate at which viscosity takes energy, for a flow with scalars."""
    return float(_budgets(moments, grid)[0].dissipation[0])


def wall_stress(moments: Tensor, grid: Grid, viscosity: float) -> tuple[Tensor, Tensor]:
    """The mean stress along x on both walls: that of no slip, and what is modelled besides.

    Their sum balances the force that drives a steady flow, whatever the closure and the wall model.
    """
    grid.check_walls("a profile")
    slopes = constant(rows.wall_slopes, grid, like=moments).abs()
    modelled = _modelled_force(moments, grid) @ constant(rows.heights, grid, like=moments)
    return viscosity * (moments[:, 0].mean(0) * slopes).sum() / 2, -modelled / 2


def friction_reynolds(moments: Tensor, grid: Grid, viscosity: float) -> Tensor:
    """`u_tau h / viscosity`, from the whole `wall_stress` and the half height `h`."""
    viscous, modelled = wall_stress(moments, grid, viscosity)
    return (viscous + modelled).abs().sqrt() * grid.lengths[1] / 2 / viscosity
