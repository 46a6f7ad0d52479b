"""Finds snapshots that two stores share, though their grids, precisions and clocks may differ.

Face averages on nested grids agree exactly, so both stores are averaged onto a common grid.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ncl.store.layout import Header

# Rounding to float32 stays below this, and two snapshots of a turbulent flow far above it.
_TOLERANCE = 1e-5
_SKETCH_CELLS = 4
# Of the snapshots whose sketches match one, so many are compared with it in full.
_MOST_CANDIDATES = 8


@dataclass(frozen=True, eq=False)
class StoredSnapshots:
    """Those of a store at some indices."""

    header: Header
    indices: range

    def fields(self, indices: range) -> Iterator[np.ndarray]:
        header, chunks = self.header, self.header.arrays["u"]["chunks"]
        for index in indices:
            number, within = divmod(index, chunks[0])
            file = header.path / "u" / (str(number) + ".0" * (len(chunks) - 1))
            yield np.memmap(file, header.dtype, "r", shape=tuple(chunks))[within]

    @cached_property
    def peak_speed(self) -> float:
        """Of the first and the last snapshot."""
        ends = self.fields(self.indices[:: len(self.indices) - 1])
        return max(float(np.abs(field).max()) for field in ends)

    def _face_average(self, field: np.ndarray, axis: int, shape: tuple[int, ...]) -> np.ndarray:
        """Of the component along an axis."""
        ratios = [fine // coarse for fine, coarse in zip(self.header.shape, shape, strict=True)]
        on_faces = [slice(None)] * len(shape)
        on_faces[axis], ratios[axis] = slice(ratios[axis] - 1, None, ratios[axis]), 1
        values = np.array(field[axis][tuple(on_faces)], float)
        if axis != 1:
            heights = np.reshape(self.header.geometry.heights, (shape[1], -1))
            values *= (heights / heights.mean(1, keepdims=True)).reshape(
                -1, *[1] * (len(shape) - 2)
            )
        blocks = values.reshape([size for pair in zip(shape, ratios, strict=True) for size in pair])
        return blocks.mean(tuple(range(1, blocks.ndim, 2))).ravel()

    def whole(self, position: int, shape: tuple[int, ...]) -> np.ndarray:
        [field] = self.fields(self.indices[position : position + 1])
        return np.concatenate([self._face_average(field, a, shape) for a in range(len(shape))])

    def sketches(self, shape: tuple[int, ...]) -> np.ndarray:
        """The first component on a very coarse grid, which reads a few planes of each snapshot."""
        return np.array(
            [self._face_average(field, 0, shape) for field in self.fields(self.indices)]
        )


def _small_divisor(cells: int) -> int:
    return next((n for n in range(_SKETCH_CELLS, cells) if cells % n == 0), cells)


class Likeness:
    """Reads each store's sketches once, however many others it is compared with."""

    def __init__(self) -> None:
        self._sketches = cache(StoredSnapshots.sketches)

    def _shared(self, mine: StoredSnapshots, theirs: StoredSnapshots) -> Iterator[int]:
        common = tuple(map(math.gcd, mine.header.shape, theirs.header.shape))
        if len(mine.header.shape) != len(theirs.header.shape) or min(common) < 2:
            return
        own, other = (self._sketches(s, tuple(map(_small_divisor, common))) for s in (mine, theirs))
        slack = _TOLERANCE * mine.peak_speed
        # Sorting by the entry that varies most leaves few pairs to compare.
        entry = other.std(0).argmax()
        order = np.argsort(other[:, entry])
        lows, highs = np.searchsorted(other[order, entry], own[:, entry] + [[-slack], [slack]])
        for position in np.flatnonzero(highs > lows).tolist():
            near = order[lows[position] : highs[position]]
            gaps = np.abs(other[near] - own[position]).max(1)
            closest = np.argsort(gaps)[: min(_MOST_CANDIDATES, np.sum(gaps <= slack))]
            for candidate in near[closest].tolist():
                field = mine.whole(position, common)
                gap = np.linalg.norm(field - theirs.whole(candidate, common))
                if gap < _TOLERANCE * np.linalg.norm(field):
                    yield position
                    break

    def overlap(self, mine: StoredSnapshots, theirs: StoredSnapshots) -> bool:
        """One range may end on the snapshot with which the other begins."""
        shared = self._shared(mine, theirs)
        first = next(shared, None)
        is_an_end = first in (0, len(mine.indices) - 1)
        return first is not None and (not is_an_end or next(shared, None) is not None)


def steepest_gradient(header: Header) -> float:
    """Of the first snapshot. A disturbance grows at about this rate at most."""
    [field] = StoredSnapshots(header, range(1)).fields(range(1))
    return max(
        float(np.abs(np.diff(component, axis=axis)).max()) / spacing
        for component in field
        for axis, spacing in enumerate(header.geometry.narrowest)
    )
