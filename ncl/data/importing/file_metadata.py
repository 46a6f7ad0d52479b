"""What a file says about the flow in one of its groups. The nearest group that speaks is heard."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncl.data.importing.arrays import Array, Container, group_of, numbers
from ncl.data.importing.axes import SPACE, UNUSED, meaning, without_flat
from ncl.data.importing.staggering import COLLOCATED

_TIMES = ("time", "t", "times")
# The Well and CaNS keep coordinates and times in groups of their own.
_TOP = ("dimensions/", "", "grid/", "meta/")


def _line_of_mesh(mesh: Array) -> Array | None:
    """The coordinates behind a `meshgrid`, which varies along one axis only."""
    if not mesh.is_real or len(mesh.shape) > 3 or 0 in mesh.shape:
        return None
    values = mesh.read()
    for axis, size in enumerate(mesh.shape):
        rows = np.moveaxis(values, axis, 0).reshape(size, -1)
        if np.ptp(rows[:, 0]) and (rows == rows[:, :1]).all():
            return Array(rows[:, 0].copy(), attributes={"units": mesh.units})
    return None


@dataclass(frozen=True)
class Statements:
    container: Container
    group: str

    @cached_property
    def _folders(self) -> list[str]:
        ends = [match.end() for match in re.finditer("/", self.group)]
        return [*(self.group[:end] for end in reversed(ends)), *_TOP]

    def _arrays(self, *names: str) -> list[Array]:
        found = (self.container.get(folder + name) for folder in self._folders for name in names)
        return list(filter(None, found))

    def number(self, *names: str) -> Array | None:
        """An attribute, or an array of at most three numbers."""
        for key in (folder + name for folder in self._folders for name in names):
            if len(stated := numbers(self.container.attributes.get(key.lower()))):
                return Array(stated)
            array = self.container.get(key)
            if array and array.is_real and 0 < np.prod(array.shape) <= 3:
                return array
        return None

    def _line(self, *names: str) -> Array | None:
        return next((a for a in self._arrays(*names) if a.is_real and not a.is_field), None)

    def _own_line(self, array: Array, place: int) -> Array | None:
        """The coordinates that are tied to one axis of the array."""
        return self._line(*array.scales[place : place + 1], *array.dimensions[place : place + 1])

    def _label(self, array: Array, place: int) -> str:
        name = array.dimensions[place] if array.dimensions else ""
        if not name or name.lower() in (*SPACE, *_TIMES):
            return meaning(name)
        line = self._own_line(array, place)
        if line and (stated := meaning(str(line.attributes.get("axis")))):
            return stated
        return meaning(name) or (UNUSED if array.shape[place] == 1 else "")

    def labels(self, array: Array) -> tuple[str, ...]:
        labels = [self._label(array, place) for place in range(len(array.shape))]
        flat = without_flat(labels, array.shape)
        return tuple("" if a != UNUSED and flat.count(a) > 1 else a for a in flat)

    def _tied(self, array: Array, axis: str) -> Array | None:
        labels = self.labels(array)
        return self._own_line(array, labels.index(axis)) if axis in labels else None

    def coordinates(self, array: Array, axis: str) -> Array | None:
        meshes = filter(None, map(_line_of_mesh, self._arrays(axis)))
        return self._line(axis) or self._tied(array, axis) or next(meshes, None)

    def lines_along(self, axis: str) -> list[Array]:
        """Every line that may hold positions along an axis, in the nearest group that has any."""
        for folder in self._folders:
            names = [name for name in self.container.arrays if group_of(name) == folder]
            found = [self._line(name) for name in names if meaning(name[len(folder) :]) == axis]
            found += [Array(numbers(self.container.attributes.get(f"{folder}faces")))]
            if lines := [line for line in found if line and np.prod(line.shape) > 2]:
                return lines
        return []

    def clock(self, array: Array) -> Array | None:
        """A line of times, or one for each sample."""
        tables = (t for t in self._arrays(*_TIMES) if t.is_real and t.shape == array.shape[:-2][:2])
        clock = self._line(*_TIMES) or self._tied(array, "time") or next(tables, None)
        if clock and clock is self.container.get("meta/time") and len(array.shape) == 3:
            # Some versions of CaNS write the number of the step after the time.
            return Array(clock.read().ravel()[:1])
        if not clock and len(stamp := numbers(array.attributes.get("time"))):
            return Array(stamp)
        return clock or self.number("time")

    def component_order(self, array: Array) -> tuple[int, ...]:
        """Where x, y and z lie along an axis whose entries are named, as by v, u or by uy, ux."""
        labels = self.labels(array)
        names = [array.dimensions[labels.index("component")]] if "component" in labels else []
        for line in (line for line in self._arrays(*names) if not line.is_real):
            words = (w.decode() if isinstance(w, bytes) else str(w) for w in line.read().ravel())
            ends = [word.lower()[-1:].translate(str.maketrans("uvw", "xyz")) for word in words]
            if set(ends) <= set(SPACE):
                return tuple(np.argsort(ends).tolist())
        return ()

    def staggering(self, arrays: Sequence[Array]) -> str | None:
        """From jax-cfd's `offset`, or from coordinates that differ between the components."""
        offsets = [numbers(array.attributes.get("offset")).tolist() for array in arrays]
        own = np.eye(len(arrays))
        known = {"upper": (1 + own) / 2, "lower": (1 - own) / 2}
        shape = (len(arrays), max(2, len(arrays)))
        known |= {name: np.full(shape, place) for name, place in COLLOCATED.items()}
        for name, places in known.items():
            if places.tolist() == offsets and len(offsets[0]) > 1:
                return name
        shifts = set()
        for index, axis in enumerate(SPACE[: len(arrays)]):
            faces, centres = (self._tied(arrays[i], axis) for i in (index, index - 1))
            lead = faces.read().min() - centres.read().min() if faces and centres else 0
            shifts.add(np.sign(lead))
        return "upper" if shifts == {1} else "lower" if shifts == {-1} else None
