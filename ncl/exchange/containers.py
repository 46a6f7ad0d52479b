"""Opens any supported file as named arrays. Nothing is ever unpickled."""

import importlib.util
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray
import zarr
from xarray.backends import ZarrStore

from ncl.errors import InputError
from ncl.exchange.arrays import Array, Container, folded, numbers
from ncl.exchange.julia import julia_arrays

# `Array` has xarray unpack each piece as it is read, whatever the format.
_AS_STORED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "cache"), False
)


def _prefix(group: str) -> str:
    return f"{group.strip('/')}/".lstrip("/")


def _dimensions(names: Iterable[Any]) -> tuple[str, ...]:
    """Without the names that libraries make up."""
    return tuple(re.sub(r"^(phony_)?dim_\d+$", "", str(name or "")) for name in names)


def _netcdf(groups: dict[str, xarray.Dataset], stack: ExitStack) -> Container:
    container = Container("netCDF", {})
    for group, dataset in groups.items():
        stack.enter_context(dataset)
        container.attributes.update(folded(dataset.attrs, _prefix(group)))
        for name, variable in dataset.variables.items():
            array = Array(variable, _dimensions(variable.dims), folded(variable.attrs))
            container.arrays[f"{_prefix(group)}{name}"] = array
    return container


def _netcdf3(path: Path, head: bytes, stack: ExitStack) -> Container:
    if head.startswith(b"CDF\x05"):
        raise InputError(
            "it is netCDF in the CDF-5 format, which ncl cannot read. "
            "Convert it with: nccopy -k nc4 OLD NEW"
        )
    return _netcdf({"": xarray.open_dataset(path, engine="scipy", **_AS_STORED)}, stack)


def _netcdf4(path: Path, stack: ExitStack) -> Container:
    if not importlib.util.find_spec("h5netcdf"):
        raise InputError("it is netCDF-4, which needs a package: pip install h5netcdf")
    groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", **_AS_STORED)
    return _netcdf(groups, stack)


def _attributes(stated: Any, dtype: np.dtype, fill: Any) -> dict[str, Any]:
    """Of an array in HDF5 or zarr, where unwritten values read as `fill`."""
    attributes = folded(stated)
    # Zero is the default, and as likely a value as any.
    if dtype.kind == "f" and fill:
        attributes.setdefault("_fillvalue", fill)
    # Packing that changes no value must not change the precision.
    for key, neutral in (("scale_factor", 1), ("add_offset", 0)):
        if dtype.kind == "f" and numbers(attributes.get(key)).tolist() == [neutral]:
            del attributes[key]
    return attributes


def _items(file: h5py.File, kind: type) -> dict[str, Any]:
    items: dict[str, Any] = {}
    file.visititems(items.__setitem__)
    return {name: item for name, item in items.items() if isinstance(item, kind)}


def _hdf5_array(item: h5py.Dataset, is_reversed: bool) -> Array:
    fill = item.fillvalue if item.dtype.kind == "f" else None
    attributes = _attributes(item.attrs, item.dtype, fill)
    if is_reversed:
        return Array(item, attributes=attributes, order=tuple(range(item.ndim))[::-1])
    scales = tuple(axis[0].name.lstrip("/") if len(axis) else "" for axis in item.dims)
    names = tuple(a.label or Path(scale).name for a, scale in zip(item.dims, scales, strict=True))
    return Array(item, names, attributes, scales)


def _hdf5(path: Path, head: bytes, stack: ExitStack) -> Container:
    file = stack.enter_context(h5py.File(path, "r"))
    if "_NCProperties" in file.attrs:
        return _netcdf4(path, stack)
    datasets = _items(file, h5py.Dataset)
    if b"Julia" in head or path.suffix.lower() == ".jld2":
        return Container("JLD2", julia_arrays(file, datasets))
    container = Container("HDF5", {}, folded(file.attrs))
    for name, group in _items(file, h5py.Group).items():
        container.attributes.update(folded(group.attrs, f"{name}/"))
    for name, item in datasets.items():
        # Older netCDF-4 has blanks for axes without coordinates, and MATLAB names cells a, b, c.
        is_blank = "not a netCDF variable" in str(item.attrs.get("NAME"))
        if item.shape is not None and not is_blank and not name.startswith("#refs#"):
            container.arrays[name] = _hdf5_array(item, head.startswith(b"MATLAB"))
    return container


def missing_filter(path: Path) -> str | None:
    """The compression, if any, that an HDF5 file uses and this HDF5 library lacks."""
    with suppress(OSError, RuntimeError, KeyError), h5py.File(path, "r") as file:
        for item in _items(file, h5py.Dataset).values():
            plan = item.id.get_create_plist()
            for number, _, _, name in map(plan.get_filter, range(plan.get_nfilters())):
                if not h5py.h5z.filter_avail(number):
                    return f"{number} {name.decode(errors='replace'):.40}".strip()
    return None


def _lacks_chunks(folder: Path, array: zarr.Array) -> bool:
    """zarr's own count of chunks is wrong for sharded arrays in some versions."""
    pieces = array.shards or array.chunks
    counts = (-(-size // piece) for size, piece in zip(array.shape, pieces, strict=True))
    keys = map(array.metadata.encode_chunk_key, np.ndindex(*counts))
    return not all((folder / array.path / key).exists() for key in keys)


def _zarr_array(path: Path, member: zarr.Array, open_group: Any) -> Array:
    stated: dict[str, Any] = dict(member.attrs)
    group, _, name = member.path.rpartition("/")
    names: Any = getattr(member.metadata, "dimension_names", stated.get("_ARRAY_DIMENSIONS"))
    # xarray takes only arrays that lie in a group and name their axes.
    with suppress(KeyError):
        if name:
            variable = open_group(group=group or None).open_store_variable(name)
            names = variable.dims
            # In format 2 it would take zarr's default fill of zero to mark missing values.
            if member.metadata.zarr_format == 3 or member.fill_value:
                stated = variable.attrs
    attributes = _attributes(stated, member.dtype, member.fill_value)
    lacks_chunks = cache(partial(_lacks_chunks, path, member))
    return Array(member, _dimensions(names or ()), attributes, lacks_chunks=lacks_chunks)


def _zarr(path: Path) -> Container:
    if not any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray")):
        raise InputError("it is a folder, but no zarr store. To import its files, list them.")
    try:
        root = zarr.open(path, mode="r")
        members: dict[str, Any] = (
            dict(root.members(max_depth=None)) if isinstance(root, zarr.Group) else {"data": root}
        )
    except KeyError as error:
        raise InputError(f"{error} is missing, or is a codec that is not installed.") from None
    container = Container("zarr", {}, folded(root.attrs))
    open_group = cache(partial(ZarrStore.open_group, str(path), mode="r", consolidated=False))
    for name, member in sorted(members.items()):
        if isinstance(member, zarr.Group):
            container.attributes.update(folded(member.attrs, f"{name}/"))
        elif "pickle" in repr(member.metadata).lower():
            raise InputError(f"'{name}' holds pickled data, which are never read.")
        else:
            container.arrays[name] = _zarr_array(path, member, open_group)
    return container


def _npy(path: Path) -> Array:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "objects" not in str(error).lower():
            raise
        # Python objects would have to be unpickled, so they count as an array of no numbers.
        return Array(np.empty(0, object))
    if values.dtype.kind in "mM":
        seconds = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
        return Array(np.asarray(seconds), attributes={"units": "s"})
    return Array(values)


def _npz(path: Path, scratch: Path, stack: ExitStack) -> Container:
    """Members are unpacked to disk, since a compressed one cannot be read in parts."""
    folder, arrays = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))), {}
    with zipfile.ZipFile(path) as archive:
        for index, name in enumerate(n for n in archive.namelist() if n.endswith(".npy")):
            with archive.open(name) as packed, (folder / str(index)).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            arrays[name.removesuffix(".npy")] = _npy(folder / str(index))
    if not arrays:
        raise InputError(
            "it is a zip archive of no NumPy arrays. Unpack it, if it is a zarr store. "
            "Pickles, such as torch.save writes, are never read."
        )
    return Container("NumPy", arrays)


def _matlab_arrays(values: dict[str, Any], prefix: str = "") -> dict[str, Array]:
    """A struct is a group."""
    arrays = {}
    for name, value in values.items():
        if type(value) is np.ndarray and value.dtype.names and value.size == 1:
            fields = dict(zip(value.dtype.names, value.item(), strict=True))
            arrays.update(_matlab_arrays(fields, f"{prefix}{name}/"))
        elif type(value) is np.ndarray:
            arrays[prefix + name] = Array(value)
    return arrays


def open_container(path: Path, scratch: Path, stack: ExitStack) -> Container:
    """The content decides the format, not the name. Files stay open until `stack` closes."""
    if path.is_dir():
        return _zarr(path)
    with path.open("rb") as file:
        head = file.read(128)
    if h5py.is_hdf5(path):
        return _hdf5(path, head, stack)
    if head.startswith(b"CDF"):
        return _netcdf3(path, head, stack)
    if head.startswith(b"\x93NUMPY"):
        return Container("NumPy", {"data": _npy(path)})
    if head.startswith(b"PK"):
        return _npz(path, scratch, stack)
    if head.startswith(b"MATLAB"):
        return Container("MATLAB", _matlab_arrays(scipy.io.loadmat(path)))
    if head.startswith(b"version https://git-lfs"):
        raise InputError("it is only a Git LFS pointer. Fetch the data with: git lfs pull")
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        raise InputError("it is compressed as a whole (gzip, bzip2, xz or zstd). Unpack it.")
    raise InputError(
        "it is not JLD2, netCDF, HDF5, zarr, .npy, .npz or .mat, or its start is truncated. "
        "Pickles are never read."
    )
