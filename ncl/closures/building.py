"""Builds a closure from its recipe, and checks that it can be trained."""

from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ncl.closures.wrapping import check_stencil
from ncl.config.closures import BUILT_INS, check_body, check_boundaries, check_scalars
from ncl.config.loading import validate
from ncl.config.parts import NetworkPrecision, Recipe
from ncl.config.schema import Model
from ncl.errors import InputError
from ncl.flows.building import trial_fields
from ncl.parts.describing import describe_closure
from ncl.parts.loading import blamed, load
from ncl.solver.equations import NavierStokes


def _in_bfloat16(kind: type[nn.Module]) -> type[nn.Module]:
    """A subclass, so that the weights keep their names and the closure its attributes."""

    # An LES reads the signature, to see whether the closure takes the stress of a wall model.
    @wraps(kind.forward)
    def forward(self: nn.Module, u: torch.Tensor, *others: Any, **named: Any) -> torch.Tensor:
        # A cached cast would outlive the CUDA graph that made it.
        with torch.autocast(u.device.type, torch.bfloat16, cache_enabled=False):
            force = kind.forward(self, u, *others, **named)
        return force.to(u.dtype)

    return type(kind.__name__, (kind,), {"forward": forward, "in_float32": kind.forward})


def build_closure(recipe: Recipe, flow: NavierStokes, folder: Path | None = None) -> nn.Module:
    if flow.grid.body:
        check_body(recipe, flow.grid.dimension)
    check_boundaries(recipe, flow.grid.walls)
    if flow.scalars:
        check_scalars(recipe)
    kind = load(recipe, BUILT_INS, folder)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"{recipe.kind} is not a torch.nn.Module.")
    if recipe.network_precision == "bfloat16":
        kind = _in_bfloat16(kind)
    return kind(flow, **recipe.options)


def check_flow(flow: object) -> None:
    if not isinstance(flow, NavierStokes):
        raise InputError(
            f"a closure is built on a flow, such as NavierStokes(grid, 1e-3), "
            f"not on a {type(flow).__name__}"
        )


def make_closure(
    name: str,
    flow: NavierStokes,
    *,
    network_precision: NetworkPrecision = "float32",
    **options: Any,
) -> nn.Module:
    """Returns a new, untrained closure for a flow, as a module on the CPU.

    `name` is that of a built-in closure, or `"file.py:Class"`. The `options` are those that a
    config would give it.
    """
    check_flow(flow)
    stated = {"closure": name, "options": options, "network_precision": network_precision}
    model = validate(Model, {"name": "model", **stated})
    recipe = describe_closure(model, flow.grid.dimension, "make_closure", bool(flow.scalars))
    if recipe.sources and flow.grid.walls:
        with torch.random.fork_rng(devices=[]), blamed(recipe.part, "make_closure:"):
            check_stencil(build_closure(recipe, flow), flow, torch.float32)
    return build_closure(recipe, flow)


def check_closure(closure: nn.Module, flow: NavierStokes, dtype: torch.dtype) -> None:
    """Refuse a closure whose output or gradients would break training."""
    u = trial_fields(flow, dtype, 0, 1).requires_grad_()
    force = closure(u)
    if not isinstance(force, torch.Tensor) or (force.shape, force.dtype) != (u.shape, u.dtype):
        got = (
            f"{tuple(force.shape)} {force.dtype}"
            if torch.is_tensor(force)
            else type(force).__name__
        )
        raise InputError(
            f"it must return a tensor like its input, {tuple(u.shape)} {dtype}, not {got}."
        )
    if not force.isfinite().all():
        raise InputError("it returns values that are not finite.")
    # A wall model that the closure brings has no part in its force.
    named = closure.named_parameters()
    trained = {n: p for n, p in named if p.requires_grad and not n.startswith("wall_model.")}
    if not force.requires_grad:
        raise InputError("its output is detached, so no gradient passes through it.")
    wanted = {**trained, "the input": u}
    gradients = torch.autograd.grad(
        force, [*wanted.values()], torch.ones_like(u), allow_unused=True
    )
    for name, gradient in zip(wanted, gradients, strict=True):
        if gradient is None and name in trained:
            raise InputError(f"its parameter '{name}' gets no gradient. Use it, or freeze it.")
        if gradient is not None and not gradient.isfinite().all():
            raise InputError(f"the gradient of {name} is not finite.")
