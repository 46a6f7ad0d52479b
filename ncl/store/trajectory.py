"""Reads trajectories."""

from pathlib import Path

import numpy as np

from ncl.errors import InputError
from ncl.store.layout import chunk_name, read_header


class Trajectory:
    """A complete store, opened for reading.

    A chunk is the plain bytes of whole snapshots. zarr would take six times as long over it, and
    would read all of it for one snapshot.
    """

    def __init__(self, path: Path) -> None:
        self.header = read_header(path)
        self.times = self.header.times

    def __len__(self) -> int:
        return len(self.times)

    def __contains__(self, variable: str) -> bool:
        return variable in self.header.arrays

    def read(self, variable: str, snapshots: slice | np.ndarray = slice(None)) -> np.ndarray:
        array = self.header.arrays[variable]
        count, *field = array["shape"]
        wanted = np.arange(count)[snapshots]
        values = np.empty((len(wanted), *field), array["dtype"])
        chunks, places = np.divmod(wanted, array["chunks"][0])
        starts = np.flatnonzero((np.diff(wanted, prepend=-2) != 1) | (places == 0))
        for start, run in zip(starts, np.split(values, starts[1:]), strict=False):
            path = self.header.path / chunk_name(variable, chunks[start], values.ndim)
            with path.open("rb") as file:
                file.seek(places[start] * values[0].nbytes)
                if file.readinto(run.data) != run.nbytes:
                    raise InputError(f"{path} is cut short.")
        return values.astype(self.header.dtype) if values.dtype == np.float16 else values
