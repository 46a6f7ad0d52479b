"""Finds the flow in a container, with all that the file itself says about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ncl.config.fields import suggestion
from ncl.errors import InputError
from ncl.exchange.containers import Array, Container

SPACE = ("x", "y", "z")
AXIS_NAMES = {
    **{name: name for name in SPACE},
    **dict.fromkeys(("time", "t", "times"), "time"),
    **dict.fromkeys(("sample", "samples", "trajectory", "batch", "realization"), "sample"),
    **dict.fromkeys(("component", "components", "c", "channel"), "component"),
}
_COMPONENTS = [
    ("u", "v", "w"),
    ("u1", "u2", "u3"),
    *(tuple(stem + axis for axis in SPACE) for stem in ("u", "u_", "v", "v_", "velocity_")),
]
_VORTICITIES = ("vorticity", "omega", "vort", "zeta", "w")
_VELOCITIES = ("velocity", "vel", "uv", "u")


@dataclass(frozen=True)
class Recording:
    """One array, or one per component. None stands for what the file leaves open."""

    name: str
    arrays: Sequence[Array]
    kind: str | None
    axes: tuple[str, ...] | None = None
    times: np.ndarray | None = None
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)
    lengths: Sequence[float] | None = None
    viscosity: float | None = None
    staggering: str | None = None
    filter: str = "none"
    ghosts: bool = False
    commutator: Array | None = None
    # The snapshot at time zero, where it is stored apart from the others.
    initial: Array | None = None


def as_written(numbers: Any) -> np.ndarray:
    """In double precision, by way of text, so that 0.001 in single precision stays 0.001."""
    return np.array([float(str(number)) for number in np.ravel(numbers)])


def _number(container: Container, *names: str) -> np.ndarray | None:
    """An attribute or a small array that holds numbers."""
    for name in names:
        value: Any = container.attributes.get(name)
        if value is None and name in container.arrays:
            array = container.arrays[name]
            value = array.read() if array.is_real and np.prod(array.shape) <= 3 else None
        if np.asarray(value).dtype.kind in "fiu":
            return as_written(value)
    return None


def _viscosity(container: Container) -> float | None:
    stated = _number(container, "viscosity", "nu")
    reynolds = _number(container, "reynolds", "re", "scalars/reynolds")
    found = stated if stated is not None or reynolds is None else 1 / reynolds
    return float(found[0]) if found is not None and len(set(found)) == 1 else None


def _lengths(container: Container) -> list[float] | None:
    sides = _number(container, "lengths", "domain_size")
    if sides is None:
        return None
    # jax-cfd writes a side as one number, or as its two ends.
    return [float(sides[1] - sides[0])] if len(sides) == 2 and sides[0] <= 0 else sides.tolist()


def _refuse_other_physics(container: Container) -> None:
    names = {name.rpartition("/")[2]: array for name, array in container.arrays.items()}
    for key, value in container.attributes.items():
        if key.endswith("/bc_type") and str(value).lower() != "periodic":
            place = key.removesuffix("/bc_type")
            raise InputError(f"it has walls or open ends ({place} is {value}); ncl is periodic.")
    if {"velocity", "particles", "force"} <= names.keys():
        raise InputError("PDEBench's incompressible flow has walls; ncl is periodic.")
    if any(len(names[name].shape) > 2 for name in ("density", "rho") if name in names):
        raise InputError("it has a density field, so it is compressible; ncl is incompressible.")


def _line(container: Container, group: str, names: Sequence[str]) -> np.ndarray | None:
    """A one-dimensional array, which MATLAB stores as a row or a column."""
    for name in (f"{folder}{name}" for folder in (group, "dimensions/", "") for name in names):
        array = container.arrays.get(name)
        if array and array.is_real and sum(n > 1 for n in array.shape) <= 1:
            return array.read().ravel()
    return None


def _choose(members: dict[str, Array], variables: Sequence[str]) -> tuple[list[str], str | None]:
    """The names of the field's arrays in one group, and its kind if the names tell."""
    if variables:
        chosen = [name.lower().rpartition("/")[2] for name in variables]
        kind = "velocity" if len(chosen) > 1 else None
        return (chosen if set(chosen) <= members.keys() else []), kind
    for names in _COMPONENTS:
        if set(names[:2]) <= members.keys():
            return [name for name in names if name in members], "velocity"
    for names, kind in ((_VORTICITIES, "vorticity"), (_VELOCITIES, "velocity")):
        if found := [name for name in names if name in members]:
            return found[:1], kind
    return (["data"] if "data" in members else []), None


def _staggering(arrays: Sequence[Array]) -> str | None:
    offsets = [np.ravel(array.attributes.get("offset", [])).tolist() for array in arrays]
    identity = np.eye(len(arrays))
    known = {"upper": (1 + identity) / 2, "lower": (1 - identity) / 2}
    return next((name for name, places in known.items() if places.tolist() == offsets), None)


def _describe(container: Container, group: str, names: list[str], kind: str | None) -> Recording:
    arrays = [container.arrays[group + name] for name in names]
    if len({(array.shape, array.dimensions) for array in arrays}) > 1:
        raise InputError(f"the components {', '.join(names)} differ in their shapes or axes.")
    labels = [AXIS_NAMES.get(name.lower(), "") for name in arrays[0].dimensions or [""]]
    lines = {axis: _line(container, group, [axis]) for axis in SPACE}
    fine = _number(container, "simulation_grid_size")
    recording = Recording(
        name=", ".join(group + name for name in names),
        arrays=arrays,
        kind=kind,
        axes=tuple(labels) if all(labels) else None,
        times=_line(container, group, ("time", "t", "times")),
        coordinates={axis: line for axis, line in lines.items() if line is not None},
        lengths=_lengths(container),
        viscosity=_viscosity(container),
        staggering=_staggering(arrays),
        filter="face" if fine is not None and fine[0] > arrays[0].shape[-1] else "none",
    )
    rank, first = len(arrays[0].shape), container.arrays.get(f"{group}a")
    if container.format == "JLD2" and names == ["u"] and rank in (4, 5):
        axes = ("time", "component", *SPACE[: rank - 2][::-1])
        julia: dict[str, Any] = {"staggering": "upper", "filter": "face", "ghosts": True}
        return replace(recording, axes=axes, commutator=container.arrays.get(f"{group}c"), **julia)
    if group == "t1_fields/" and rank in (5, 6):
        return replace(recording, axes=("sample", "time", *SPACE[: rank - 3], "component"))
    if names == ["u"] and rank == 4 and first and first.shape == arrays[0].shape[:-1]:
        axes = ("sample", "x", "y", "time")
        return replace(recording, kind="vorticity", axes=axes, initial=first)
    return recording


def find_recordings(container: Container, variables: Sequence[str]) -> list[Recording]:
    _refuse_other_physics(container)
    fields = {n: a for n, a in container.arrays.items() if a.is_real and len(a.shape) >= 2}
    groups: dict[str, dict[str, Array]] = {}
    for name, array in fields.items():
        member = name.rpartition("/")[2]
        if all(name.removesuffix(member) in v.lower() or "/" not in v for v in variables):
            groups.setdefault(name.removesuffix(member), {})[member] = array
    # Numbered groups come in the order of their numbers.
    order = sorted(groups, key=lambda group: re.sub(r"\d+", lambda m: m[0].zfill(20), group))
    choices = [(group, *_choose(groups[group], variables)) for group in order]
    recordings = [_describe(container, *choice) for choice in choices if choice[1]]
    if recordings:
        return recordings
    if not fields:
        raise InputError("it holds no field of real numbers. Pickled objects are never read.")
    if variables:
        raise InputError(f"it has no {' and '.join(variables)}. {suggestion(variables[0], fields)}")
    raise InputError(f"no name says velocity or vorticity. Give --variable: {', '.join(fields)}.")
