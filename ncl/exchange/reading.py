"""One way to read a recording: what its axes mean, where its values lie, and its box."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.exchange import staggering
from ncl.exchange.containers import Array
from ncl.exchange.recordings import SPACE, Recording
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid

_BLOCK_BYTES = 2**23


def _side(name: str, line: np.ndarray) -> float:
    steps = np.diff(line.astype(float))
    if not (steps > 0).all() or np.ptp(steps) > 0.01 * steps.mean():
        raise InputError(f"its {name} coordinates do not rise evenly; ncl needs a uniform grid.")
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
        return np.float64 if self.recording.arrays[0].data.dtype.itemsize > 4 else np.float32

    def _block(
        self, arrays: Sequence[Array], sample: int, times: slice, axes: Sequence[str]
    ) -> np.ndarray:
        """`(time, component, x, y[, z])`, with any ghost cells."""
        index: dict[str, int | slice] = {"sample": sample, "time": times}
        parts = [array.read(tuple(index.get(a, slice(None)) for a in axes)) for array in arrays]
        kept = [axis for axis in axes if axis != "sample"]
        order = ["time", "component", *self.space]
        kept += [axis for axis in order if axis not in kept]
        whole = (part.reshape(*part.shape, *[1] * (len(kept) - part.ndim)) for part in parts)
        turned = [part.transpose([kept.index(axis) for axis in order]) for part in whole]
        return np.ascontiguousarray(np.concatenate(turned, 1), self.dtype)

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
        """Cuts off ghost cells, or a last row that repeats the first on every axis."""
        rows = [self.probes.swapaxes(0, axis) for axis in range(2, self.probes.ndim)]
        repeats = all(np.abs(r[0] - r[-1]).max() < 1e-4 * np.abs(r[0] - r[1]).max() for r in rows)
        cut = slice(1, -1) if self.recording.ghosts else slice(-1 if repeats else None)
        return (slice(None), slice(None), *[cut] * len(rows))

    @cached_property
    def grid(self) -> Grid:
        shape, lines = self.probes[self.inside].shape[2:], self.recording.coordinates
        sides = self.stated_lengths or self.recording.lengths
        if all(len(lines.get(axis, ())) == self.size(axis) for axis in self.space):
            steps = [_side(axis, lines[axis]) for axis in self.space]
            sides = sides or [float(f"{n * h:.6g}") for n, h in zip(shape, steps, strict=True)]
        if not sides:
            raise InputError("the file does not state the size of the box. Give --lengths.")
        return Grid(shape, sides[0] if len(sides) == 1 else sides)

    def on_faces(self, values: np.ndarray) -> Tensor:
        """One snapshot, as the file has it, as a velocity `(1, component, *grid)`."""
        field = torch.from_numpy(values[None][self.inside])
        if not self.is_velocity:
            return staggering.velocity_from_vorticity(field, self.grid, self.staggering)
        return staggering.velocity_on_faces(field, self.grid, self.staggering)

    def stream(self, sample: int, project: bool) -> Iterator[dict[str, np.ndarray]]:
        """Each snapshot's variables in turn, with one small block of the file in memory."""
        recording = self.recording
        sources = {"u": recording.arrays}
        if recording.commutator:
            sources["commutator"] = [recording.commutator]
        size = max(1, _BLOCK_BYTES // (8 * self.grid.dimension * self.grid.cells))
        parts = [
            (sources, slice(i, i + size), self.axes) for i in range(0, self.size("time"), size)
        ]
        if recording.initial:
            parts.insert(0, ({"u": [recording.initial]}, slice(None), self.axes[:-1]))
        for arrays, times, axes in parts:
            blocks = [self._block(held, sample, times, axes) for held in arrays.values()]
            for snapshot in zip(*blocks, strict=True):
                fields = [self.on_faces(values) for values in snapshot]
                if project:
                    fields[0] = NavierStokes(self.grid, 0).project(fields[0])
                yield {name: field[0].numpy() for name, field in zip(arrays, fields, strict=True)}
