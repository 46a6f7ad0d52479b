"""Reads and writes trajectories: consolidated zarr format 2, which xarray opens silently."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ncl.store.files import FORMAT_VERSIONS
from ncl.store.layout import STAGGERING, read_header

# Large enough to write quickly, small enough to read single snapshots from at random.
_CHUNK_BYTES = 2**21
# By default zarr leaves out a chunk that holds only the fill value, which would look like a loss.
_KEEP_EMPTY_CHUNKS = {"array.write_empty_chunks": True}


class Trajectory:
    """A complete store, opened for reading."""

    def __init__(self, path: Path) -> None:
        self.header = read_header(path)
        self.times = self.header.times
        self._arrays = dict(zarr.open_consolidated(path, mode="r", zarr_format=2).arrays())

    def __len__(self) -> int:
        return len(self.times)

    def __contains__(self, variable: str) -> bool:
        return variable in self._arrays

    def read(self, variable: str, snapshots: slice | np.ndarray = slice(None)) -> np.ndarray:
        return np.asarray(self._arrays[variable].oindex[snapshots])


class TrajectoryWriter:
    """Takes snapshots in order and writes whole chunks. A store is unreadable until `finish`.

    With `written` above zero it goes on in an existing store, after that many snapshots.
    """

    def __init__(
        self,
        path: Path,
        times: np.ndarray,
        shape: Sequence[int],
        dtype: Any,
        variables: Sequence[str],
        written: int = 0,
    ) -> None:
        self.path, self.written = path, written
        self._group = zarr.open_group(path, mode="r+" if written else "w", zarr_format=2)
        field = (len(shape), *shape)
        size = math.prod(field) * np.dtype(dtype).itemsize
        self._chunk = min(len(times), max(1, _CHUNK_BYTES // size))
        if written:
            (path / ".zmetadata").unlink(missing_ok=True)
        else:
            self.add("time", times.astype("<f8"), ["time"])
            dimensions = ["time", "component", *"xyz"[: len(shape)]]
            for name in variables:
                self._create(name, (len(times), *field), (self._chunk, *field), dtype, dimensions)
        with zarr.config.set(_KEEP_EMPTY_CHUNKS):
            self._arrays = {name: zarr.open_array(path / name, zarr_format=2) for name in variables}
        self._pending: list[Mapping[str, np.ndarray]] = []

    def _create(self, name: str, shape: Any, chunks: Any, dtype: Any, dimensions: list[str]) -> Any:
        return self._group.create_array(
            name,
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            # Turbulence barely compresses, and a fixed chunk size shows when a file is cut short.
            compressors=None,
            fill_value=np.nan,
            attributes={"_ARRAY_DIMENSIONS": dimensions},
            overwrite=True,
        )

    def add(self, name: str, values: np.ndarray, dimensions: list[str]) -> None:
        """Store a small array whole."""
        with zarr.config.set(_KEEP_EMPTY_CHUNKS):
            self._create(name, values.shape, values.shape, values.dtype, dimensions)[...] = values

    def append(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._pending.append(snapshot)
        if (self.written + len(self._pending)) % self._chunk == 0:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            end = self.written + len(self._pending)
            for name, array in self._arrays.items():
                array[self.written : end] = np.stack([held[name] for held in self._pending])
            self.written, self._pending = end, []

    def finish(self, attributes: Mapping[str, Any]) -> None:
        self.flush()
        for leftover in self.path.rglob("*.partial"):
            leftover.unlink()
        version = FORMAT_VERSIONS["trajectory"]
        fixed: dict[str, Any] = {"format_version": version, "staggering": STAGGERING}
        self._group.attrs.update({**attributes, **fixed})
        zarr.consolidate_metadata(self.path, zarr_format=2)
        read_header(self.path)
