"""Opens any supported file as named arrays that are read piece by piece, and never unpickled."""

import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray
import zarr

from ncl.errors import InputError


@dataclass(frozen=True)
class Array:
    """`flipped` data are stored with their axes in reverse, as MATLAB 7.3 does."""

    data: Any
    dimensions: tuple[str, ...] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    flipped: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape[:: -1 if self.flipped else 1])

    @property
    def is_real(self) -> bool:
        return self.data.dtype.kind in "fiu"

    def read(self, index: tuple[int | slice, ...] = ()) -> np.ndarray:
        values = np.asarray(self.data[index[::-1] if self.flipped else index])
        return values.T if self.flipped else values


@dataclass(frozen=True)
class Container:
    """Names and the keys of attributes are in lower case. A group's name leads its members'."""

    format: str
    arrays: dict[str, Array]
    attributes: dict[str, Any] = field(default_factory=dict)


def _lower(attributes: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    return {
        f"{prefix}{key}".lower(): value.decode() if isinstance(value, bytes) else value
        for key, value in attributes.items()
    }


def _from_xarray(name: str, dataset: xarray.Dataset) -> Container:
    arrays = {
        str(key).lower(): Array(values, tuple(map(str, values.dims)), _lower(values.attrs))
        for key, values in dataset.variables.items()
    }
    return Container(name, arrays, _lower(dataset.attrs))


def _netcdf(path: Path, engine: str, stack: ExitStack) -> Container:
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}
    dataset = stack.enter_context(xarray.open_dataset(path, engine=engine, **options))
    return _from_xarray("netCDF", dataset)


def _julia_members(file: h5py.File, name: str, value: Any) -> dict[str, Array]:
    """Julia keeps vectors of records as references to compounds of references."""
    if isinstance(value, h5py.Reference):
        return _julia_members(file, name, file[value]) if value else {}
    if isinstance(value, h5py.Dataset):
        is_plain = value.dtype.kind in "fiu"
        return {name: Array(value)} if is_plain else _julia_members(file, name, value[()])
    parts: dict[Any, Any] = {}
    if isinstance(value, np.ndarray):
        parts = dict(enumerate(value.flat))
    elif isinstance(value, np.void):
        parts = {key.lower(): value[key] for key in value.dtype.names or ()}
    found = (_julia_members(file, f"{name}/{key}", part) for key, part in parts.items())
    return {key: array for members in found for key, array in members.items()}


def _hdf5(path: Path, head: bytes, stack: ExitStack) -> Container:
    file = stack.enter_context(h5py.File(path, "r"))
    if "_NCProperties" in file.attrs:
        return _netcdf(path, "h5netcdf", stack)
    is_julia = b"Julia" in head or path.suffix.lower() == ".jld2"
    name = "JLD2" if is_julia else "MATLAB" if head.startswith(b"MATLAB") else "HDF5"
    container = Container(name, {}, {} if is_julia else _lower(file.attrs))

    def visit(key: str, item: Any) -> None:
        if isinstance(item, h5py.Group) and not is_julia:
            container.attributes.update(_lower(item.attrs, f"{key}/"))
        elif isinstance(item, h5py.Dataset) and is_julia:
            # JLD2 keeps its own records under names that start with an underscore.
            if not key.startswith("_"):
                container.arrays.update(_julia_members(file, key.lower(), item))
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            labels = tuple(d.label or (Path(d[0].name).name if len(d) else "") for d in item.dims)
            container.arrays[key.lower()] = Array(
                item, labels if all(labels) else None, _lower(item.attrs), name == "MATLAB"
            )

    file.visititems(visit)
    return container


def _zarr(path: Path) -> Container:
    root = zarr.open(path, mode="r")
    members = {"data": root} if isinstance(root, zarr.Array) else dict(root.members(max_depth=None))
    arrays = {}
    for name, member in members.items():
        if isinstance(member, zarr.Array):
            if "pickle" in repr(member.metadata).lower():
                raise InputError(f"'{name}' holds pickled data, which are never read.")
            # zarr would read a missing chunk as blanks. Small arrays of zeros rightly have none.
            if member.ndim > 1 and member.nchunks_initialized < member.nchunks:
                raise InputError(f"it is truncated: chunks of '{name}' are missing.")
            stated = getattr(member.metadata, "dimension_names", None)
            labels: Any = stated or member.attrs.get("_ARRAY_DIMENSIONS")
            arrays[name.lower()] = Array(member, labels and tuple(labels), _lower(member.attrs))
    return Container("zarr", arrays, _lower(root.attrs))


def _npy(path: Path) -> Array:
    try:
        return Array(np.load(path, mmap_mode="r", allow_pickle=False))
    except ValueError as error:
        if "objects" not in str(error).lower():
            raise
    # Python objects would have to be unpickled, so they count as an array of no numbers.
    return Array(np.empty(0, object))


def _npz(path: Path, scratch: Path, stack: ExitStack) -> Container:
    """Members are unpacked to disk, since a compressed one cannot be read in parts."""
    folder, arrays = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))), {}
    with zipfile.ZipFile(path) as archive:
        for index, name in enumerate(n for n in archive.namelist() if n.endswith(".npy")):
            with archive.open(name) as packed, (folder / str(index)).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            arrays[name.removesuffix(".npy").lower()] = _npy(folder / str(index))
    return Container("NumPy", arrays)


def _matlab(path: Path) -> Container:
    values = scipy.io.loadmat(path).items()
    return Container("MATLAB", {k.lower(): Array(v) for k, v in values if type(v) is np.ndarray})


def open_container(path: Path, scratch: Path, stack: ExitStack) -> Container:
    """The content decides the format, not the name. Files stay open until `stack` closes."""
    if path.is_dir():
        return _zarr(path)
    with path.open("rb") as file:
        head = file.read(128)
    if h5py.is_hdf5(path):
        return _hdf5(path, head, stack)
    if head.startswith(b"CDF"):
        return _netcdf(path, "scipy", stack)
    if head.startswith(b"\x93NUMPY"):
        return Container("NumPy", {"data": _npy(path)})
    if head.startswith(b"PK"):
        return _npz(path, scratch, stack)
    if head.startswith(b"MATLAB"):
        return _matlab(path)
    raise InputError(
        "it is not JLD2, netCDF, HDF5, zarr, .npy, .npz or .mat, or its start is truncated. "
        "Pickles are never read."
    )
