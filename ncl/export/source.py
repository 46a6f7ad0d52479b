"""Writes a closure as C99 with a header, a Fortran module and a program that tests it."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import nn

from ncl.closures.learned_wall import LearnedEquilibrium
from ncl.config.channel import EquilibriumOptions
from ncl.config.closures import BUILT_INS
from ncl.config.parts import Recipe
from ncl.errors import InputError
from ncl.export import routines
from ncl.export.block import BOUNDARIES, Boundary
from ncl.export.c_steps import CStep
from ncl.export.vector import known_answers
from ncl.solver.wall_models import USUAL_HEIGHT
from ncl.store.files import write_bytes

# With these, a compiler may vectorise roots and guarded divisions. They change no result.
FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math")
# Fortran allows 63 characters, and the longest name adds 18.
_NAME = r"[A-Za-z]\w{0,44}"
_TEMPLATES = {".c": "closure.c", ".h": "closure.h", ".f90": "closure.f90", "_test.c": "test.c"}


def check_exportable(recipe: Recipe, wall_model: Mapping[str, Any] | None, out: Path) -> None:
    able = [
        name for name, kind in BUILT_INS.items() if kind.training == "fitted" or name == "local"
    ]
    if recipe.kind == "dynamic_smagorinsky":
        raise InputError(
            "the closure dynamic_smagorinsky averages over the whole grid, which the C of one "
            "block cannot. Use .onnx or .pt2."
        )
    if recipe.kind not in able:
        raise InputError(
            f"only {', '.join(able)} can be written as C, and not {recipe.kind}. Use .onnx or .pt2."
        )
    if wall_model and wall_model["kind"] != "equilibrium":
        raise InputError(
            f"these weights need the wall model {wall_model['kind']}, which cannot be written as C."
        )
    if not re.fullmatch(_NAME, out.stem, re.ASCII):
        raise InputError(
            f"the names in the code begin with that of the file, so it must be a letter and then "
            f"up to 44 letters, digits or underscores, unlike {out.stem!r}."
        )


def _functions(
    closure: nn.Module, recipe: Recipe, dimension: int, dtype: torch.dtype, wall: EquilibriumOptions
) -> tuple[dict[str, dict[Boundary, list[CStep]]], dict[str, CStep]]:
    """Gives the steps by function and boundary, and those that work on a wall."""
    boundaries = BOUNDARIES if BUILT_INS[recipe.kind].walls else BOUNDARIES[:1]
    in_blocks = {
        name: {
            boundary: [
                CStep(
                    f"{name}_{boundary}_{index}", step(routines.Tracer(dimension, boundary, dtype))
                )
                for index, step in enumerate(steps)
            ]
            for boundary in boundaries
        }
        for name, steps in routines.routines_of(closure).items()
    }
    own, on_walls = getattr(closure, "wall_model", None), {}
    intercept = own.intercept if isinstance(own, LearnedEquilibrium) else None
    for name, has_scalar in (("wall_stress", False), ("wall_flux", True)):
        if len(boundaries) > 1 and (not has_scalar or "scalar_flux" in in_blocks):
            tracer = routines.Tracer(dimension, "periodic", dtype)
            on_walls[name] = CStep(name, routines.wall_step(tracer, intercept, wall, has_scalar))
    return in_blocks, on_walls


def _sources(
    closure: nn.Module, recipe: Recipe, about: Mapping[str, Any], name: str, dtype: torch.dtype
) -> dict[str, str]:
    """Gives each file's text by its ending."""
    dimension, stated = len(about["physics"]["shape"]), about.get("wall_model") or {}
    wall = EquilibriumOptions(
        **({} if getattr(closure, "wall_model", None) else stated.get("options", {}))
    )
    in_blocks, on_walls = _functions(closure, recipe, dimension, dtype, wall)
    steps = [step for each in in_blocks.values() for own in each.values() for step in own]
    work = [number for step in steps for role, number in step.step.outputs if role == "work"]
    digits = 9 if dtype == torch.float32 else 17
    values = {
        "name": name,
        "NAME": name.upper(),
        "kind": recipe.kind,
        "about": about,
        "dimension": dimension,
        "real": "float" if dtype == torch.float32 else "double",
        "in_blocks": in_blocks,
        "on_walls": on_walls,
        "steps": [*steps, *on_walls.values()],
        "halo": max(step.step.halo for step in steps),
        "work": max(work, default=0) + 1,
        "has_scalars": "scalar_flux" in in_blocks,
        "has_viscosity": hasattr(closure, "prandtl"),
        "matching_height": wall.height,
        "usual_height": USUAL_HEIGHT,
        "matrices": routines.matrices_of(closure),
        "flags": " ".join(FLAGS),
        "vector": known_answers(closure, recipe, dimension, wall, "scalar_flux" in in_blocks),
    }
    loader = PackageLoader("ncl.export")
    files = Environment(
        loader=loader,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    files.filters["numbers"] = lambda values: ", ".join(
        f"{n:.{digits}g}" for n in values.flatten().tolist()
    )
    return {
        end: files.get_template(f"{file}.jinja").render(values) for end, file in _TEMPLATES.items()
    }


def _tried(sources: Mapping[str, str], name: str) -> str:
    """Compiles and runs the test, if there is a compiler, and says how that went."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        return f"There is no C compiler here, so compile and run {name}_test.c before you use it."
    with tempfile.TemporaryDirectory() as folder:
        for ending, text in sources.items():
            write_bytes(Path(folder, name + ending), text.encode())
        build = [*compiler, "-std=c99", f"{name}.c", f"{name}_test.c", "-lm", "-o", "test"]
        for command in (build, ["./test"]):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise InputError(f"the C has failed its test: {(done.stdout + done.stderr)[-500:]}")
    return f"Compiled here, it passes its test. {done.stdout.splitlines()[-1]}"


def write_source(
    closure: nn.Module, recipe: Recipe, about: Mapping[str, Any], out: Path, dtype: torch.dtype
) -> str:
    """The files appear only once they have passed their test. `about` describes the weights."""
    sources = _sources(closure, recipe, about, out.stem, dtype)
    verdict = _tried(sources, out.stem)
    for ending, text in sources.items():
        write_bytes(out.with_name(out.stem + ending), text.encode())
    return f"Wrote {out}, with {', '.join(out.stem + end for end in list(sources)[1:])}. {verdict}"
