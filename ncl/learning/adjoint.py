"""The continuous adjoint: gradients from a second solve, backward in time."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ncl.config.training import Integration
from ncl.errors import InputError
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
    """Takes the `tensors` of the dependencies last, so that autograd asks for their gradients.

    Both slopes are called as `slope(share, state, span, t)`, for a share of the span that starts
    at `t`. The graph of `traced` ends at its arguments and at the `leaves`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        slope: Callable[..., Tensor],
        traced: Callable[..., Tensor],
        leaves: list[Tensor],
        how: Integration,
        start: Tensor,
        span: Tensor,
        t: Tensor,
        *tensors: Tensor,
    ) -> Tensor:
        end = solve_unit_interval(partial(slope, span=span, t=t), start, how)
        ctx.traced, ctx.leaves, ctx.how = traced, leaves, how
        ctx.save_for_backward(start, end, span, t, *tensors)
        return end

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise InputError(
                "the adjoint has no second derivatives. Use gradient: direct or checkpointed."
            )
        start, end, span, t, *_ = ctx.saved_tensors
        span, t = (
            time.detach().requires_grad_(is_needed)
            for time, is_needed in zip((span, t), ctx.needs_input_grad[5:7], strict=True)
        )
        leaves = [*(time for time in (span, t) if time.requires_grad), *ctx.leaves]

        def slopes(share: Tensor, values: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            with torch.enable_grad():
                state = values[0].detach().requires_grad_()
                value = ctx.traced(share, state, span, t)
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
        of_times = [others.pop(0) if time.requires_grad else None for time in (span, t)]
        return None, None, None, None, of_start, *of_times, *others
