"""Differentiable rollouts. The equation, the solver and the kind of gradient are independent."""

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
from ncl.solver.equations import Equation
from ncl.solver.stepping import step


class _Ode:
    """A plain `du/dt = f(u)`."""

    def __init__(self, force: Callable[[Tensor], Tensor]) -> None:
        self.function = force

    def force(self, u: Tensor) -> Tensor:
        return self.function(u)

    def project(self, u: Tensor) -> Tensor:
        return u


def rollout(
    equation: Equation | Callable[[Tensor], Tensor], u: Tensor, times: Any, **settings: Any
) -> Tensor:
    """The states `(batch, time, ...)` at `times`, the first of which is that of `u`.

    `times` is `(time,)`, or `(batch, time)` to give each member its own stamps; it may live on
    any device. `equation` has `force` and `project`, or is a function or module `f(u)`.
    `settings` are `solver`, `gradient`, `substeps`, `rtol`, `atol` and `max_steps`.
    """
    stamps = torch.as_tensor(times, dtype=None if torch.is_tensor(times) else torch.float64)
    if stamps.ndim not in (1, 2) or (stamps.ndim == 2 and len(stamps) not in (1, len(u))):
        raise InputError(f"times must be (time,) or ({len(u)}, time), not {tuple(stamps.shape)}")
    intervals = upload(torch.atleast_2d(stamps).diff(), u.device).to(u.dtype)
    is_equation = hasattr(equation, "force") and hasattr(equation, "project")
    system: Any = equation if is_equation else _Ode(equation)  # type: ignore[arg-type]
    return torch.stack([u, *integrate(system, u, intervals, validate(Integration, settings))], 1)


def _parameters(equation: Any) -> list[nn.Parameter]:
    """Those of the equation or of any module that it holds, which the adjoint must be told of."""
    parts = [equation, *vars(equation).values()]
    found = (p for part in parts if isinstance(part, nn.Module) for p in part.parameters())
    return list(dict.fromkeys(p for p in found if p.requires_grad))


def integrate(
    equation: Equation, u: Tensor, intervals: Tensor, how: Integration
) -> Iterable[Tensor]:
    """The state after each of the `(batch, interval)` spans of time."""
    substeps = 1 if how.solver in ADAPTIVE else how.substeps or 1
    if how.solver in UNROLLED:
        advance = partial(step, equation, method=how.solver)
    else:
        from ncl.learning.ode import solve

        parameters = _parameters(equation)
        if (
            how.gradient == "adjoint"
            and not parameters
            and not u.requires_grad
            and torch.is_grad_enabled()
        ):
            raise InputError(
                "the adjoint finds no parameters: pass the closure as a torch.nn.Module"
            )
        advance = partial(solve, equation, how=how, parameters=parameters)
    if how.gradient == "checkpointed" and torch.is_grad_enabled():
        # Saving the generator's state would wait on the GPU, and rule out a CUDA graph.
        advance = partial(
            checkpoint, advance, use_reentrant=False, preserve_rng_state=not u.is_cuda
        )
    for dt in (intervals / substeps).T.contiguous():
        for _ in range(substeps):
            u = advance(u, dt)
        yield u
