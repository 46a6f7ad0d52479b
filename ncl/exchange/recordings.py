"""Finds the flow in a container, with all that the file itself says about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ncl.config.fields import suggestion
from ncl.config.walls import Walls
from ncl.errors import InputError
from ncl.exchange import units
from ncl.exchange.arrays import Array, Container, as_written
from ncl.exchange.axes import SPACE, UNUSED
from ncl.exchange.statements import Statements

_COMPONENTS = [
    ("u", "v", "w"),
    ("u1", "u2", "u3"),
    *(tuple(stem + axis for axis in SPACE) for stem in ("u", "u_", "v", "v_", "velocity_")),
]
_VORTICITIES = ("vorticity", "omega", "vort", "zeta", "w")
_VELOCITIES = ("velocity", "vel", "uv", "u")
_KINDS = {units.VELOCITY: "velocity", units.VORTICITY: "vorticity"}
_MOST_NAMES = 8
WALLS_HINT = "For a channel with no-slip walls at both ends of y, give --walls."


@dataclass(frozen=True)
class Recording:
    """One array, or one per component. None, or an empty label, is what the file leaves open."""

    name: str
    arrays: Sequence[Array]
    kind: str | None
    labels: tuple[str, ...]
    system: units.System
    clock: Array | None = None
    coordinates: dict[str, Array] = field(default_factory=dict)
    # Coordinates give way to the first, and come before the second.
    lengths: Sequence[float] = ()
    spare_lengths: Sequence[float] = ()
    viscosity: float | None = None
    # As the top of the file states it, whatever the group says.
    top_viscosity: float | None = None
    staggering: str | None = None
    component_order: tuple[int, ...] = ()
    filter: str = "none"
    ghosts: bool = False
    commutator: Array | None = None
    # The snapshot at time zero, where it is stored apart from the others.
    initial: Array | None = None
    # As the flags state them, and the lines that may place the cells between them.
    walls: Walls | None = None
    heights: Sequence[Array] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def suspicion(self) -> str:
        """An addition to a refusal. zarr cannot tell a lost chunk from one of fill values."""
        lacking = any(array.lacks_chunks() for array in self.arrays)
        return f" The store lacks chunks of {self.name}, so it may be truncated." * lacking


def _viscosity(said: Statements, system: units.System) -> float | None:
    stated = said.number("viscosity", "nu")
    if stated:
        found = as_written(stated.read()) * float(system.factor(stated.units, units.VISCOSITY))
    else:
        found = np.array([1 / n for n in said.values("reynolds", "re", "scalars/reynolds") if n])
    return float(found[0]) if len(set(found)) == 1 else None


def _sides(stated: Array | None, system: units.System) -> list[float]:
    if not stated:
        return []
    sides = as_written(stated.read()) * float(system.factor(stated.units, units.LENGTH))
    # jax-cfd writes a side as one number, or as its two ends.
    return [float(sides[1] - sides[0])] if len(sides) == 2 and sides[0] <= 0 else sides.tolist()


def _refuse_other_physics(container: Container, walls: bool) -> None:
    names = {name.rpartition("/")[2].lower(): array for name, array in container.arrays.items()}
    for key, value in container.attributes.items():
        if key.endswith("/bc_type") and str(value).lower() != "periodic":
            place = key.removesuffix("/bc_type")
            if not (walls and str(value).lower() == "wall"):
                raise InputError(f"it has walls or open ends ({place} is {value}). {WALLS_HINT}")
    if {"velocity", "particles", "force"} <= names.keys():
        raise InputError("PDEBench's incompressible flow has walls on all sides.")
    if any(len(names[name].shape) > 2 for name in ("density", "rho") if name in names):
        raise InputError("it has a density field, so it is compressible; ncl is incompressible.")


def _is_field(array: Array) -> bool:
    return array.is_real and len(array.shape) >= 2


def _fields(container: Container, group: str, names: Sequence[str]) -> list[str]:
    """Of `u` and `U`, the one that is asked for, unless it is a mere line and the other is not."""

    def is_line(name: str) -> bool:
        return sum(size > 1 for size in container.arrays[name].shape) < 2

    chosen = []
    for name in names:
        spellings = [n for n in container.spellings(group + name) if _is_field(container.arrays[n])]
        chosen += sorted(spellings, key=is_line)[:1]
    return chosen


def _choose(container: Container, group: str, variables: Sequence[str]) -> tuple[list[str], str]:
    """The names of the field's arrays in one group, and its kind if the names tell."""
    if variables:
        chosen = _fields(container, group, variables)
        return (chosen if len(chosen) == len(variables) else []), "velocity" * (len(chosen) > 1)
    for names in _COMPONENTS:
        if len(_fields(container, group, names[:2])) == 2:
            # With u, v and a W beside them, the W belongs to some U and V.
            chosen = _fields(container, group, names)
            shapes = {container.arrays[name].shape for name in chosen}
            is_stray = len(shapes) > 1 and chosen[-1][-1:].isupper() > chosen[0][-1:].isupper()
            return chosen[: 2 if is_stray else 3], "velocity"
    for names, kind in ((_VORTICITIES, "vorticity"), (_VELOCITIES, "velocity"), (("data",), "")):
        if found := _fields(container, group, names):
            unit = units.parse(container.arrays[found[0]].units)
            return found[:1], _KINDS.get(unit.powers, kind) if unit else kind
    return [], ""


def _aligned(said: Statements, names: list[str], walls: bool) -> list[Array]:
    """The components with their axes in one order, and without a last face that is the first."""
    arrays = [said.container.arrays[name] for name in names]
    labels = [said.labels(array) for array in arrays]
    keys = [
        [label.strip(UNUSED) or name for label, name in zip(own, array.dimensions, strict=False)]
        for own, array in zip(labels, arrays, strict=True)
    ]
    for index, (array, own) in enumerate(zip(arrays, keys, strict=True)):
        if own != keys[0] and sorted(own) == sorted(keys[0]) and len(set(own)) == len(own):
            arrays[index] = replace(array, order=tuple(map(own.index, keys[0])))
    shapes = [array.shape for array in arrays]
    common = tuple(map(min, zip(*shapes, strict=False)))
    extras = [np.subtract(shape, common) for shape in shapes if len(shape) == len(common)]
    has_both_ends = all(extra.sum() == 1 for extra in extras) and np.max(sum(extras)) == 1
    # In a channel, v alone may have them.
    has_both_ends |= walls and [extra.sum() for extra in extras] == [0, 1, 0][: len(arrays)]
    if len(extras) < len(arrays) or (len(set(shapes)) > 1 and not has_both_ends):
        sizes = ", ".join(f"{name} {shape}" for name, shape in zip(names, shapes, strict=True))
        raise InputError(f"the components differ in their shapes: {sizes}. Check --variable.")
    return [replace(array, cropped=common) for array in arrays]


def _in_known_layout(recording: Recording, said: Statements, names: list[str]) -> Recording:
    shape, is_u = recording.arrays[0].shape, names[0].rpartition("/")[2].lower() == "u"
    first, commutator = ([*said.container.named(said.group + name), None][0] for name in "ac")
    if len(names) > 1:
        return recording
    if said.container.format == "JLD2" and is_u and len(shape) in (4, 5):
        labels = ("time", "component", *SPACE[: len(shape) - 2][::-1])
        julia = replace(recording, staggering="upper", filter="face", ghosts=True)
        return replace(julia, labels=labels, commutator=commutator)
    if said.group.lower() == "t1_fields/" and len(shape) in (5, 6):
        return replace(recording, labels=("sample", "time", *SPACE[: len(shape) - 3], "component"))
    if is_u and len(shape) == 4 and first and first.shape == shape[:-1]:
        labels = ("sample", "x", "y", "time")
        return replace(recording, kind="vorticity", labels=labels, initial=first)
    return recording


def _remarks(
    container: Container, names: list[str], texts: list[str]
) -> tuple[list[str], list[str]]:
    twins = [n for name in names for n in container.spellings(name) if n != name]
    twins = [name for name in twins if _is_field(container.arrays[name])]
    notes = [f"not {', '.join(twins)}, which --variable can name"] * bool(twins)
    unknown = dict.fromkeys(filter(units.is_unknown, texts))
    return notes, [
        f"The unit '{t}' is not known, so nothing was converted from it." for t in unknown
    ]


def _describe(
    container: Container, names: list[str], kind: str, is_named: bool, walls: Walls | None
) -> Recording:
    said = Statements(container, names[0].removesuffix(names[0].rpartition("/")[2]))
    first = container.arrays[names[0]]
    labels = said.labels(first)
    if len(names) == 3 and all(labels) and "z" not in labels and not is_named:
        # In a plane, w is a vorticity or a velocity that does not act on the others.
        names = names[:2]
    if 0 in first.shape:
        raise InputError(f"{names[0]} is empty, with the shape {first.shape}.")
    stored = [container.arrays[name] for name in names]
    lines = {axis: line for axis in SPACE if (line := said.coordinates(first, axis))}
    clock, box = said.clock(first), said.number("lengths", "domain_size")
    sides = [said.number(f"l{axis}") for axis in SPACE]
    measures = [*stored, *lines.values(), box, *sides, said.number("viscosity", "nu")]
    texts = [array.units for array in measures if array]
    ticks = clock.units if clock else ""
    system = units.common_system(texts, ticks)
    notes, warnings = _remarks(container, names, [*texts, ticks])
    apart = [length for side in sides for length in _sides(side, system)]
    top = Statements(container, "")
    fine = said.values("simulation_grid_size")
    recording = Recording(
        name=", ".join(names),
        arrays=_aligned(said, names, bool(walls)),
        kind=kind or None,
        labels=labels,
        system=system,
        clock=clock,
        coordinates=lines,
        lengths=_sides(box, system) if top.number("lengths", "domain_size") else (),
        spare_lengths=_sides(box, system) or apart * (len(apart) > 1),
        viscosity=_viscosity(said, system),
        top_viscosity=_viscosity(top, system),
        staggering=said.staggering(stored),
        component_order=said.component_order(first),
        filter="face" if fine and fine[0] > first.shape[-1] else "none",
        walls=walls,
        heights=[*said.heights(), *filter(None, [lines.get("y")])] if walls else (),
        notes=notes + system.describe([*texts, ticks]),
        warnings=warnings,
    )
    return _in_known_layout(recording, said, names)


def find_recordings(
    container: Container, variables: Sequence[str], walls: Walls | None = None
) -> list[Recording]:
    _refuse_other_physics(container, bool(walls))
    fields = [name for name, array in container.arrays.items() if _is_field(array)]
    groups = {name.removesuffix(name.rpartition("/")[2]) for name in fields}
    # Numbered groups come in the order of their numbers.
    order = sorted(groups, key=lambda g: re.sub(r"\d+", lambda m: m[0].zfill(20), g.lower()))
    if paths := [name.rpartition("/")[0] for name in variables if "/" in name]:
        order = [""]
        variables = [(v if "/" in v else f"{paths[0]}/{v}").lstrip("/") for v in variables]
    choices = {group: _choose(container, group, variables) for group in order}
    choices = {group: choice for group, choice in choices.items() if choice[0]}
    # Beside a flow at the top, netCDF's groups and MATLAB's structs hold means and the like.
    if "" in choices and container.format in ("netCDF", "MATLAB"):
        choices = {"": choices[""]}
    if choices:
        return [_describe(container, *c, bool(variables), walls) for c in choices.values()]
    spectra = [name for name, array in container.arrays.items() if array.data.dtype.kind == "c"]
    if spectra and not variables:
        raise InputError(f"{spectra[0]} is complex. Give --variable a real field, on the grid.")
    if not fields:
        raise InputError(
            "it holds no field of real numbers. Pickled objects are never read, "
            "nor are links to other files."
        )
    absent = [name for name in variables if not _fields(container, "", [name])]
    if absent:
        hint = suggestion(absent[0], fields)
        raise InputError(f"it has no {' and '.join(absent)}. {hint:.300}")
    more = f" and {len(fields) - _MOST_NAMES} more" * (len(fields) > _MOST_NAMES)
    shown = ", ".join(fields[:_MOST_NAMES]) + more
    raise InputError(f"no name says velocity or vorticity. Give --variable: {shown}.")
