"""The layout of a stored trajectory, and its description read without importing zarr."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.store.files import check_version, digest

STAGGERING = "component a at index i lies on the upper face of cell i along axis a"


def shape_label(shape: Any) -> str:
    return "x".join(map(str, shape))


def chunk_name(variable: str, index: int, axes: int) -> str:
    """The path within a store. Only the first of an array's axes is cut into chunks."""
    return f"{variable}/{index}" + ".0" * (axes - 1)


def stated_physics(attributes: Mapping[str, Any], shape: Sequence[int]) -> Physics:
    stated = {key: value for key, value in attributes.items() if key in Physics.model_fields}
    return Physics(shape=tuple(shape), **stated)


@dataclass(frozen=True)
class Header:
    """What a complete store says about itself."""

    path: Path
    attributes: dict[str, Any]
    arrays: dict[str, dict[str, Any]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.arrays["u"]["shape"][2:])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.arrays["u"]["dtype"])

    @property
    def times(self) -> np.ndarray:
        return np.fromfile(self.path / "time" / "0", "<f8")

    @property
    def physics(self) -> Physics:
        return stated_physics(self.attributes, self.shape)

    @cached_property
    def geometry(self) -> Physics:
        """The physics without a viscosity, which a lone snapshot need not state."""
        return stated_physics({**self.attributes, "viscosity": 0}, self.shape)

    def chunks(self, *variables: str) -> Iterator[str]:
        """The files of these variables, as paths within the store."""
        for name in variables:
            shape, chunk = self.arrays[name]["shape"], self.arrays[name]["chunks"]
            for index in range(math.ceil(shape[0] / chunk[0])):
                yield chunk_name(name, index, len(shape))


def content_checksum(attributes: Mapping[str, Any], chunks: Mapping[str, int]) -> str:
    """Of all in a store that results depend on, given the CRC of each chunk."""
    names = (*Physics.model_fields, "filter", "fingerprint")
    return digest([{name: attributes[name] for name in names if name in attributes}, chunks])


def read_header(path: Path) -> Header:
    """Refuses a store with missing chunks, which zarr would read as blanks."""
    if not path.is_dir():
        cause = (
            "is not a zarr store. Convert it with `ncl import`" if path.exists() else "is missing"
        )
        raise InputError(f"{path} {cause}.")
    try:
        metadata = json.loads((path / ".zmetadata").read_bytes())["metadata"]
    except (OSError, ValueError, KeyError):
        raise InputError(f"{path} is unfinished, or is not a trajectory written by ncl.") from None
    check_version(metadata.get(".zattrs", {}), path, "trajectory")
    arrays = {k.removesuffix("/.zarray"): v for k, v in metadata.items() if k.endswith("/.zarray")}
    header = Header(path, metadata[".zattrs"], arrays)
    for name, array in arrays.items():
        is_encoded = array.get("compressor") or array.get("filters") or array["order"] != "C"
        if is_encoded or array["chunks"][1:] != array["shape"][1:]:
            raise InputError(
                f"another program has laid out {name} in {path} anew. Convert it with `ncl import`."
            )
        size = math.prod(array["chunks"]) * np.dtype(array["dtype"]).itemsize
        for chunk in header.chunks(name):
            if not (path / chunk).is_file() or (path / chunk).stat().st_size != size:
                raise InputError(f"{path} is incomplete: {chunk} is missing or cut.")
    return header


def resolution_label(shape: Sequence[int]) -> str:
    """One number where all sides have as many cells."""
    return str(shape[0]) if len(set(shape)) == 1 else shape_label(shape)
