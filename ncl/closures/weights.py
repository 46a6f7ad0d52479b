"""Trained closures on disk: safetensors with a JSON description, never a pickle."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import nn

from ncl.closures.building import build_closure, check_flow
from ncl.closures.experience import departures
from ncl.config.parts import NetworkPrecision, Recipe
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.parts.data_files import reading_copies, write_copies
from ncl.parts.loading import write_sources
from ncl.solver.equations import NavierStokes
from ncl.store.files import write_bytes
from ncl.store.layout import STAGGERING
from ncl.store.weights import (
    WEIGHTS,
    checksum,
    is_shipped,
    read_description,
    recipe_of,
    shipped,
    stated_range,
    weights_file,
)

_SOURCE, _DATA = "source", "data"


def save_closure(
    folder: Path, closure: nn.Module, recipe: Recipe, details: Mapping[str, Any]
) -> None:
    """`details` holds at least the `physics` that the closure was built on."""
    description = {
        "format_version": Physics(**details["physics"]).format_version,
        "closure": recipe.kind,
        "options": recipe.options,
        **recipe.model_dump(include={"files", "network_precision"}, exclude_defaults=True),
        "staggering": STAGGERING,
        **details,
    }
    # Copies, since safetensors refuses tensors that share memory.
    state = {
        name: t.detach().cpu().contiguous().clone() for name, t in closure.state_dict().items()
    }
    description["checksum"] = checksum(description, save(state))
    write_sources(recipe, folder / _SOURCE)
    write_copies(recipe, folder / _DATA)
    write_bytes(folder / WEIGHTS, save(state, {"ncl": json.dumps(description)}))


def load_closure(
    path: str | os.PathLike[str],
    flow: NavierStokes | None = None,
    *,
    network_precision: NetworkPrecision | None = None,
) -> nn.Module:
    """Returns a trained closure, as a module on the CPU.

    `path` is a model's folder or its weights file. The closure is built on the flow that it was
    trained on, unless you give another. `network_precision` is `"float32"` or `"bfloat16"`, and by
    default that of its training.

    A closure of your own runs the code in the `source` folder beside its weights. It reads the copy
    in the `data` folder of any file that has changed since it was trained.
    """
    file, description = weights_file(path), read_description(path)
    flow = flow or build_flow(Physics(**description["physics"]))
    check_flow(flow)
    state = load_file(file)
    chosen = {"network_precision": network_precision} if network_precision else {}
    recipe = reading_copies(recipe_of(description | chosen), file.parent / _DATA)
    # Building draws starting weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        closure = build_closure(recipe, flow, file.parent / _SOURCE)
    closure.to(getattr(torch, description.get("precision", "float32")))
    try:
        closure.load_state_dict(state)
    except RuntimeError as error:
        dimension = len(description["physics"]["shape"])
        cause = error if dimension == flow.grid.dimension else f"they are for {dimension}D flows."
        raise InputError(
            f"the weights in {file} do not fit the grid {flow.grid.shape}: {cause}"
        ) from None
    if is_shipped(file) and (clauses := list(departures(flow, stated_range(file)))):
        text = f"The flow lies far from what {file.stem} was trained on: {'; '.join(clauses)}."
        warnings.warn(text, stacklevel=2)
    return closure.eval()


def load_pretrained(
    name: str,
    flow: NavierStokes | None = None,
    *,
    network_precision: NetworkPrecision | None = None,
) -> nn.Module:
    """Returns a closure whose weights ship with ncl, as `load_closure` does.

    `name` is `"local_3d"`, `"stress_2d"`, `"stress_3d"`, `"stress_2d_64"` or `"channel_550"`. The
    first serves every kind of 3D flow, and brings its own wall model to an `LES`.

    It warns if the flow lies far outside those that the weights were trained on: in its kind, or in
    the shape or the Reynolds number of its cells. That number is known only from a built-in forcing
    or a buoyancy.
    """
    if name not in (files := shipped()):
        raise InputError(f"no weights named {name!r} ship with ncl. Use {', '.join(files)}.")
    return load_closure(files[name], flow, network_precision=network_precision)
