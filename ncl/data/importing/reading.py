"""One way to read a recording: what its axes mean, where its values lie, and its box."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ncl.config.importing import ImportSettings
from ncl.data.importing import channel_layout, seams, staggering, units
from ncl.data.importing.arrays import Array
from ncl.data.importing.axes import SPACE, UNUSED
from ncl.data.importing.recordings import Recording
from ncl.errors import InputError
from ncl.solver.grid import Grid

# Of |div u| / |grad u|. Swapped axes give about one, and the right reading gives round-off.
LARGEST_DIVERGENCE = 0.01
_BLOCK_BYTES = 2**23
SCALARS = "scalars"
NOT_FINITE = "NaN or infinite values, or fill values that mark it as missing or never written."


def collocated(recording: Recording) -> str:
    """Nodes and centres have the same divergence, so only coordinates can tell them apart."""
    stated = recording.coordinates.get("y")
    line = stated.read().ravel()[:2] if stated else np.zeros(0)
    step = abs(float(line[1]) - float(line[0])) if len(line) > 1 else 0
    return "centres" if step and abs(line[0] % step / step - 0.5) < 0.1 else "nodes"


@dataclass(frozen=True, eq=False)
class Reading:
    """It takes every axis to be periodic."""

    recording: Recording
    axes: tuple[str, ...]
    staggering: str
    flags: ImportSettings
    # Between walls: whether the rows lie at Chebyshev's Gauss points, whatever their coordinates.
    on_gauss_points: bool = False

    # The axes that are not periodic.
    bounded_axes: ClassVar[tuple[int, ...]] = ()
    # The rank of a reading that gives no box, among the shares of divergence that others leave.
    misfit_without_box: ClassVar[float] = 2 * LARGEST_DIVERGENCE
    causes_of_divergence: ClassVar[str] = (
        "Either the flow is compressible or has walls (--walls), or --lengths is wrong, or it is "
        "a volume average (--filter volume), or it is a vorticity (--axes without component)."
    )

    @staticmethod
    def staggerings(recording: Recording) -> list[str]:
        """A shear flow is divergence-free wherever its values lie. It is then read as the first."""
        if len(recording.coordinates) > 1:
            return [collocated(recording), "upper", "lower", "averaged"]
        return ["upper", "lower", collocated(recording), "averaged"]

    @property
    def space(self) -> list[str]:
        """The file's names for ncl's x, y and z. Any walls are normal to the second."""
        order = {"x": "yxz", "y": "xyz", "z": "xzy"}[self.flags.wall_normal or "y"]
        return [axis for axis in order if axis in self.axes]

    @property
    def _file_order(self) -> list[int]:
        """Where the file lists the component, or the length, along each of ncl's axes."""
        return [sorted(self.space).index(axis) for axis in self.space]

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

    def _label(self, axis: str) -> str:
        """Coordinates stay with their axis of the array, even if --axes renames it."""
        label = self.recording.labels[self.axes.index(axis)]
        return label if label in SPACE else axis

    def _positions(self, axis: str, line: Array) -> np.ndarray:
        """A line in the unit of the store, without its halo. It is empty if it is no length."""
        try:
            factor = float(self.recording.system.factor(line.units, units.LENGTH))
        except InputError as error:
            if self.flags.lengths:
                return np.zeros(0)
            raise InputError(f"for {axis}, {error} Give --lengths.") from None
        values, halo = line.read().ravel().astype(float) * factor, self.overlaps[axis] // 2
        values = values[::-1] if values[0] > values[-1] else values
        return values[halo : len(values) - halo] if len(values) >= self.size(axis) else values

    def line(self, axis: str) -> np.ndarray | None:
        """The rising coordinates along an axis, if the file has any that fit it."""
        stated = self.recording.coordinates.get(self._label(axis))
        values = self._positions(axis, stated) if stated else np.zeros(0)
        return values if 0 <= len(values) - self.size(axis) + self.overlaps[axis] <= 2 else None

    def _falls(self, axis: str) -> bool:
        stated = self.recording.coordinates.get(self._label(axis))
        line = stated.read().ravel() if stated else np.zeros(1)
        return abs(len(line) - self.size(axis)) <= seams.LARGEST_OVERLAP and line[0] > line[-1]

    # Only the latest two blocks are kept, however many files there are.
    @lru_cache(maxsize=2)  # noqa: B019
    def _read(self, variable: str, sample: int, start: int, count: int) -> np.ndarray:
        """`(time, component, x, y[, z])`, with any halo. A start of -1 is the initial snapshot."""
        arrays, axes = self.recording.variables.get(variable, []), self.axes
        if variable == SCALARS:
            arrays, axes = self.recording.scalar_arrays, tuple(a for a in axes if a != "component")
        if self.recording.initial and start < 0:
            arrays, axes = [self.recording.initial], axes[:-1]
        index: dict[str, Any] = {"sample": sample, "time": slice(start, start + count), UNUSED: 0}
        parts = [array.read(tuple(index.get(a, slice(None)) for a in axes)) for array in arrays]
        for place, array in enumerate(arrays if variable != SCALARS else []):
            factor = self.recording.system.factor(array.units, units.VELOCITY, units.VORTICITY)
            parts[place] = parts[place] if factor == 1 else parts[place] * float(factor)
        kept = [axis for axis in axes if axis not in ("sample", UNUSED)]
        order = ["time", "component", *self.space]
        kept += [axis for axis in order if axis not in kept]
        whole = (part.reshape(*part.shape, *[1] * (len(kept) - part.ndim)) for part in parts)
        block = np.concatenate([p.transpose([kept.index(a) for a in order]) for p in whole], 1)
        for components in (self.recording.component_order, self._file_order):
            is_shuffled = variable != SCALARS and list(components) != sorted(components)
            if len(components) == block.shape[1] and is_shuffled:
                block = block[:, components]
        falling = tuple(order.index(axis) for axis in self.space if self._falls(axis))
        return np.ascontiguousarray(np.flip(block, falling), self.dtype)

    @property
    def probes(self) -> np.ndarray:
        """The middle and last snapshots of the first sample, as the file has them."""
        indices = sorted({self.size("time") // 2, self.size("time") - 1})
        return np.concatenate([self._read("u", 0, index, 1) for index in indices])

    def snapshot(self, sample: int, index: int) -> dict[str, np.ndarray]:
        """Its variables as the file has them. They are read along with their neighbours."""
        index -= bool(self.recording.initial)
        count = max(1, _BLOCK_BYTES // (8 * self.grid.dimension * self.grid.cells))
        place = index % count if index >= 0 else 0
        names = [*self.recording.variables, *([SCALARS] if self.recording.scalars else [])]
        return {name: self._read(name, sample, index - place, count)[place] for name in names}

    @cached_property
    def overlaps(self) -> dict[str, int]:
        """The rows too many along each axis: a halo on either side, or a repeated last row."""
        found = {a: seams.overlap(self.probes.swapaxes(0, p)) for p, a in enumerate(self.space, 2)}
        bounded = [self.space[axis] for axis in self.bounded_axes]
        shown = {a: count for a, count in found.items() if count is not None and a not in bounded}
        # An axis that cannot show its halo is taken to have that of the others.
        usual = max(shown.values(), default=0)
        return {a: usual // 2 * 2 if a in bounded else shown.get(a, usual) for a in self.space}

    def inside(self, values: np.ndarray) -> np.ndarray:
        """The values without the overlaps."""
        cuts = (slice(n // 2, self.size(axis) - (n + 1) // 2) for axis, n in self.overlaps.items())
        index: tuple[Any, ...] = (..., *cuts)
        return values[index]

    def _length(self, axis: str, cells: int) -> float | None:
        if (line := self.line(axis)) is None:
            return None
        steps = np.diff(line)
        if not np.ptp(steps) < 0.01 * steps.mean():
            raise InputError(
                f"its {axis} coordinates are not evenly spaced; ncl needs a uniform grid, but "
                f"between walls. {channel_layout.HINT}"
            )
        return cells * float(steps.mean())

    def _box(self, shape: Sequence[int]) -> list[float]:
        sides = list(map(self._length, self.space, shape))
        stated = self.flags.lengths or self.recording.lengths
        if all(sides) and not stated:
            return [float(f"{side:.6g}") for side in sides]
        stated = stated or self.recording.spare_lengths[: len(shape)]
        if len(stated) not in (1, len(shape)):
            raise InputError(f"the box needs one length, or {len(shape)}. Give --lengths.")
        return [stated[place % len(stated)] for place in self._file_order]

    @cached_property
    def grid(self) -> Grid:
        shape = [self.size(axis) - count for axis, count in self.overlaps.items()]
        return Grid(shape, self._box(shape))

    def check_ends(self) -> None:
        """Refuses a field that does not go on smoothly across the ends of its periodic axes."""
        values = self.inside(self.probes)
        for axis in filter(self.grid.is_periodic, self.grid.axes):
            rows, name = values.swapaxes(0, axis + 2).astype(float), self.space[axis]
            # A halo of copies has shown that the axis is periodic.
            if self.overlaps[name] < 2 and seams.is_broken(rows, self.is_velocity):
                raise InputError(
                    f"the field stops or breaks at the ends of {name}: it has walls or a stale "
                    f"halo, or is part of a larger box. {channel_layout.HINT}"
                )

    def boundary_attributes(self) -> dict[str, Any]:
        return {}

    def describe_boundaries(self) -> list[str]:
        return []

    def _across_rows(self, field: Tensor, component: int | None) -> Tensor:
        """Moves collocated values along y, where no transform can. A scalar is no component."""
        return field

    def start(self, axis: int) -> float:
        """Where the box starts in the file's coordinates, in cells. It is 0 if those do not say."""
        line = self.line(self.space[axis]) if self.grid.is_periodic(axis) else None
        if line is None or not np.allclose(np.diff(line), self.grid.spacing[axis], 0.01, 0):
            return 0
        return line[0] / np.diff(line).mean() - staggering.COLLOCATED.get(self.staggering, 0.5)

    def check_scalars(self) -> None:
        recording = self.recording
        shape = tuple(
            n for n, a in zip(recording.arrays[0].shape, self.axes, strict=True) if a != "component"
        )
        for scalar, array in zip(recording.scalars, recording.scalar_arrays, strict=True):
            if array.shape != shape:
                raise InputError(
                    f"the scalar {scalar.name} has the shape {array.shape}, and a component of the "
                    f"velocity has {shape}."
                )

    def in_cells(self, values: np.ndarray) -> Tensor:
        """One snapshot's scalars, as the file has them, as means over the cells."""
        fields = torch.from_numpy(self.inside(values))
        return staggering.scalars_in_cells(fields, self.grid, self.staggering, self._across_rows)

    def on_faces(self, values: np.ndarray) -> Tensor:
        """One snapshot, as the file has it, as a velocity `(1, component, *grid)`."""
        field = torch.from_numpy(self.inside(values)[None])
        if not self.is_velocity:
            return staggering.velocity_from_vorticity(field, self.grid, self.staggering)
        return staggering.velocity_on_faces(field, self.grid, self.staggering, self._across_rows)
