"""Differentiable rollouts. The equation, the solver and the kind of gradient are independent."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ncl.config.loading import validate
from ncl.config.training import ADAPTIVE, UNROLLED, Integration
from ncl.errors import InputError
from ncl.kernels.graphs import upload
from ncl.learning.dependencies import Dependencies
from ncl.solver import checks
from ncl.solver.clock import Time, as_time, is_timed, later
from ncl.solver.equations import Equation, checked_force, checked_projection, is_equation
from ncl.solver.methods import step


class _Ode:
    """A plain `du/dt = f(u)`."""

    def __init__(self, force: Callable[[Tensor], Tensor]) -> None:
        self.function = force

    def force(self, u: Tensor) -> Tensor:
        return checks.checked_result(self.function(u), u, "equation", self.function)

    def project(self, u: Tensor) -> Tensor:
        return u


def rollout(
    equation: Equation | Callable[[Tensor], Tensor], u: Tensor, times: Any, **settings: Any
) -> Tensor:
    """Returns the states `(batch, time, ...)` at `times`, the first of which is that of `u`.

    `equation` has `force` and `project`, or is any function or module that gives `du/dt = f(u)`. It
    returns the shape of its argument, and must not change it. `u` holds floating-point numbers, and
    its first axis is the batch. `times` is `(time,)`, or `(batch, time)` to give each member its
    own, on any device.

    The `settings` are `solver`, `gradient`, `substeps`, `rtol`, `atol` and `max_steps`, as under
    `posterior` in a config. Gradients reach `u`, `times` and every tensor that the equation reads.
    The adjoint has no second derivatives.
    """
    if not (is_equation(equation) or callable(equation)):
        raise InputError(
            f"equation must have force and project, or be a function, unlike {equation!r}"
        )
    checks.check_state(u)
    if not u.ndim:
        raise InputError("u has no axes, but its first axis must be the batch")
    stamps = _as_stamps(times)
    if stamps.ndim not in (1, 2) or (stamps.ndim == 2 and len(stamps) not in (1, len(u))):
        raise InputError(f"times must be (time,) or ({len(u)}, time), not {tuple(stamps.shape)}")
    if not stamps.shape[-1]:
        raise InputError("times is empty, but must start with the time of u")
    intervals = upload(torch.atleast_2d(stamps).diff(), u.device).to(u.dtype)
    system: Any = equation if is_equation(equation) else _Ode(equation)  # type: ignore[arg-type]
    t = upload(stamps[..., 0], u.device) if is_timed(system) else 0.0
    return torch.stack([u, *integrate(system, u, intervals, validate(Integration, settings), t)], 1)


def _as_stamps(times: Any) -> Tensor:
    if isinstance(times, Tensor):
        checks.check_values("times", times)
        # Differences of unsigned integers would wrap around.
        return times if times.is_floating_point() else times.double()
    if isinstance(times, list | tuple) and any(isinstance(t, Tensor | list | tuple) for t in times):
        # Converting the list as a whole would detach the tensors in it.
        return torch.stack([_as_stamps(time).to("cpu", torch.float64) for time in times])
    return _as_stamps(torch.as_tensor(times, dtype=torch.float64))


def _parameters(equation: Any) -> list[nn.Parameter]:
    """Those of the equation or of any module that it holds, even if only some states use them."""
    parts = [equation, *getattr(equation, "__dict__", {}).values()]
    found = (p for part in parts if isinstance(part, nn.Module) for p in part.parameters())
    return [p for p in found if p.requires_grad]


def _solver(
    equation: Equation, u: Tensor, how: Integration, t: Time
) -> Callable[[Tensor, Tensor, Time], Tensor]:
    """A function that advances each member of a batch by its own `dt`, from its own `t`."""
    if how.solver in UNROLLED:
        return partial(step, equation, method=how.solver)
    from ncl.learning.adjoint import Adjoint
    from ncl.learning.ode import solve_unit_interval

    def slope(state: Tensor, t: Time) -> Tensor:
        return checked_projection(equation, checked_force(equation, state, t))

    def unit_slope(
        function: Callable[..., Tensor], share: Tensor, state: Tensor, span: Tensor, t: Time
    ) -> Tensor:
        """In units of each member's own span, the whole batch runs from 0 to 1."""
        if is_timed(equation):
            t = as_time(t, state) + share * as_time(span, state)
        return span * function(state, t)

    first = t.detach() if isinstance(t, Tensor) else t
    by_adjoint = how.gradient == "adjoint" and torch.is_grad_enabled()
    found = Dependencies(slope, u, _parameters(equation), first) if by_adjoint else None

    def solve(state: Tensor, dt: Tensor, t: Time) -> Tensor:
        start = checked_projection(equation, state)
        span = dt.reshape(-1, *[1] * (state.ndim - 1))
        if found is None:
            along = partial(unit_slope, slope, span=span, t=t)
            return equation.project(solve_unit_interval(along, start, how))
        slopes = partial(unit_slope, slope), partial(unit_slope, found.evaluate)
        inputs = start, span, as_time(t, state), *found.tensors
        return equation.project(Adjoint.apply(*slopes, found.leaves, how, *inputs))

    return solve


def _random_state(device: torch.device) -> object:
    if device.type != "cuda":
        return torch.get_rng_state().numpy().tobytes()
    capturing = torch.cuda.is_current_stream_capturing()
    return None if capturing else torch.cuda.default_generators[device.index].get_offset()


def integrate(
    equation: Equation, u: Tensor, intervals: Tensor, how: Integration, t: Time = 0.0
) -> Iterable[Tensor]:
    """The state after each of the `(batch, interval)` spans of time, which start at `t`."""
    substeps = 1 if how.solver in ADAPTIVE else how.substeps or 1
    advance = _solver(equation, u, how, t)
    gradient = how.gradient if torch.is_grad_enabled() else None
    if gradient == "checkpointed":
        # Saving the generator's state would wait on the GPU, and rule out a CUDA graph.
        advance = partial(
            checkpoint, advance, use_reentrant=False, preserve_rng_state=not u.is_cuda
        )
    draws_anew = gradient == "adjoint" or (gradient == "checkpointed" and u.is_cuda)
    for dt in (intervals / substeps).T.contiguous():
        before = draws_anew and _random_state(u.device)
        for _ in range(substeps):
            u, t = advance(u, dt, t), later(t, dt, 1, equation, u)
        if draws_anew and _random_state(u.device) != before:
            warnings.warn(
                f"The equation draws random numbers, which gradient: {gradient} draws anew in its "
                "backward pass. Use gradient: direct for the gradient of this very rollout.",
                RuntimeWarning,
                stacklevel=1,
            )
        yield u
