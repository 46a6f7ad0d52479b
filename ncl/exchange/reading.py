"""One way to read a recording: what its axes mean, where its values lie, and its box."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ncl.config.walls import stretched_faces
from ncl.errors import InputError
from ncl.exchange import seams, staggering, units, walls
from ncl.exchange.arrays import Array
from ncl.exchange.axes import SPACE, UNUSED
from ncl.exchange.recordings import WALLS_HINT, Recording
from ncl.solver.grid import Grid

_BLOCK_BYTES = 2**23
NOT_FINITE = "NaN or infinite values, or fill values that mark it as missing or never written."


def _side(name: str, line: np.ndarray) -> float:
    steps = np.diff(line)
    if not (steps > 0).all() or np.ptp(steps) > 0.01 * steps.mean():
        raise InputError(
            f"its {name} coordinates are not evenly spaced; ncl needs a uniform grid, but for y "
            f"between walls. {WALLS_HINT}"
        )
    return float(steps.mean())


@dataclass(frozen=True, eq=False)
class Reading:
    recording: Recording
    axes: tuple[str, ...]
    staggering: str
    stated_lengths: Sequence[float] | None

    @property
    def space(self) -> list[str]:
        return [axis for axis in SPACE if axis in self.axes]

    @property
    def is_velocity(self) -> bool:
        return "component" in self.axes or len(self.recording.arrays) > 1

    def size(self, axis: str) -> int:
        return self.recording.arrays[0].shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def snapshots(self) -> int:
        return self.size("time") + bool(self.recording.initial)

    @property
    def dtype(self) -> type:
        return np.float64 if self.recording.arrays[0].dtype.itemsize > 4 else np.float32

    @cached_property
    def _lines(self) -> dict[str, np.ndarray]:
        """The coordinates that fit their axes, as points or as the edges of cells."""
        lines = self.recording.coordinates
        found = {a: lines[a].read().ravel().astype(float) for a in self.space if a in lines}
        return {axis: line for axis, line in found.items() if len(line) - self.size(axis) in (0, 1)}

    def _falls(self, axis: str) -> bool:
        return axis in self._lines and self._lines[axis][0] > self._lines[axis][-1]

    def line(self, axis: str) -> np.ndarray | None:
        """Rising coordinates in the unit of the store, if the file has any that are lengths."""
        if axis not in self._lines:
            return None
        factor = self._factor(self.recording.coordinates[axis], axis)
        return self._lines[axis][:: -1 if self._falls(axis) else 1] * factor if factor else None

    def _factor(self, line: Array, axis: str) -> float | None:
        try:
            return float(self.recording.system.factor(line.units, units.LENGTH))
        except InputError as error:
            if self.stated_lengths:
                return None
            raise InputError(f"for {axis}, {error} Give --lengths.") from None

    def is_periodic(self, axis: str) -> bool:
        return not (self.recording.walls and axis == "y")

    def _block(
        self, arrays: Sequence[Array], sample: int, times: slice, axes: Sequence[str]
    ) -> np.ndarray:
        """`(time, component, x, y[, z])`, with any ghost cells."""
        index: dict[str, int | slice] = {"sample": sample, "time": times, UNUSED: 0}
        parts = [array.read(tuple(index.get(a, slice(None)) for a in axes)) for array in arrays]
        for place, array in enumerate(arrays):
            factor = self.recording.system.factor(array.units, units.VELOCITY, units.VORTICITY)
            parts[place] = parts[place] if factor == 1 else parts[place] * float(factor)
        kept = [axis for axis in axes if axis not in ("sample", UNUSED)]
        order = ["time", "component", *self.space]
        kept += [axis for axis in order if axis not in kept]
        whole = (part.reshape(*part.shape, *[1] * (len(kept) - part.ndim)) for part in parts)
        block = np.concatenate([p.transpose([kept.index(a) for a in order]) for p in whole], 1)
        if len(self.recording.component_order) == block.shape[1]:
            block = block[:, self.recording.component_order]
        falling = tuple(place for place, axis in enumerate(order) if self._falls(axis))
        return np.ascontiguousarray(np.flip(block, falling), self.dtype)

    @property
    # Only the latest reading keeps its snapshots, however many files there are.
    @lru_cache(maxsize=1)  # noqa: B019
    def probes(self) -> np.ndarray:
        """The middle and last snapshots of the first sample, as the file has them."""
        indices = sorted({self.size("time") // 2, self.size("time") - 1})
        times = (slice(index, index + 1) for index in indices)
        return np.concatenate([self._block(self.recording.arrays, 0, t, self.axes) for t in times])

    @cached_property
    def inside(self) -> tuple[slice, ...]:
        """Cuts off ghost cells, or a last row that repeats the first."""
        if self.recording.ghosts:
            return (slice(None), slice(None), *[slice(1, -1)] * len(self.space))
        found = [
            self.is_periodic(name) and seams.repeats(self.probes.swapaxes(0, axis))
            for axis, name in enumerate(self.space, 2)
        ]
        cuts = [any(found) if repeats is None else repeats for repeats in found]
        return (slice(None), slice(None), *(slice(-1 if cut else None) for cut in cuts))

    @property
    def _shape(self) -> tuple[int, ...]:
        x, y, *z = self.probes[self.inside].shape[2:]
        # Nodes lie on both walls.
        return (x, y - bool(self.recording.walls and self.staggering == "nodes"), *z)

    def _stated_faces(self) -> np.ndarray:
        lines = self.recording.heights
        found = [y.read().ravel().astype(float) * (self._factor(y, "y") or 1) for y in lines]
        return walls.find_faces(found, self._shape[1])

    def _length(self, axis: str, cells: int) -> float | None:
        if self.is_periodic(axis):
            return None if (line := self.line(axis)) is None else cells * _side(axis, line)
        is_needed = self.recording.heights and not (self.stated_lengths or self.recording.lengths)
        return self._stated_faces()[-1] if is_needed else None

    @cached_property
    def _box(self) -> Sequence[float]:
        """Empty if it is not known."""
        sides = list(map(self._length, self.space, self._shape))
        if stated := self.stated_lengths or self.recording.lengths:
            return stated
        if all(sides):
            return [float(f"{side:.6g}") for side in sides]
        return self.recording.spare_lengths[: len(sides)]

    @property
    def fits_its_box(self) -> bool:
        if self.recording.walls:
            # Uneven coordinates fit only some orders of the axes, and some staggerings.
            try:
                return self.grid.walls
            except InputError:
                return False
        return len(self._box) in (1, len(self.space))

    @cached_property
    def grid(self) -> Grid:
        if not self._box:
            raise InputError("the file does not state the size of the box. Give --lengths.")
        box = self._box[0] if len(self._box) == 1 else self._box
        grid, stated = Grid(self._shape, box), self.recording.walls
        if not stated:
            return grid
        if stated.stretching is not None:
            faces = np.array(stretched_faces(grid.shape[1], 1, stated.stretching))
        else:
            faces = self._stated_faces()
        return Grid(grid.shape, grid.lengths, True, faces * (grid.lengths[1] / faces[-1]))

    def on_faces(self, values: np.ndarray) -> Tensor:
        """One snapshot, as the file has it, as a velocity `(1, component, *grid)`."""
        field = torch.from_numpy(values[None][self.inside])
        if not self.is_velocity:
            return staggering.velocity_from_vorticity(field, self.grid, self.staggering)
        return staggering.velocity_on_faces(field, self.grid, self.staggering)

    def snapshot(self, sample: int, index: int) -> np.ndarray:
        """As the file has it."""
        if self.recording.initial and not index:
            return self._block([self.recording.initial], sample, slice(None), self.axes[:-1])[0]
        index -= bool(self.recording.initial)
        return self._block(self.recording.arrays, sample, slice(index, index + 1), self.axes)[0]

    def stream(self, sample: int) -> Iterator[dict[str, np.ndarray]]:
        """Each snapshot's variables as the file has them, with one small block in memory."""
        sources = {"u": self.recording.arrays}
        if self.recording.commutator:
            sources["commutator"] = [self.recording.commutator]
        if self.recording.initial:
            yield {"u": self.snapshot(sample, 0)}
        size = max(1, _BLOCK_BYTES // (8 * self.grid.dimension * self.grid.cells))
        for start in range(0, self.size("time"), size):
            times = slice(start, start + size)
            blocks = [self._block(held, sample, times, self.axes) for held in sources.values()]
            for snapshot in zip(*blocks, strict=True):
                yield dict(zip(sources, snapshot, strict=True))
