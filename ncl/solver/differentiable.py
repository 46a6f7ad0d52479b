"""Compiled operators with compiled gradients.

Linear operators differentiate to any order through themselves. The force does so through the
reference path, which its backward pass takes whenever a graph of that pass is wanted.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ncl.kernels.compiler.backends import Stencil, available, run, run_reference
from ncl.solver import stencils
from ncl.solver.grid import Grid
from ncl.solver.poisson import solve_poisson
from ncl.solver.stencils import Terms


def _run_backward(stencil: Stencil, setting: Hashable, *inputs: Tensor) -> Sequence[Tensor]:
    fast = not torch.is_grad_enabled() and all(map(available, inputs))
    return (run if fast else run_reference)(stencil, setting, *inputs)


class _Force(Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, body_force: Tensor, terms: Terms) -> Tensor:
        ctx.save_for_backward(u)
        ctx.terms = terms
        return run(stencils.force, terms, u, body_force)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        [u] = ctx.saved_tensors
        return _run_backward(stencils.force_transpose, ctx.terms, u, gradient)[0], None, None


def force(u: Tensor, body_force: Tensor, terms: Terms) -> Tensor:
    if available(u):
        return _Force.apply(u, body_force, terms)
    return run_reference(stencils.force, terms, u, body_force)[0]


def _project_with(apply: Stencil, u: Tensor, grid: Grid) -> Tensor:
    [source] = apply(stencils.divergence, grid, u)
    return apply(stencils.correct, grid, u, solve_poisson(source, grid))[0]


class _Project(Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, grid: Grid) -> Tensor:
        ctx.grid = grid
        return _project_with(run, u, grid)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return project(gradient, ctx.grid), None


def project(u: Tensor, grid: Grid) -> Tensor:
    """The orthogonal projection onto divergence-free fields, which is its own transpose."""
    return _Project.apply(u, grid) if available(u) else _project_with(run_reference, u, grid)


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *operator: Any) -> Tensor:
        stencil, transpose, setting = operator
        ctx.transposed = (transpose, stencil, setting)
        return run(stencil, setting, x)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _linear(gradient, *ctx.transposed), None, None, None


def _linear(x: Tensor, stencil: Stencil, transpose: Stencil, setting: Hashable = None) -> Tensor:
    if available(x):
        return _Linear.apply(x, stencil, transpose, setting)
    return run_reference(stencil, setting, x)[0]


def to_centres(u: Tensor) -> Tensor:
    return _linear(u, stencils.to_centres, stencils.to_faces)


def to_faces(centred: Tensor) -> Tensor:
    return _linear(centred, stencils.to_faces, stencils.to_centres)


def velocity_gradient(u: Tensor, grid: Grid) -> Tensor:
    """The staggered gradient, with entry `[a][b]` in channel `a * dimension + b`."""
    return _linear(u, stencils.gradient, stencils.inflow, grid)


def inflow(flux: Tensor, grid: Grid) -> Tensor:
    """Minus the divergence of a momentum flux that is laid out like `velocity_gradient`."""
    return _linear(flux, stencils.inflow, stencils.gradient, grid)


class _Combine(Function):
    @staticmethod
    def forward(
        ctx: Any, weights: tuple[float, ...], u: Tensor, dt: Tensor, *slopes: Tensor
    ) -> Tensor:
        ctx.weights, ctx.dt = weights, dt
        return run(stencils.combine, weights, u, dt, *slopes)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        slopes = _run_backward(stencils.combine_transpose, ctx.weights, gradient, ctx.dt)
        return None, gradient, None, *slopes


def combine(
    u: Tensor, dt: float | Tensor, row: Sequence[float], slopes: Sequence[Tensor]
) -> Tensor:
    """`u + dt * sum(row * slopes)` for a state of any shape, with `dt` along its first axis."""
    weights, used = zip(*((w, s) for w, s in zip(row, slopes, strict=True) if w), strict=True)
    if not isinstance(dt, Tensor):
        for weight, slope in zip(weights, used, strict=True):
            u = torch.add(u, slope, alpha=weight * dt)
        return u
    dt = dt.reshape(-1, *[1] * (u.ndim - 1))
    if len(dt) not in (1, len(u)):
        raise ValueError(f"got {len(dt)} step sizes for a batch of {len(u)}")
    is_velocity = u.ndim in (4, 5) and u.shape[1] == u.ndim - 2
    alike = all((s.shape, s.dtype, s.device) == (u.shape, dt.dtype, dt.device) for s in (u, *used))
    if is_velocity and alike and not dt.requires_grad and available(u):
        return _Combine.apply(weights, u, dt, *used)
    for weight, slope in zip(weights, used, strict=True):
        u = torch.addcmul(u, slope, dt, value=weight)
    return u
