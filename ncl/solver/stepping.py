"""Chooses the fastest valid way to step an equation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.compiler.rehearsal import rehearse
from ncl.solver import checks
from ncl.solver.clock import Time, later
from ncl.solver.equations import Equation, fused_form, is_equation
from ncl.solver.fused import FusedStepper
from ncl.solver.methods import TABLEAUS, step
from ncl.solver.spectral import SpectralStepper
from ncl.solver.steppers import StaggeredStepper, Stepper

# Fewer steps of an LES do not repay the fused stepper's buffers and graphs.
_FEWEST_FUSED_STEPS = 32
# A rehearsal takes a second stepper, for which a larger state may leave no room.
_MOST_REHEARSED_NUMBERS = 2**25


def kind_of(equation: Equation, u: Tensor) -> tuple[object, ...]:
    """Within one job, steps of one kind mostly run the same kernels."""
    return type(equation), type(getattr(equation, "closure", None)), u.shape


def make_stepper(equation: Equation, u: Tensor, t: Time = 0.0) -> Stepper:
    """Returns the fastest valid stepper, which takes `u` over and overwrites it."""
    if u.numel() <= _MOST_REHEARSED_NUMBERS:
        kind = kind_of(equation, u)
        rehearse(lambda: make_stepper(equation, u.clone(), t).advance(0.0, 1), u.device, kind)
    if form := fused_form(equation, u):
        return FusedStepper(equation, form, u.contiguous(), t)
    return StaggeredStepper(equation, u, t)


# Those of a DNS. Each takes a staggered velocity, or the `state` of an earlier stepper.
SCHEMES: dict[str, Callable[[Any, Tensor], Stepper]] = {
    "staggered": make_stepper,
    "spectral": SpectralStepper,
}


def _can_fuse(equation: Equation, u: Tensor, steps: int, t: Time) -> bool:
    """The fused stepper works in place, so nothing may need a gradient."""
    if not (form := fused_form(equation, u)):
        return False
    if form.has_closure:
        is_captured = u.is_cuda and torch.cuda.is_current_stream_capturing()
        return steps >= _FEWEST_FUSED_STEPS and not (torch.is_grad_enabled() or is_captured)
    if not torch.is_grad_enabled():
        return True
    is_learned = form.calls_a_function and any(push.requires_grad for push in form.pushes(u, t))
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
    """Returns the state after `steps` time steps of size `dt` from `t`, by the fastest valid path.

    `u` is `(batch, component, *grid.shape)`, and is left intact. The `method` is Wray's of third
    order, or `"rk4"`, and a negative `dt` goes back in time. The result is differentiable to any
    order. After one call to warm up, a CUDA graph of your own can capture it.
    """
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
