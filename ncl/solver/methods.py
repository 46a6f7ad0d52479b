"""Explicit Runge-Kutta steps that project the state at every stage, and that autograd follows."""

from typing import TypeAlias

from torch import Tensor

from ncl.solver import differentiable, stencils
from ncl.solver.clock import Time, later
from ncl.solver.equations import Equation, checked_force, checked_projection, fused_form, hold_flux

# One row per stage after the first, then the weights.
Tableau: TypeAlias = tuple[tuple[float, ...], ...]
TABLEAUS: dict[str, Tableau] = {
    "wray": ((8 / 15,), (1 / 4, 5 / 12), (1 / 4, 0, 3 / 4)),
    "rk4": ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}
# The shares of a step at which Wray's second and third stage take their forces.
WRAY_TIMES = (8 / 15, 2 / 3)


def _is_plain(dt: float | Tensor, u: Tensor) -> bool:
    """The fused stages give no gradient to `dt`."""
    if not isinstance(dt, Tensor):
        return True
    return (dt.dtype, dt.device) == (u.dtype, u.device) and not dt.requires_grad


def step(
    equation: Equation, u: Tensor, dt: float | Tensor, t: Time = 0.0, method: str = "wray"
) -> Tensor:
    """Takes one step from `t`. A tensor `dt` or `t` holds one value, or one for each member."""
    u = hold_flux(equation, u)
    if method == "wray" and (form := fused_form(equation, u)) and _is_plain(dt, u):
        dt = differentiable.per_member(dt if isinstance(dt, Tensor) else u.new_full([1], dt), u)
        u, base = differentiable.stage(form.terms, stencils.WRAY_FIRST, u, dt, u, form.pushes(u, t))
        for weight, share in zip(stencils.WRAY_LATER, WRAY_TIMES, strict=True):
            u = u if form.flux_past_body is None else hold_flux(equation, u)
            pushes = form.pushes(u, later(t, dt, share, equation, u))
            [u] = differentiable.stage(form.terms, (weight,), u, dt, base, pushes)
        return u if form.flux_past_body is None else hold_flux(equation, u)
    stage, now, slopes = u, t, []
    for row in TABLEAUS[method]:
        slopes.append(checked_force(equation, stage, now))
        stage = checked_projection(equation, differentiable.combine(u, dt, row, slopes))
        now = later(t, dt, sum(row), equation, u)
    return stage
