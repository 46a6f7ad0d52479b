"""Gathers a flow that is stored in pieces: an array per step, or a file per component."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ncl.data.importing.arrays import Array, Container, group_of, numbers
from ncl.data.importing.axes import SPACE
from ncl.data.importing.file_metadata import Statements
from ncl.errors import InputError

COMPONENTS = [
    ("u", "v", "w"),
    ("u0", "u1", "u2"),
    ("u1", "u2", "u3"),
    *(tuple(stem + axis for axis in SPACE) for stem in ("u", "u_", "v", "v_", "velocity_")),
]


class Stack:
    """Arrays of one shape, seen as one array with a new first axis."""

    def __init__(self, parts: dict[str, Array]) -> None:
        self.parts = list(parts.values())
        self.shape, self.dtype = (len(parts), *self.parts[0].shape), self.parts[0].dtype
        self.steps = [int(step) for name in parts for step in re.findall(r"\d+$", name)]

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        if isinstance(index[0], slice):
            return np.stack([part.read(index[1:]) for part in self.parts[index[0]]])
        return self.parts[index[0]].read(index[1:])


def stacked(parts: dict[str, Array]) -> Array:
    first = next(iter(parts.values()))
    times = np.concatenate([numbers(part.attributes.get("time")) for part in parts.values()])
    dimensions = ("", *first.dimensions) if first.dimensions else ()
    stack = Array(Stack(parts), dimensions, {"units": first.units, "time": times})
    return replace(stack, lacks_chunks=lambda: any(p.lacks_chunks() for p in parts.values()))


def with_steps_stacked(arrays: dict[str, Array]) -> dict[str, Array]:
    """Adds `u` for the fields `u/0`, `u/5` and so on, which spectralDNS names `u/3D/0`."""
    series: dict[str, dict[int, str]] = {}
    for name, array in arrays.items():
        if array.is_field and (match := re.fullmatch(r"(.+?)(?:/[23]D)?/(\d+)", name)):
            series.setdefault(match[1], {})[int(match[2])] = name
    stacks = {
        name: stacked({steps[step]: arrays[steps[step]] for step in sorted(steps)})
        for name, steps in series.items()
        if len({arrays[part].shape for part in steps.values()}) == 1
    }
    return arrays | with_steps_stacked(stacks) if stacks else arrays


def _lone_component(container: Container, names: Sequence[str]) -> dict[str, str]:
    """The one of `names` that a file holds, with its array's name. A bare array has the file's."""
    held = {name.rpartition("/")[2].lower(): name for name in container.arrays}
    if list(held) == ["data"]:
        held = dict.fromkeys(re.split(r"[\W_]", container.paths[0].stem.lower()), "data")
    found = {name: held[name.lower()] for name in names if name.lower() in held}
    return found if len(found) == 1 else {}


def _merged(files: Sequence[Container], names: Sequence[str]) -> Container:
    """What the first file says holds. An array `z` of the file with `w` is kept as `z_w`."""
    arrays, times = dict(files[0].arrays), set()
    for file in files:
        [(component, name)] = _lone_component(file, names).items()
        for key, array in file.arrays.items():
            arrays[f"{key}_{component}" if key in arrays else key] = array
        arrays[group_of(name) + component] = file.arrays[name]
        if clock := Statements(file, group_of(name)).clock(file.arrays[name]):
            times.add(tuple(clock.read().ravel()))
    paths = tuple(file.paths[0] for file in files)
    if len(times) > 1:
        raise InputError(f"the components in {', '.join(map(str, paths))} are of different times.")
    return replace(files[0], arrays=arrays, paths=paths)


def with_components_merged(files: list[Container], variables: Sequence[str]) -> list[Container]:
    """The first file with only `u` goes with the first with only `v`, and so on."""
    for names in [[name.rpartition("/")[2] for name in variables]] if variables else COMPONENTS:
        holders = [[f for f in files if name in _lone_component(f, names)] for name in names]
        if len(holders := list(filter(None, holders))) < 2:
            continue
        counts = [len(held) for held in holders]
        if set(counts) != {len(files) / len(holders)}:
            raise InputError(
                f"of the {len(files)} files, {counts} hold the components {', '.join(names)}. "
                "List equally many files for each component, and no others."
            )
        return [_merged(group, names) for group in zip(*holders, strict=True)]
    return files
