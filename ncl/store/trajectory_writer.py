"""Writes trajectories: consolidated zarr format 2, which xarray opens silently."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ncl.store.files import write_bytes
from ncl.store.layout import (
    STAGGERING,
    Header,
    chunk_name,
    content_checksum,
    read_header,
    stated_physics,
)
from ncl.store.ledger import Checksum, checksum_of, ledger_over
from ncl.store.migrations import checksum_of_unnoted_chunk

# Large enough to write quickly, small enough to read single snapshots from at random.
_CHUNK_BYTES = 2**21


class TrajectoryWriter:
    """Takes snapshots in order. A store is unreadable until `finish`.

    The variables that are `halved` are kept in float16.
    With `written` above zero it goes on in an existing store, after that many snapshots.
    zarr makes only the metadata. Its writes would leave out a chunk of blanks, and would read a
    half-filled one back, with any damage; here a chunk only grows, and is checksummed from memory.
    """

    def __init__(
        self,
        path: Path,
        times: np.ndarray,
        shape: Sequence[int],
        dtype: Any,
        variables: Sequence[str],
        written: int = 0,
        scalars: int = 0,
        halved: Sequence[str] = (),
    ) -> None:
        self.path, self.written = path, written
        self._field = (len(shape) + scalars, *shape)
        self._dtypes = {name: np.dtype("<f2" if name in halved else dtype) for name in variables}
        size = math.prod(self._field) * np.dtype(dtype).itemsize
        self._chunk = min(len(times), max(1, _CHUNK_BYTES // size))
        self._count, self._ledger = len(times), ledger_over(path)
        self._pending: list[Mapping[str, np.ndarray]] = []
        self._metadata: dict[str, Any] = {}
        self._group = zarr.open_group(self._metadata, mode="w", zarr_format=2)
        # The chunks of all variables that are not appended.
        self._whole: list[str] = []
        if written:
            (path / ".zmetadata").unlink(missing_ok=True)
            self._take_over()
        elif path.exists():
            shutil.rmtree(path)
        self.add("time", times.astype("<f8"), ["time"])
        for name, own in self._dtypes.items():
            self._create_fields(name, self._chunk, own)

    def _create_fields(self, name: str, chunk: int, dtype: Any) -> None:
        dimensions, field = ["time", "component", *"xyz"[: len(self._field) - 1]], self._field
        self._create(name, (self._count, *field), (chunk, *field), dtype, dimensions)
        (self.path / name).mkdir(exist_ok=True)

    def _size(self, variable: str) -> int:
        return math.prod(self._field) * self._dtypes[variable].itemsize

    def _chunk_name(self, variable: str, snapshot: int) -> str:
        return chunk_name(variable, snapshot // self._chunk, 1 + len(self._field))

    def _take_over(self) -> None:
        """Makes sure that the ledger covers every snapshot that is already written."""
        for name, first in product(self._dtypes, range(0, self.written, self._chunk)):
            file = self.path / self._chunk_name(name, first)
            size = min(self._chunk, self.written - first) * self._size(name)
            if self._ledger[file].size != size:
                self._ledger[file] = checksum_of_unnoted_chunk(file, size, self._dtypes[name])

    def _create(
        self, name: str, shape: Any, chunks: Any, dtype: Any, dimensions: list[str]
    ) -> None:
        self._group.create_array(
            name,
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            # Turbulence barely compresses, and a fixed chunk size shows when a file is cut short.
            compressors=None,
            fill_value=np.nan,
            order="C",
            attributes={"_ARRAY_DIMENSIONS": dimensions},
            overwrite=True,
        )

    def add(self, name: str, values: np.ndarray, dimensions: list[str]) -> None:
        """Store a small array whole."""
        self._create(name, values.shape, values.shape, values.dtype, dimensions)
        self._whole.append(chunk_name(name, 0, values.ndim))
        (self.path / name).mkdir(parents=True, exist_ok=True)
        self._extend(self._whole[-1], 0, [values])

    def share(self, name: str, source: Header) -> None:
        """Takes a variable from a store with the same times and grid, through hard links."""
        array = source.arrays[name]
        self._create_fields(name, array["chunks"][0], array["dtype"])
        for chunk in source.chunks(name):
            (self.path / chunk).hardlink_to(source.path / chunk)
            self._ledger[self.path / chunk] = checksum_of(self.path / chunk)
            self._whole.append(chunk)

    def _extend(self, chunk: str, offset: int, parts: Sequence[np.ndarray]) -> None:
        file = self.path / chunk
        checksum = self._ledger[file] if offset else Checksum()
        # Never cut: a checkpoint may count on bytes that are being written for the second time.
        with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as handle:
            handle.seek(offset)
            for part in parts:
                content = part.ravel().view(np.uint8).data
                handle.write(content)
                checksum = checksum.extended(content)
        self._ledger[file] = checksum

    def append(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._pending.append(snapshot)
        if (self.written + len(self._pending)) % self._chunk == 0:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        end = self.written + len(self._pending)
        # zarr wants the last chunk as long as the others.
        blanks = -end % self._chunk if end == self._count else 0
        for name, dtype in self._dtypes.items():
            fields = [np.asarray(held[name], dtype).reshape(self._field) for held in self._pending]
            parts = [*fields, np.full((blanks, *self._field), np.nan, dtype)]
            offset = self.written % self._chunk * self._size(name)
            self._extend(self._chunk_name(name, self.written), offset, parts)
        self.written, self._pending = end, []

    def finish(self, attributes: Mapping[str, Any]) -> None:
        self.flush()
        firsts = range(0, self._count, self._chunk)
        chunks = [*self._whole, *starmap(self._chunk_name, product(self._dtypes, firsts))]
        stated = {**self._group.attrs, **attributes}
        stated["checksum"] = content_checksum(
            stated, {name: self._ledger[self.path / name].crc for name in chunks}
        )
        # A lone snapshot need not state a viscosity, and the version does not depend on one.
        version = stated_physics({**attributes, "viscosity": 0}, self._field[1:]).format_version
        self._group.attrs.update({**stated, "format_version": version, "staggering": STAGGERING})
        zarr.consolidate_metadata(self._metadata, zarr_format=2)
        for name in sorted(self._metadata, key=lambda name: name == ".zmetadata"):
            write_bytes(self.path / name, self._metadata[name].to_bytes())
        read_header(self.path)
