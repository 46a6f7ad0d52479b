"""Writes the generated parts of the reference. They are committed, to be read as plain files."""

import argparse
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ncl
from docs.tools import settings
from ncl import cli
from ncl.columns import COLUMNS

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
NAMES = {
    "Flows": (
        *("Grid", "NavierStokes", "Kolmogorov", "PressureGradient", "ConstantFlux", "LES"),
        *("Scalar", "Equilibrium", "periodic_hill", "cylinder", "rib"),
        *("advance", "random_field", "channel_start", "face_average", "volume_average", "spectrum"),
    ),
    "Closures": ("make_closure", "load_closure", "load_pretrained"),
    "Data": ("open_data", "import_data"),
    "Training and evaluation": ("evaluate", "rollout", "fit"),
}
_MEMBERS = {
    "Grid": ("dimension", "spacing", "heights", "points", "coarsened"),
    "NavierStokes": ("force", "project"),
}
_INTERNAL_PARAMETERS = ("self", "may_alias")
EXPERIMENTS = {
    "To start with": ("config", "smoke", "channel_small", "channel_modelled_small", "gpu"),
    "Periodic flows": (
        *("kolmogorov_3d", "forced_isotropic", "decaying_isotropic", "taylor_green"),
        *("kochkov", "decaying_2d"),
    ),
    "Channels": ("channel_180", "channel_550", "channel_modelled"),
    "Heat": ("convection_small", "convection", "heated_channel"),
    "Obstacles": ("cylinders_small", "hills_2800", "hills"),
    "To compare closures": ("leaderboard", "stability", "robust_3d", "blind"),
    "To train the shipped weights": ("local_3d", "generalisation", "generalisation_3d"),
    "To check ncl against a published study": (
        *("paper_2d_fast", "filter_analysis", "spectral_2d", "paper_2d", "paper_3d"),
    ),
}
_APPLIES = {
    "always": "always",
    "data": "with test data",
    "periodic": "in a box",
    "free_run": "with a free run",
    "long_run": "in a box, with `until`",
    "profiles": "with walls or a solid",
    "channel": "between walls",
    "body": "with a solid",
    "scalars": "with scalars and test data",
    "scalar_profiles": "with scalars between walls",
}


def _call(name: str, value: Any) -> str:
    if isinstance(value, property):
        return name
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in _INTERNAL_PARAMETERS
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _entry(name: str, value: Any, module: str) -> Iterator[str]:
    yield f"### {name}\n\n```python\n{_call(f'{module}.{name}', value)}\n```"
    yield inspect.getdoc(value)
    for member in _MEMBERS.get(name, ()):
        part = getattr(value, member)
        yield f"- `{_call(member, part)}`: {' '.join(inspect.getdoc(part).split())}"


def _python() -> Iterator[str]:
    for title, names in NAMES.items():
        yield f"## {title}"
        for name in names:
            yield from _entry(name, getattr(ncl, name), "ncl")
    yield f"## Operators\n\n{inspect.getdoc(ncl.operators)}"
    for name in ncl.operators.__all__:
        yield from _entry(name, getattr(ncl.operators, name), "ncl.operators")


def _commands() -> Iterator[str]:
    [commands] = (a for a in cli.parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        if name == "run":
            yield f"## ncl run\n\n```text\n{cli.RUN_HELP}\n```"
            continue
        [summary] = (choice.help for choice in commands._choices_actions if choice.dest == name)
        rows = [
            (f"`{', '.join(action.option_strings) or action.dest}`", action.help)
            for action in command._actions
            if action.dest != "help"
        ]
        yield f"## ncl {name}\n\nUse it to {summary}."
        yield settings.table(("Argument", "Meaning"), rows)


def _experiments() -> Iterator[str]:
    for purpose, names in EXPERIMENTS.items():
        files = (ROOT / "config" / f"{name}.yaml" for name in names)
        rows = ((f"`{file.stem}`", file.read_text().splitlines()[0][2:]) for file in files)
        yield f"## {purpose}"
        yield settings.table(("Name", "What it shows, and what it needs"), rows)


def pages() -> dict[Path, str]:
    """Returns each page of the reference as it should be."""
    measures = ((f"`{m.name}`", _APPLIES[m.applies], m.meaning) for m in COLUMNS)
    blocks = {
        **settings.blocks(),
        "python": "\n\n".join(_python()),
        "commands": "\n\n".join(_commands()),
        "experiments": "\n\n".join(_experiments()),
        "measures": settings.table(("Column", "Applies", "Meaning"), measures),
    }
    return {
        path: _BLOCK.sub(lambda m: f"{m[1]}\n{blocks[m[2]]}\n\n{m[3]}", path.read_text())
        for path in sorted((ROOT / "docs" / "reference").glob("*.md"))
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
