"""What scalars add to the statistics between walls: their profiles, and their Nusselt numbers.

A quantity of the scalar `T` has a name such as `rms:T`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import diagnostics, rows, volumes
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.operators import mean_down, mean_up, slope_up, total
from ncl.solver.scalars import Scalar


class Budget(NamedTuple):
    """Moments of the velocity or of a scalar. One of the whole box is repeated in each row.

    A scalar's are taken from its `middle` value. The modelled ones are what a closure and a wall
    model add, and `modelled_wall_flux` goes into the walls, from the first row and the last.
    """

    mean: Tensor
    square: Tensor
    flux: Tensor
    dissipation: Tensor
    modelled_source: Tensor
    modelled_work: Tensor
    modelled_wall_flux: Tensor


def _plane_mean(field: Tensor) -> Tensor:
    return field.mean([axis for axis in range(1, field.ndim) if axis != 2]).double()


def _conduction(scalar: Scalar, beside: Tensor, grid: Grid) -> list[Tensor]:
    """Gives each wall's flux into the fluid, from the rows `(batch, x, wall, ...)` beside them."""
    terms = zip(scalar.conductances(grid), scalar.wall_values, scalar.inflows, strict=True)
    return [
        (value - scalar.middle - beside[:, :, wall]) * rate + inflow
        for wall, (rate, value, inflow) in enumerate(terms)
    ]


def _dissipation(field: Tensor, scalar: Scalar, grid: Grid) -> Tensor:
    """Gives the mean of `diffusivity |grad T|^2`, with the half cells at the walls."""
    along = total(slope_up(field, a, grid).square() for a in grid.axes[::2])
    across = _plane_mean(slope_up(field, 1, grid).square())
    sums = (
        volumes.mean(along, grid)
        + across @ constant(rows.gaps, grid, like=across) / grid.lengths[1]
    )
    if not scalar.diffusivity:
        return 0 * sums
    fluxes = _conduction(scalar, field[:, :, :: grid.shape[1] - 1], grid)
    shares = rows.heights(grid)[[0, -1]] / (2 * grid.lengths[1] * scalar.diffusivity)
    at_walls = (q.square().flatten(1).mean(1) * s for q, s in zip(fluxes, shares, strict=True))
    return sums * scalar.diffusivity + total(at_walls)


def budget_moments(
    u: Tensor, flow: NavierStokes, modelled: Tensor | None, wall_flux: Tensor | None
) -> Tensor:
    """Gives the `Budget` of the velocity along x, and those of the scalars, in one tensor."""
    grid, nothing = flow.grid, u.new_zeros(len(u), flow.grid.shape[1], dtype=torch.float64)

    def at_walls(component: int) -> Tensor:
        if wall_flux is None:
            return nothing
        lower, upper = _plane_mean(wall_flux[:, component]).split(1, 1)
        return torch.cat([lower, nothing[:, 2:], upper], 1)

    def everywhere(value: Tensor) -> Tensor:
        return nothing + value[:, None]

    viscous = everywhere(2 * flow.viscosity * diagnostics.enstrophy(u, grid))
    work = nothing if modelled is None else everywhere(diagnostics.inner(u, modelled, grid))
    found = [Budget(nothing, nothing, nothing, viscous, nothing, work, at_walls(0))]
    for component, scalar in enumerate(flow.scalars, grid.dimension):
        field, source, work = u[:, component] - scalar.middle, nothing, nothing
        if modelled is not None:
            source = _plane_mean(modelled[:, component])
            work = everywhere(volumes.mean(field * modelled[:, component], grid))
        variance, mean = torch.var_mean(field, [1 + a for a in grid.axes if a != 1], correction=0)
        square = variance.double() + mean.double().square()
        flux = _plane_mean(u[:, 1] * mean_up(field, 1))
        dissipation = everywhere(_dissipation(field, scalar, grid))
        found.append(
            Budget(mean.double(), square, flux, dissipation, source, work, at_walls(component))
        )
    return torch.stack([moment for budget in found for moment in budget], 1)


def budgets_of(moments: Tensor) -> list[Budget]:
    """Averages what `budget_moments` gives over its batch."""
    return [Budget(*block) for block in moments.mean(0).split(len(Budget._fields))]


def modelled_flux(source: Tensor, into_walls: Tensor, grid: Grid) -> Tensor:
    """Gives the upward flux at the centres that has this source, and this share of the walls.

    A closure that does not conserve the field draws the rest evenly from both walls.
    """
    gains = source * constant(rows.heights, grid, like=source)
    from_below = (gains.sum() + into_walls[-1] - into_walls[0]) / 2
    return from_below - gains.cumsum(0) + gains / 2


def _folded(profile: Tensor, sign: int) -> Tensor:
    return (profile + sign * profile.flip(0)) / 2


def scalar_profiles(budget: Budget, scalar: Scalar, grid: Grid, folds: bool) -> dict[str, Tensor]:
    """Gives the mean, the rms, and the resolved and the modelled flux along y, in every row."""
    mean, variance = budget.mean, budget.square - budget.mean.square()
    fluxes = {
        "flux": mean_down(budget.flux[None], 0)[0],
        "modelled_flux": modelled_flux(budget.modelled_source, budget.modelled_wall_flux, grid),
    }
    if folds:
        heights = constant(rows.heights, grid, like=mean)
        level = 0 if scalar.is_held.all() else mean @ heights / grid.lengths[1]
        mean, variance = level + _folded(mean - level, scalar.parity), _folded(variance, 1)
        fluxes = {name: _folded(flux, -scalar.parity) for name, flux in fluxes.items()}
    rms = variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt()
    found = {"mean": mean + scalar.middle, "rms": rms, **fluxes}
    return {f"{quantity}:{scalar.name}": values for quantity, values in found.items()}


def _at_walls(budget: Budget, scalar: Scalar, grid: Grid) -> tuple[Tensor, Tensor]:
    """Gives each wall's mean value, and its whole flux into the fluid."""
    beside = budget.mean[:: grid.shape[1] - 1]
    conducted = torch.cat(_conduction(scalar, beside[None, None], grid))[:, 0]
    halves = constant(rows.heights, grid, like=beside)[:: grid.shape[1] - 1] / 2
    values = beside + conducted * halves / scalar.diffusivity
    return values, conducted - budget.modelled_wall_flux[:: grid.shape[1] - 1]


def _through_the_gap(
    budget: Budget, scalar: Scalar, of_velocity: Budget, flow: NavierStokes
) -> tuple[Tensor, dict[str, Tensor]]:
    """Gives the difference between the walls, and the upward flux by each route."""
    grid, height = flow.grid, flow.grid.lengths[1]
    values, inflows = _at_walls(budget, scalar, grid)
    difference, shares = values[0] - values[1], constant(rows.heights, grid, like=values) / height
    modelled = modelled_flux(budget.modelled_source, budget.modelled_wall_flux, grid) @ shares
    unresolved = scalar.diffusivity * difference / height + modelled
    resolved = mean_down(budget.flux[None], 0)[0] @ shares
    fluxes = {"nusselt": (inflows[0] - inflows[1]) / 2, "by_flux": unresolved + resolved}
    if not (scalar.source or any(scalar.mean_gradient)):
        from_walls = -budget.modelled_wall_flux[:: grid.shape[1] - 1] @ values / height
        destroyed = budget.dissipation[0] - budget.modelled_work[0] + from_walls
        fluxes["by_scalar_dissipation"] = destroyed * height / difference
    buoyant = [other for other in flow.scalars if other.buoyancy]
    if flow.is_free_convection and buoyant == [scalar] and not flow.drive.drag:
        dissipated = of_velocity.dissipation[0] - of_velocity.modelled_work[0]
        fluxes["by_dissipation"] = unresolved + dissipated / scalar.buoyancy
    return difference, fluxes


def _from_both_walls(
    budget: Budget, scalar: Scalar, velocities: Tensor, flow: NavierStokes
) -> tuple[Tensor, dict[str, Tensor]]:
    """Gives the walls' difference from the bulk, and a wall's flux by each route."""
    grid, height = flow.grid, flow.grid.lengths[1]
    values, inflows = _at_walls(budget, scalar, grid)
    shares = constant(rows.heights, grid, like=values) / height
    weights = shares * velocities[0] if flow.is_driven else shares
    carried = total(velocities[a] @ shares * scalar.gradient_along(a) for a in grid.axes[::2])
    fluxes = {"nusselt": inflows.mean(), "by_flux": (carried - scalar.source) * height / 2}
    return values.mean() - budget.mean @ weights / weights.sum(), fluxes


def nusselt_numbers(
    budgets: list[Budget], velocities: Tensor, flow: NavierStokes
) -> dict[str, Tensor]:
    """Gives each scalar's `wall_flux`, its `nusselt` at the walls, and that by the other routes.

    `velocities` are the mean profiles of the components. In a steady state all routes agree.
    """
    found: dict[str, Tensor] = {}
    for budget, scalar in zip(budgets[1:], flow.scalars, strict=True):
        if not scalar.has_nusselt_number:
            continue
        if scalar.has_equal_walls:
            difference, fluxes = _from_both_walls(budget, scalar, velocities, flow)
        else:
            difference, fluxes = _through_the_gap(budget, scalar, budgets[0], flow)
        conduction = scalar.diffusivity * difference / flow.grid.lengths[1]
        found |= {f"{route}:{scalar.name}": flux / conduction for route, flux in fluxes.items()}
        found[f"wall_flux:{scalar.name}"] = fluxes["nusselt"]
    return found
