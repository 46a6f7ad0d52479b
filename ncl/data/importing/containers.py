"""Opens any supported file as named arrays. Nothing is ever unpickled."""

import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray
import zarr
from xarray.backends import ZarrStore

from ncl.data.importing.arrays import Array, Container, folded, numbers
from ncl.errors import InputError

# `Array` has xarray unpack each piece as it is read, whatever the format.
_AS_STORED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "cache"), False
)
OTHER_LAYOUTS = "Any other layout is a few lines of xarray for ncl.import_data: see your-data.md."


def _dimensions(names: Iterable[Any]) -> tuple[str, ...]:
    """Without the names that libraries make up."""
    return tuple(re.sub(r"^(phony_)?dim_\d+$", "", str(name or "")) for name in names)


def _in_seconds(times: np.ndarray) -> Array:
    if times.dtype.kind == "m":
        return Array(np.asarray(times / np.timedelta64(1, "s")), attributes={"units": "s"})
    seconds = np.asarray((times - times.min()) / np.timedelta64(1, "s"))
    return Array(seconds, attributes={"units": f"seconds since {times.min()}"})


def from_datasets(groups: dict[str, xarray.Dataset]) -> Container:
    container = Container("netCDF", {})
    for group, dataset in groups.items():
        prefix = f"{group}/".lstrip("/")
        container.attributes.update(folded(dataset.attrs, prefix))
        for name, variable in dataset.variables.items():
            array = Array(variable, _dimensions(variable.dims), folded(variable.attrs))
            is_time = variable.dtype.kind in "mM"
            container.arrays[f"{prefix}{name}"] = _in_seconds(variable.values) if is_time else array
    return container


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


def _members(group: h5py.Group, parents: tuple[h5py.Group, ...] = ()) -> dict[str, Any]:
    """All below a group, with links followed. A second name for a group is passed over."""
    members = {}
    for name in group:
        link, item = group.get(name, getlink=True), group.get(name)
        if item is None:
            raise InputError(f"'{name}' is a broken link. Restore what it points to: {link}.")
        members[name] = item
        is_alias = isinstance(link, h5py.SoftLink) or item in (*parents, group)
        if isinstance(item, h5py.Group) and not is_alias:
            below = _members(item, (*parents, group))
            members.update({f"{name}/{key}": member for key, member in below.items()})
    return members


def _hdf5_array(item: h5py.Dataset, is_reversed: bool) -> Array:
    fill = item.fillvalue if item.dtype.kind == "f" else None
    attributes = _attributes(item.attrs, item.dtype, fill)
    if is_reversed:
        return Array(item, attributes=attributes, order=tuple(range(item.ndim))[::-1])
    scales = tuple(axis[0].name.lstrip("/") if len(axis) else "" for axis in item.dims)
    names = tuple(a.label or Path(scale).name for a, scale in zip(item.dims, scales, strict=True))
    return Array(item, names, attributes, scales)


def _julia_arrays(file: h5py.File, name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Julia keeps vectors, tuples and records as references. Each becomes a group."""
    if isinstance(value, h5py.Reference) and value:
        value = file[value]
    if isinstance(value, h5py.Dataset) and value.shape is not None and value.dtype.kind in "fiu":
        yield name, Array(value)
    elif isinstance(value, h5py.Dataset):
        yield from _julia_arrays(file, name, value[()])
    elif isinstance(value, np.ndarray):
        for index, part in enumerate(value.flat):
            yield from _julia_arrays(file, f"{name}/{index}", part)
    elif isinstance(value, np.void):
        for key in value.dtype.names or ():
            yield from _julia_arrays(file, f"{name}/{key}", value[key])


def _hdf5(path: Path, head: bytes, stack: ExitStack) -> Container:
    file = stack.enter_context(h5py.File(path, "r"))
    if "_NCProperties" in file.attrs:
        groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", **_AS_STORED)
        return from_datasets({name: stack.enter_context(data) for name, data in groups.items()})
    if b"Julia" in head or path.suffix.lower() == ".jld2":
        # JLD2 keeps its own records under names that start with an underscore.
        own = ((name, item) for name, item in _members(file).items() if not name.startswith("_"))
        return Container("JLD2", dict(pair for item in own for pair in _julia_arrays(file, *item)))
    container = Container("HDF5", {}, folded(file.attrs))
    for name, item in _members(file).items():
        # Older netCDF-4 has blanks for axes without coordinates, and MATLAB names cells a, b, c.
        is_blank = "not a netCDF variable" in str(item.attrs.get("NAME")) or "#refs#" in name
        if isinstance(item, h5py.Group):
            container.attributes.update(folded(item.attrs, f"{name}/"))
        elif isinstance(item, h5py.Dataset) and item.shape is not None and not is_blank:
            container.arrays[name] = _hdf5_array(item, head.startswith(b"MATLAB"))
    return container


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
    root = zarr.open(path, mode="r")
    members = root.members(max_depth=None) if isinstance(root, zarr.Group) else [("data", root)]
    container = Container("zarr", {}, folded(root.attrs))
    open_group = cache(partial(ZarrStore.open_group, str(path), mode="r", consolidated=False))
    for name, member in sorted(members):
        if isinstance(member, zarr.Group):
            container.attributes.update(folded(member.attrs, f"{name}/"))
        elif "pickle" in repr(member.metadata).lower():
            raise InputError(f"'{name}' holds pickled data, which are never read.")
        else:
            container.arrays[name] = _zarr_array(path, member, open_group)
    return container


def _npy(path: Path | str) -> Array:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "objects" not in str(error).lower():
            raise
        # Python objects would have to be unpickled, so they count as an array of no numbers.
        return Array(np.empty(0, object))
    return _in_seconds(values) if values.dtype.kind in "mM" else Array(values)


def _npz(path: Path, scratch: Path, stack: ExitStack) -> Container:
    """Members are unpacked to disk, since a compressed one cannot be read in parts."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(".partial", ".", scratch))
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _npy(archive.extract(name, folder)) for name in names}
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
    if head.startswith(b"CDF\x05"):
        raise InputError("it is netCDF in the CDF-5 format. Convert it with: nccopy -k nc4 OLD NEW")
    if head.startswith(b"CDF"):
        dataset = xarray.open_dataset(path, engine="scipy", **_AS_STORED)
        return from_datasets({"": stack.enter_context(dataset)})
    if head.startswith(b"\x93NUMPY"):
        return Container("NumPy", {"data": _npy(path)})
    if head.startswith(b"PK"):
        return _npz(path, scratch, stack)
    if head.startswith(b"MATLAB"):
        return Container("MATLAB", _matlab_arrays(scipy.io.loadmat(path)))
    raise InputError(
        "it is not JLD2, netCDF, HDF5, zarr, .npy, .npz or .mat. It may be truncated, packed by "
        f"gzip, a Git LFS pointer, or a pickle, which is never read. {OTHER_LAYOUTS}"
    )


@contextmanager
def blaming(places: Iterable[Path | str], remedy: str = "") -> Iterator[None]:
    """Names the files in a refusal, and turns the errors of their readers into refusals."""
    names = ", ".join(map(str, places))
    try:
        yield
    except InputError as error:
        raise InputError(f"{names}: {error} {remedy}".strip()) from None
    except Exception as error:  # Each reader has its own errors for a file that ends early.
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        cause = f"it is truncated or damaged ({error})."
        if "pickle" in str(error):
            cause = "it holds pickled data, which are never read."
        elif re.search("codec|plugin|filter.* not registered", str(error), re.I):
            cause = (
                f"it needs an HDF5 filter or a codec that is not installed ({error}). For HDF5, "
                "set HDF5_PLUGIN_PATH to a folder that has it; the package hdf5plugin has most."
            )
        raise InputError(f"{names}: {cause}") from None
