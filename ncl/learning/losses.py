"""The losses of both training stages."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias

import torch
from torch import Tensor

from ncl import kernels
from ncl.config.training import Posterior, Prior
from ncl.learning.rollout import integrate
from ncl.solver import diagnostics, volumes
from ncl.solver.clock import Time
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.grid import Grid

# A user's loss of a prediction and its target, which takes the place of the squared error.
Comparison: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def squared_errors(value: Tensor, truth: Tensor, kind: str) -> Tensor:
    """One error per member of the batch: plain if `squared`, else relative to the truth."""
    error, size = (x.square().reshape(len(x), -1).mean(1) for x in (value - truth, truth))
    return error / size.clamp_min(torch.finfo(size.dtype).tiny) if kind != "squared" else error


def prior_loss(
    closure: Callable[[Tensor], Tensor],
    flow: NavierStokes,
    training: Prior,
    u: Tensor,
    target: Tensor,
    own: Comparison | None = None,
) -> Tensor:
    """One norm over the whole batch, so that strong commutators weigh more."""
    force = flow.project(closure(u)) if training.projected else closure(u)
    if own:
        return own(force, target)
    force, target = (volumes.weighted(field, flow.grid)[None] for field in (force, target))
    return squared_errors(force, target, training.loss)[0]


def _log_spectrum(u: Tensor, grid: Grid) -> Tensor:
    shells = diagnostics.spectrum(u, grid)[1][:, 1 : diagnostics.highest_full_shell(grid) + 1]
    # The floor keeps shells that hold only round-off from ruling the loss.
    return (shells + 1e-10 * shells.sum(1, keepdim=True)).log()


def integral_terms(v: Tensor, u: Tensor, grid: Grid, training: Posterior) -> list[Tensor]:
    """The weighted errors of quantities that integrate over the box."""
    terms = []
    if training.energy_weight:
        values, truths = (diagnostics.energy(x, grid) for x in (v, u))
        terms.append(training.energy_weight * squared_errors(values, truths, training.loss))
    if training.enstrophy_weight:
        values, truths = (diagnostics.enstrophy(x, grid) for x in (v, u))
        terms.append(training.enstrophy_weight * squared_errors(values, truths, training.loss))
    if training.spectrum_weight:
        values, truths = (_log_spectrum(x, grid) for x in (v, u))
        terms.append(training.spectrum_weight * squared_errors(values, truths, "squared"))
    return [term.mean() for term in terms]


def _errors(v: Tensor, u: Tensor, grid: Grid, training: Posterior) -> Tensor:
    return squared_errors(volumes.weighted(v, grid), volumes.weighted(u, grid), training.loss)


def state_loss(
    v: Tensor, u: Tensor, grid: Grid, training: Posterior, own: Comparison | None = None
) -> Tensor:
    """The mean error of a batch of forecasts, or the user's own loss, plus the integral terms."""
    error = own(v, u) if own else _errors(v, u, grid, training).mean()
    return sum(integral_terms(v, u, grid, training), error)


def posterior_loss(
    equation: Equation,
    grid: Grid,
    training: Posterior,
    windows: Tensor,
    intervals: Tensor,
    t: Time = 0.0,
    own: Comparison | None = None,
) -> Tensor:
    """The mean error of rollouts that start from the first snapshot of each window."""
    # The adjoint finds its tensors by watching each use of them.
    with nullcontext() if training.gradient == "adjoint" else kernels.shared_weights():
        start = windows[:, 0].contiguous()
        states = torch.stack(list(integrate(equation, start, intervals, training, t)), 1)
    v, u = states.flatten(0, 1), windows[:, 1:].flatten(0, 1)
    errors = _errors(v, u, grid, training)
    loss = sum(integral_terms(v, u, grid, training), own(v, u) if own else errors.mean())
    if training.segments > 1:
        # A segment's last snapshot is the next one's start, so its error there is the jump.
        jumps = errors.view(-1, training.segments, states.shape[1])[:, :-1, -1]
        ends = (x[:, -1].unflatten(0, (-1, training.segments))[:, :-1] for x in (states, windows))
        jump = own(*(end.flatten(0, 1) for end in ends)) if own else jumps.mean()
        loss = loss + training.continuity_weight * jump
    return loss
