"""What a file says about the flow in one of its groups. The nearest group that speaks is heard."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ncl.exchange.arrays import Array, Container, as_written, numbers
from ncl.exchange.axes import SPACE, UNUSED, meaning, without_flat

_TIMES = ("time", "t", "times")


def _is_line(array: Array) -> bool:
    """MATLAB stores one as a row or a column."""
    return array.is_real and sum(size > 1 for size in array.shape) <= 1


def _line_of_mesh(mesh: Array) -> Array | None:
    """The coordinates behind a `meshgrid`, which varies along one axis only."""
    if not mesh.is_real or len(mesh.shape) > 3 or 0 in mesh.shape:
        return None
    rank = len(mesh.shape)

    def edges(corner: int) -> list[np.ndarray]:
        places = [corner % size for size in mesh.shape]
        return [mesh.read((*places[:a], slice(None), *places[a + 1 :])) for a in range(rank)]

    varying = [line for line in edges(0) + edges(-1) if np.ptp(line)]
    if len(varying) != 2 or not np.array_equal(varying[0], varying[1]):
        return None
    return Array(varying[0].copy(), attributes={"units": mesh.units})


@dataclass(frozen=True)
class Statements:
    container: Container
    group: str

    @cached_property
    def _folders(self) -> list[str]:
        ends = [match.end() for match in re.finditer("/", self.group)]
        return [*(self.group[:end] for end in reversed(ends)), "dimensions/", ""]

    def _arrays(self, names: Sequence[str]) -> list[list[Array]]:
        return [self.container.named(folder + name) for folder in self._folders for name in names]

    def number(self, *names: str) -> Array | None:
        """An attribute, or an array of at most three numbers."""
        for key in (folder + name for folder in self._folders for name in names):
            if len(stated := numbers(self.container.attributes.get(key.lower()))):
                return Array(stated)
            for array in self.container.named(key):
                if array.is_real and 0 < np.prod(array.shape) <= 3:
                    return array
        return None

    def values(self, *names: str) -> list[float]:
        stated = self.number(*names)
        return as_written(stated.read()).tolist() if stated else []

    def _line(self, names: Sequence[str], sizes: Sequence[int] = ()) -> Array | None:
        for spellings in self._arrays(names):
            if lines := list(filter(_is_line, spellings)):
                return min(lines, key=lambda line: np.prod(line.shape) not in sizes)
        return None

    def own_line(self, array: Array, place: int) -> Array | None:
        """The coordinates that are tied to one axis of the array."""
        tied = self.container.arrays.get(array.scales[place]) if array.scales else None
        if tied and _is_line(tied):
            return tied
        return self._line([array.dimensions[place]]) if array.dimensions else None

    def _label(self, array: Array, place: int) -> str:
        name = array.dimensions[place] if array.dimensions else ""
        if not name or name.lower() in (*SPACE, *_TIMES):
            return meaning(name)
        line = self.own_line(array, place)
        stated = line.attributes if line else {}
        if str(stated.get("axis")).lower() in (*SPACE, "t"):
            return meaning(stated["axis"])
        if line and (stated.get("standard_name") == "time" or " since " in line.units):
            return "time"
        # A variable such as time(step) says what its axis is.
        lines = {axis: self._line([axis]) for axis in (*_TIMES, *SPACE)}
        over = (meaning(axis) for axis, line in lines.items() if line and name in line.dimensions)
        return meaning(name) or next(over, UNUSED if array.shape[place] == 1 else "")

    def labels(self, array: Array) -> tuple[str, ...]:
        labels = [self._label(array, place) for place in range(len(array.shape))]
        flat = without_flat(labels, array.shape)
        return tuple("" if a != UNUSED and flat.count(a) > 1 else a for a in flat)

    def _tied(self, array: Array, axis: str) -> Array | None:
        labels = self.labels(array)
        return self.own_line(array, labels.index(axis)) if axis in labels else None

    def coordinates(self, array: Array, axis: str) -> Array | None:
        meshes = (_line_of_mesh(mesh) for found in self._arrays([axis]) for mesh in found)
        line = self._line([axis], array.shape) or self._tied(array, axis)
        return line or next(filter(None, meshes), None)

    def heights(self) -> list[Array]:
        """Every line that may hold positions along y, in the nearest group that has any."""
        for folder in self._folders:
            own = {
                name.removeprefix(folder): array
                for name, array in self.container.arrays.items()
                if name.startswith(folder) and _is_line(array)
            }
            found = [array for name, array in own.items() if meaning(name) == "y"]
            found += [Array(numbers(self.container.attributes.get(f"{folder}faces")))]
            if found := [line for line in found if np.prod(line.shape) > 2]:
                return found
        return []

    def clock(self, array: Array) -> Array | None:
        """A line of times, or one for each sample."""
        tables = (
            table
            for found in self._arrays(_TIMES)
            for table in found
            if table.is_real and len(array.shape) > 3 and table.shape == array.shape[:2]
        )
        sizes = [size for size in array.shape if size > 1]
        clock = self._line(_TIMES, sizes) or self._tied(array, "time") or next(tables, None)
        if not clock and len(stamp := numbers(array.attributes.get("time"))):
            clock = Array(stamp)
        clock = clock or self.number("time")
        units = self.container.attributes.get("time_units")
        if clock and units and not clock.units:
            return replace(clock, attributes={**clock.attributes, "units": units})
        return clock

    def component_order(self, array: Array) -> tuple[int, ...]:
        """Where x, y and z lie along an axis whose entries are named, as by v, u or by uy, ux."""
        labels = self.labels(array)
        names = [array.dimensions[labels.index("component")]] if "component" in labels else []
        for line in (line for found in self._arrays(names) for line in found if not line.is_real):
            words = (w.decode() if isinstance(w, bytes) else str(w) for w in line.read().ravel())
            ends = [word.lower()[-1:].translate(str.maketrans("uvw", "xyz")) for word in words]
            if sorted(ends) == list(SPACE[: array.shape[labels.index("component")]]):
                return tuple(np.argsort(ends).tolist())
        return ()

    def staggering(self, arrays: Sequence[Array]) -> str | None:
        """From jax-cfd's `offset`, or from coordinates that differ between the components."""
        offsets = [numbers(array.attributes.get("offset")).tolist() for array in arrays]
        identity, shape = np.eye(len(arrays)), (len(arrays), max(2, len(arrays)))
        known = {
            "upper": (1 + identity) / 2,
            "lower": (1 - identity) / 2,
            "nodes": np.zeros(shape),
            "centres": np.full(shape, 0.5),
            "corners": np.ones(shape),
        }
        for name, places in known.items():
            if places.tolist() == offsets and len(offsets[0]) > 1:
                return name
        shifts = set()
        for index, axis in enumerate(SPACE[: len(arrays)]):
            faces, centres = (self._tied(arrays[i], axis) for i in (index, index - 1))
            shifts.add(
                np.sign(faces.read().min() - centres.read().min()) if faces and centres else 0
            )
        return "upper" if shifts == {1} else "lower" if shifts == {-1} else None
