"""The losses of both training stages."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias

import torch
from torch import Tensor

from ncl import kernels
from ncl.config.training import Posterior, Prior
from ncl.learning.rollout import integrate
from ncl.solver import diagnostics
from ncl.solver.clock import Time
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.grid import Grid

# A user's loss of a prediction and its target, which takes the place of the squared error.
Comparison: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def squared_errors(value: Tensor, truth: Tensor, kind: str, scale: Tensor | None = None) -> Tensor:
    """One error per member of the batch: plain if `squared`, else relative to the `scale`.

    That is the truth by default.
    """
    parts = (value - truth, truth if scale is None else scale)
    error, size = (x.square().reshape(len(x), -1).mean(1) for x in parts)
    return error / size.clamp_min(torch.finfo(size.dtype).tiny) if kind != "squared" else error


def _mean(errors: list[Tensor]) -> Tensor:
    """The velocity and each scalar count alike."""
    return torch.stack(errors).mean(0) if len(errors) > 1 else errors[0]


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
    fields = zip(*(diagnostics.by_field(each, flow.grid) for each in (force, target)), strict=True)
    return _mean(
        [squared_errors(own[None], truth[None], training.loss)[0] for own, truth in fields]
    )


def _log_spectrum(u: Tensor, grid: Grid) -> Tensor:
    """Gives `(batch, field, shell)`."""
    spectra = diagnostics.spectrum(u, grid)[1][:, None]
    if u.shape[1] > grid.dimension:
        spectra = torch.cat([spectra, diagnostics.scalar_spectra(u, grid)], 1)
    shells = spectra[..., 1 : diagnostics.highest_full_shell(grid) + 1]
    # The floor keeps shells that hold only round-off from ruling the loss.
    return (shells + 1e-10 * shells.sum(-1, keepdim=True)).log()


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
    values, truths = diagnostics.by_field(v, grid), diagnostics.by_field(u, grid)
    scales = diagnostics.by_field(u, grid, centred=True) if len(truths) > 1 else truths
    fields = zip(values, truths, scales, strict=True)
    return _mean(
        [squared_errors(value, truth, training.loss, scale) for value, truth, scale in fields]
    )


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
