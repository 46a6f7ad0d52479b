"""Builds a closure from its recipe: a built-in name or `place:Class`, and options."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ncl.config.closures import BUILT_INS
from ncl.errors import InputError
from ncl.flows.initial import random_field
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.store.files import digest, write_bytes


def write_sources(recipe: Mapping[str, Any], folder: Path) -> Path:
    """Put the user's code, as it was when the job was planned, where it can be imported."""
    for name, text in recipe.get("sources", {}).items():
        write_bytes(folder / "source" / name, text.encode())
    return folder / "source"


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"the closure's code is missing: keep {path} beside the weights.")
    spec = importlib.util.spec_from_file_location(f"ncl_closure_{digest(str(path))}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    neighbours = {file.stem for file in path.parent.glob("*.py")} - sys.modules.keys()
    sys.path.insert(0, str(path.parent))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(path.parent))
        # Another closure may bring other files of the same names.
        for name in neighbours:
            sys.modules.pop(name, None)
    return module


def build_closure(
    recipe: Mapping[str, Any], flow: NavierStokes, source: Path = Path()
) -> nn.Module:
    """`source` is the folder that holds the file of a closure named as `file.py:Class`."""
    name = recipe["closure"]
    path = f"ncl.closures.{name}:{BUILT_INS[name].class_name}" if name in BUILT_INS else name
    place, _, class_name = path.rpartition(":")
    if not place:
        raise InputError(f"this ncl has no closure named '{name}'. Upgrade ncl.")
    is_file = place.endswith(".py")
    module = _import_file(source / Path(place).name) if is_file else importlib.import_module(place)
    kind = getattr(module, class_name, None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"{place} has no torch.nn.Module named {class_name}.")
    return kind(flow, **recipe["options"])


def check_closure(closure: nn.Module, grid: Grid, dtype: torch.dtype) -> None:
    """Refuse a closure whose output or gradients would break training."""
    u = torch.cat([random_field(grid, seed=seed, dtype=dtype) for seed in (0, 1)]).requires_grad_()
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
    trained = {name: p for name, p in closure.named_parameters() if p.requires_grad}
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
