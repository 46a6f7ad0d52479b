"""The continuous adjoint: gradients from a second solve, backward in time."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ncl.config.training import Integration
from ncl.errors import InputError
from ncl.learning.dependencies import Dependencies
from ncl.learning.ode import member_sizes, solve_unit_interval

_LARGEST_DRIFT = 0.1


def _norm(errors: tuple[Tensor, ...]) -> Tensor:
    state, adjoint, *shared = errors
    sizes = [member_sizes(state), member_sizes(adjoint), *(member_sizes(e[None]) for e in shared)]
    return torch.cat(sizes).max()


def _check_retraced(found: Tensor, start: Tensor, end: Tensor, atol: float) -> None:
    size = torch.maximum(member_sizes(start), member_sizes(end))
    if not (member_sizes(found - start) <= _LARGEST_DRIFT * size + atol).all():
        warnings.warn(
            "The adjoint's gradient is unreliable: solving backward in time missed the start by "
            f"over {_LARGEST_DRIFT:.0%}. Use shorter intervals, or gradient: checkpointed.",
            RuntimeWarning,
            stacklevel=1,
        )


class Adjoint(Function):
    """Takes the `tensors` of the dependencies last, so that autograd asks for their gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        slope: Callable[[Tensor], Tensor],
        dependencies: Dependencies,
        how: Integration,
        start: Tensor,
        span: Tensor,
        *tensors: Tensor,
    ) -> Tensor:
        end = solve_unit_interval(lambda state: span * slope(state), start, how)
        ctx.dependencies, ctx.how = dependencies, how
        ctx.save_for_backward(start, end, span, *tensors)
        return end

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise InputError(
                "the adjoint has no second derivatives. Use gradient: direct or checkpointed."
            )
        start, end, span, *_ = ctx.saved_tensors
        timed = ctx.needs_input_grad[4]
        span = span.detach().requires_grad_(timed)
        leaves = [*[span] * timed, *ctx.dependencies.leaves]

        def slopes(values: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            with torch.enable_grad():
                state = values[0].detach().requires_grad_()
                value = span * ctx.dependencies.evaluate(state)
                # A force may be a constant, or may read a graph that is used again.
                pulls = torch.autograd.grad(
                    value.requires_grad_(),
                    [state, *leaves],
                    -values[1],
                    retain_graph=True,
                    materialize_grads=True,
                )
            return value, *pulls

        last = (end, gradient, *map(torch.zeros_like, leaves))
        found, of_start, *others = solve_unit_interval(slopes, last, ctx.how, _norm, backward=True)
        _check_retraced(found, start, end, ctx.how.atol)
        return None, None, None, of_start, *[None] * (not timed), *others
