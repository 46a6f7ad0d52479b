"""Explicit Runge-Kutta steps that project the state at every stage."""

from typing import Protocol, TypeAlias, cast

import torch
from torch import Tensor

from ncl import kernels
from ncl.errors import InputError
from ncl.solver import checks, differentiable
from ncl.solver.clock import Clock, Time, later
from ncl.solver.equations import (
    LES,
    Equation,
    NavierStokes,
    checked_force,
    checked_projection,
    hold_flux,
    is_equation,
)
from ncl.solver.fused import FusedStepper, fused_step

# One row per stage after the first, then the weights.
Tableau: TypeAlias = tuple[tuple[float, ...], ...]
TABLEAUS: dict[str, Tableau] = {
    "wray": ((8 / 15,), (1 / 4, 5 / 12), (1 / 4, 0, 3 / 4)),
    "rk4": ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}
# Fewer steps of an LES do not repay the fused stepper's buffers and graphs.
_FEWEST_FUSED_STEPS = 32
_Known: TypeAlias = NavierStokes | LES


def step(
    equation: Equation, u: Tensor, dt: float | Tensor, t: Time = 0.0, method: str = "wray"
) -> Tensor:
    """One step from `t`. A tensor `dt` or `t` holds one value, or one per member of the batch."""
    u = hold_flux(equation, u)
    if method == "wray" and _has_kernels(equation, u) and _is_plain(dt, u):
        sizes = dt if isinstance(dt, Tensor) else u.new_full([1], dt)
        return fused_step(cast(_Known, equation), u, differentiable.per_member(sizes, u), t)
    stage, now, slopes = u, t, []
    for row in TABLEAUS[method]:
        slopes.append(checked_force(equation, stage, now))
        stage = checked_projection(equation, differentiable.combine(u, dt, row, slopes))
        now = later(t, dt, sum(row), equation, u)
    return stage


def _has_kernels(equation: Equation, u: Tensor) -> bool:
    """Whether the fused stages know this equation, which a subclass may have changed."""
    flow = equation.flow if type(equation) is LES else equation
    if type(flow) is not NavierStokes or flow.has_tensors:
        return False
    flow.grid.check_velocity(u)
    return kernels.available(u)


def _is_plain(dt: float | Tensor, u: Tensor) -> bool:
    if not isinstance(dt, Tensor):
        return True
    return (dt.dtype, dt.device) == (u.dtype, u.device) and not dt.requires_grad


def _can_fuse(equation: Equation, u: Tensor, steps: int, t: Time) -> bool:
    """The fused stepper works in place, so nothing may need a gradient."""
    if not _has_kernels(equation, u):
        return False
    if not isinstance(equation, NavierStokes):
        is_captured = u.is_cuda and torch.cuda.is_current_stream_capturing()
        return steps >= _FEWEST_FUSED_STEPS and not (torch.is_grad_enabled() or is_captured)
    if not torch.is_grad_enabled():
        return True
    is_learned = callable(equation.forcing) and equation.applied_force(u, t).requires_grad
    return not (u.requires_grad or is_learned)


def advance(
    equation: Equation,
    u: Tensor,
    dt: float | Tensor,
    steps: int = 1,
    *,
    t: Time = 0.0,
    method: str = "wray",
) -> Tensor:
    """The state after `steps` steps of size `dt` from `t`. Differentiable; leaves `u` intact."""
    if method not in TABLEAUS:
        raise InputError(f"method must be one of {', '.join(TABLEAUS)}, not {method!r}")
    if not is_equation(equation):
        raise InputError(f"equation must have force and project, unlike {equation!r}")
    if not checks.is_whole(steps) or steps < 0:
        raise InputError(f"steps must be a whole number and not be negative, not {steps!r}")
    checks.check_state(u)
    steps = int(steps)
    if isinstance(dt, Tensor):
        checks.check_values("dt", dt)
        dt = dt.to(u)
    else:
        checks.check_number("dt", dt)
    if isinstance(t, Tensor):
        checks.check_values("t", t)
    else:
        checks.check_number("t", t)
    if not isinstance(dt, Tensor) and method == "wray" and _can_fuse(equation, u, steps, t):
        stepper = make_stepper(equation, u.clone(memory_format=torch.contiguous_format), t)
        stepper.advance(dt, steps)
        return stepper.u
    for index in range(steps):
        u = step(equation, u, dt, later(t, dt, index, equation, u), method)
    return u


class Stepper(Protocol):
    """Owns the state of an equation, and steps it with Wray's method."""

    u: Tensor
    clock: Clock

    def advance(self, dt: float, steps: int) -> None: ...

    def tendency(self) -> Tensor:
        """`P F(u)`, valid until the next call."""


class ReferenceStepper:
    def __init__(self, equation: Equation, u: Tensor, t: Time = 0.0) -> None:
        self.equation, self.u, self.clock = equation, u, Clock(equation, u, t)

    @torch.no_grad()
    def advance(self, dt: float, steps: int) -> None:
        self.clock.set_step(dt)
        for _ in range(steps):
            self.u = step(self.equation, self.u, dt, self.clock.now)
            self.clock.forward(1)

    @torch.no_grad()
    def tendency(self) -> Tensor:
        return self.equation.project(checked_force(self.equation, self.u, self.clock.now))


def make_stepper(equation: Equation, u: Tensor, t: Time = 0.0) -> Stepper:
    """The fastest valid stepper. It takes `u` over and may overwrite it."""
    if _has_kernels(equation, u):
        return FusedStepper(cast(_Known, equation), u.contiguous(), t)
    return ReferenceStepper(equation, u, t)
