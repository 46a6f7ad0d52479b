"""Finds the flows in a container, with all that the file itself says about each."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncl.config.fields import suggestion
from ncl.config.importing import ImportSettings
from ncl.data.importing import carried, channel_layout, units
from ncl.data.importing.arrays import Array, Container, as_written, group_of
from ncl.data.importing.axes import SPACE
from ncl.data.importing.file_metadata import Statements
from ncl.data.importing.gathering import COMPONENTS, Stack, stacked
from ncl.errors import InputError

_VORTICITIES, _VELOCITIES = ("vorticity", "omega", "vort", "zeta"), ("velocity", "vel", "uv")
_KINDS = {units.VELOCITY: "velocity", units.VORTICITY: "vorticity"}


class Recording:
    """One array, or one per component. An empty kind or label is what the file leaves open."""

    def __init__(self, container: Container, names: list[str], kind: str, flags: ImportSettings):
        self.said = said = Statements(container, group_of(names[0]))
        labels = said.labels(container.arrays[names[0]])
        is_plane = all(labels) and sum(axis in labels for axis in SPACE) == 2
        if is_plane and len(names) == 3 and not flags.variable:
            # The component across a plane does not act on the others.
            names = [name for name, axis in zip(names, SPACE, strict=True) if axis in labels]
        stored = [container.arrays[name] for name in names]
        if len(names) > 3 or (len(names) > 1 and "component" in (*labels, *flags.axes)):
            # Each array is a whole snapshot.
            stored, kind = [stacked(dict(zip(names, self._aligned(stored), strict=True)))], ""
        self.name, self.paths, first = ", ".join(names), container.paths, stored[0]
        if 0 in first.shape:
            raise InputError(f"{names[0]} is empty, with the shape {first.shape}.")
        unit = units.parse(first.units) if kind and len(stored) == 1 else None
        self.kind = _KINDS.get(unit.powers, kind) if unit else kind
        self.arrays, self.labels = self._aligned(stored), said.labels(first)
        self.staggering, self.component_order = said.staggering(stored), said.component_order(first)
        self.clock = said.clock(first)
        self.coordinates = {a: line for a in SPACE if (line := said.coordinates(first, a))}
        self._read_measures()
        fine = said.number("simulation_grid_size")
        self.filter = "face" if fine and fine.read().max() > first.shape[-1] else "none"
        self.variables = {"u": self.arrays}
        # The snapshot at time zero, where it is stored apart from the others.
        self.initial: Array | None = None
        if len(names) == 1:
            self._recognise_source()
        self.scalars = carried.wanted_scalars(said, flags)
        self.scalar_arrays = [self._beside_velocity(scalar.name) for scalar in self.scalars]

    def _beside_velocity(self, name: str) -> Array:
        """Gives a scalar's array, with its axes in the order of the velocity's."""
        if self.initial or "commutator" in self.variables:
            raise InputError(f"this layout has no place for a scalar such as {name}.")
        array = carried.find_array(self.said, name)
        own, wanted = self.said.labels(array), [a for a in self.labels if a != "component"]
        if all(own) and sorted(own) == sorted(wanted) and len(set(own)) == len(own):
            return replace(array, order=tuple(map(own.index, wanted)))
        return array

    def _aligned(self, arrays: list[Array]) -> list[Array]:
        """The arrays with their axes in one order, and without a last face that is the first."""
        labels = [self.said.labels(array) for array in arrays]
        for index, own in enumerate(labels):
            if own != labels[0] and sorted(own) == sorted(labels[0]) and len(set(own)) == len(own):
                arrays[index] = replace(arrays[index], order=tuple(map(own.index, labels[0])))
        shapes = [array.shape for array in arrays]
        common = tuple(map(min, zip(*shapes, strict=False)))
        extras = [np.subtract(shape, common) for shape in shapes if len(shape) == len(common)]
        # A component may have both end faces, along an axis of its own.
        if len(extras) < len(arrays) or np.sum(extras, 0).max() > 1 or np.sum(extras, 1).max() > 1:
            raise InputError(f"the arrays differ in their shapes: {shapes}. Check --variable.")
        return [replace(array, cropped=common) for array in arrays]

    def _read_measures(self) -> None:
        said, top = self.said, Statements(self.said.container, "")
        box, sides = said.number("lengths", "domain_size"), [said.number(f"l{a}") for a in SPACE]
        measures = [*self.arrays, *self.coordinates.values(), box, *sides]
        texts = [array.units for array in [*measures, said.number("viscosity", "nu")] if array]
        ticks = self.clock.units if self.clock else ""
        self.system, self.units = units.common_system(texts, ticks), [*texts, ticks]
        apart = [length for side in sides for length in self._sides(side)]
        # Coordinates give way to the first, and come before the second.
        self.lengths = self._sides(box) if top.number("lengths", "domain_size") else []
        self.spare_lengths = self._sides(box) or (apart if len(apart) > 1 else [])
        self.viscosity, self.top_viscosity = self._viscosity(said), self._viscosity(top)

    def _viscosity(self, said: Statements) -> float | None:
        reynolds = said.number("reynolds", "re", "scalars/reynolds")
        found = [1 / n for n in as_written(reynolds.read()).tolist() if n] if reynolds else []
        if stated := said.number("viscosity", "nu"):
            factor = float(self.system.factor(stated.units, units.VISCOSITY))
            found = (as_written(stated.read()) * factor).tolist()
        return found[0] if len(set(found)) == 1 else None

    def _sides(self, stated: Array | None) -> list[float]:
        if not stated:
            return []
        sides = as_written(stated.read()) * float(self.system.factor(stated.units, units.LENGTH))
        # jax-cfd writes a side as one number, or as its two ends.
        return [float(sides[1] - sides[0])] if len(sides) == 2 and sides[0] <= 0 else sides.tolist()

    def _recognise_source(self) -> None:
        """Julia's packages, The Well and FNO each have one layout, which their files omit."""
        container, group, shape = self.said.container, self.said.group, self.arrays[0].shape
        is_u, start = self.name.removeprefix(group).lower() == "u", container.get(f"{group}a")
        is_series = len(shape) > 3 or isinstance(self.arrays[0].data, Stack)
        if container.format == "JLD2" and is_u and is_series:
            space = ("y", "x") if shape[-3] == 2 else ("z", "y", "x")
            self.labels = ("sample", "time", "component", *space)[-len(shape) :]
            self.staggering, self.filter = "upper", "face"
            if commutator := container.get(f"{group}c"):
                self.variables["commutator"] = [commutator]
        elif group.lower() == "t1_fields/" and len(shape) in (5, 6):
            self.labels = ("sample", "time", *SPACE[: len(shape) - 3], "component")
        elif is_u and len(shape) == 4 and start and start.shape == shape[:-1]:
            self.kind, self.labels, self.initial = "vorticity", ("sample", "x", "y", "time"), start

    def suspicion(self) -> str:
        """An addition to a refusal. zarr cannot tell a lost chunk from one of fill values."""
        if any(array.lacks_chunks() for array in self.arrays):
            return f" The store lacks chunks of {self.name}, so it may be truncated."
        return ""


def _refuse_other_physics(container: Container, allowed: Sequence[str]) -> None:
    names = {name.rpartition("/")[2].lower(): array for name, array in container.arrays.items()}
    for key, value in container.attributes.items():
        if key.endswith("/bc_type") and str(value).lower() not in allowed:
            raise InputError(f"it has walls or open ends ({key} is {value}). {channel_layout.HINT}")
    if {"velocity", "particles", "force"} <= names.keys():
        raise InputError("PDEBench's incompressible flow has walls on all sides.")
    if any(len(names[name].shape) > 2 for name in ("density", "rho") if name in names):
        raise InputError("it has a density field, so it is compressible; ncl is incompressible.")


def _fields(container: Container, group: str, names: Sequence[str]) -> list[str]:
    spellings = (container.spelling(group + name) for name in names)
    return [name for name in spellings if name and container.arrays[name].is_field]


def _choose(container: Container, group: str, variables: Sequence[str]) -> tuple[list[str], str]:
    """The names of the field's arrays in one group, and its kind if the names tell."""
    if variables:
        chosen = _fields(container, group, variables)
        is_whole = len(chosen) == len(variables)
        return chosen if is_whole else [], "velocity" if len(chosen) > 1 else ""
    for names in COMPONENTS:
        if len(_fields(container, group, names[:2])) == 2:
            return _fields(container, group, names), "velocity"
    for names, kind in ((_VORTICITIES, "vorticity"), (_VELOCITIES, "velocity")):
        if found := _fields(container, group, names):
            return found[:1], kind
    # A flow in the plane of x and z has no v, and one array u may hold all components.
    if _fields(container, group, ["u"]):
        return _fields(container, group, ["u", "w"]), "velocity"
    return _fields(container, group, ["data"]), ""


def find_recordings(container: Container, flags: ImportSettings) -> list[Recording]:
    _refuse_other_physics(container, flags.boundaries)
    fields = [name for name, array in container.arrays.items() if array.is_field]
    # Numbered groups come in the order of their numbers.
    groups = sorted(
        set(map(group_of, fields)),
        key=lambda group: re.sub(r"\d+", lambda number: number[0].zfill(20), group.lower()),
    )
    variables = flags.variable
    if paths := [group_of(name) for name in variables if "/" in name]:
        groups, variables = [""], [(v if "/" in v else paths[0] + v).lstrip("/") for v in variables]
    choices = {group: _choose(container, group, variables) for group in groups}
    choices = {group: choice for group, choice in choices.items() if choice[0]}
    # Beside a flow at the top, netCDF's groups and MATLAB's structs hold means and the like.
    if "" in choices and container.format in ("netCDF", "MATLAB"):
        choices = {"": choices[""]}
    if choices:
        return [Recording(container, names, kind, flags) for names, kind in choices.values()]
    if not fields:
        raise InputError("it has no real field. Complex numbers and pickles are never read.")
    shown = ", ".join(fields)[:200]
    if absent := [name for name in variables if not _fields(container, "", [name])]:
        raise InputError(f"it has no {absent[0]}. {suggestion(absent[0], fields):.200}")
    raise InputError(f"no name says velocity or vorticity. Give --variable: {shown}.")
