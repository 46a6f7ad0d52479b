"""Named arrays that are read piece by piece, unpacked, and with NaN wherever a value is missing."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from ncl.config.fields import parse_scalar
from ncl.errors import InputError

# netCDF leaves this in unwritten floats, and no attribute says so.
_NETCDF_FILL = 9.969209968386869e36


def numbers(value: Any) -> np.ndarray:
    """The numbers in an attribute: none, if it is absent or holds anything else."""
    is_nested = isinstance(value, list) and not all(map(np.isscalar, value))
    flat = np.ravel([] if is_nested else value)
    return flat if flat.dtype.kind in "fiu" else np.zeros(0)


def as_written(values: Any) -> np.ndarray:
    """In double precision, by way of text, so that 0.001 in single precision stays 0.001."""
    return np.array([float(str(number)) for number in np.ravel(values)])


def _plain(value: Any) -> Any:
    """Fortran and Julia write a text as bytes, or as an array of one text."""
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "SUO":
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def folded(named: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The keys go to lower case. Of `nu` and `Nu`, the one that was so already is kept."""
    pairs = sorted(named.items(), key=lambda pair: str(pair[0]).rpartition("/")[2].islower())
    return {f"{prefix}{key}".lower(): _plain(value) for key, value in pairs}


@dataclass(frozen=True, eq=False)
class Array:
    """`dimensions` names the axes, and `scales` their coordinates; "" stands for no name."""

    data: Any
    dimensions: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    scales: tuple[str, ...] = ()
    # The stored axis behind each axis, and a smaller shape to show, where they are not as stored.
    order: tuple[int, ...] = ()
    cropped: tuple[int, ...] = ()
    lacks_chunks: Callable[[], bool] = lambda: False

    @property
    def shape(self) -> tuple[int, ...]:
        stored = tuple(self.data.shape)
        return self.cropped or tuple(stored[axis] for axis in self.order) or stored

    @property
    def is_real(self) -> bool:
        return self.data.dtype.kind in "fiu"

    @property
    def is_field(self) -> bool:
        """Other real arrays are lines, which MATLAB stores as rows or columns."""
        return self.is_real and sum(size != 1 for size in self.shape) >= 2

    @property
    def units(self) -> str:
        stated = self.attributes.get("units", self.attributes.get("unit"))
        return stated.strip() if isinstance(stated, str) else ""

    @cached_property
    def dtype(self) -> np.dtype:
        return self._decoded(np.zeros(1, self.data.dtype)).dtype

    def read(self, index: tuple[int | slice, ...] = ()) -> np.ndarray:
        whole = zip((*index, *[slice(None)] * len(self.shape)), self.shape, strict=False)
        places = [slice(*p.indices(size)) if isinstance(p, slice) else p for p, size in whole]
        order = self.order or range(len(places))
        stored = np.asarray(self.data[tuple(places[axis] for axis in np.argsort(order))])
        kept = [axis for axis, place in zip(order, places, strict=True) if isinstance(place, slice)]
        stored = stored.transpose([sorted(kept).index(axis) for axis in kept])
        if not self.is_real:
            return stored
        values = self._decoded(stored)
        if values.dtype.kind == "f" and values.itemsize >= 4 and (values > 9e36).any():
            values = np.where(np.isclose(values, _NETCDF_FILL), np.nan, values)
        self._check_range(stored, values)
        return values

    @cached_property
    def _encoding(self) -> dict[str, Any]:
        encoding: dict[str, Any] = {}
        for key in ("scale_factor", "add_offset"):
            if key in self.attributes:
                if len(stated := numbers(parse_scalar(self.attributes[key]))) != 1:
                    raise InputError(f"the {key} {self.attributes[key]!r:.40} is not one number.")
                encoding[key] = stated[0]
        for key in ("_FillValue", "missing_value"):
            stated = numbers(parse_scalar(self.attributes.get(key.lower())))
            if not np.isnan(stated).all():
                encoding[key] = stated[0] if len(stated) == 1 else stated
        if "_unsigned" in self.attributes:
            encoding["_Unsigned"] = self.attributes["_unsigned"]
        return encoding

    def _decoded(self, stored: np.ndarray) -> np.ndarray:
        if not self._encoding:
            return stored
        packed = xarray.Dataset({"values": ("place", stored.ravel(), self._encoding)})
        with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
            return xarray.decode_cf(packed)["values"].values.reshape(stored.shape)

    def _check_range(self, stored: np.ndarray, values: np.ndarray) -> None:
        """By the CF conventions a value outside the range is missing, which xarray ignores."""
        for key in ("valid_range", "valid_min", "valid_max"):
            ends = numbers(self.attributes.get(key))
            if not len(ends):
                continue
            is_packed = ends.dtype.kind != "f" and "_Unsigned" not in self._encoding
            judged = (stored if is_packed else values)[np.isfinite(values)]
            slack = 1e-6 * np.abs(ends.astype(float)).max()
            low = -np.inf if key == "valid_max" else ends[0] - slack
            high = np.inf if key == "valid_min" else ends[-1] + slack
            if ((judged < low) | (judged > high)).any():
                raise InputError(
                    f"some values lie outside their {key} {ends.tolist()}, which marks them as "
                    "missing. If they are sound, remove that attribute."
                )


@dataclass(frozen=True)
class Container:
    """What one or more files hold. Names are paths, and the keys of attributes are lower case."""

    format: str
    arrays: dict[str, Array]
    attributes: dict[str, Any] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()

    @cached_property
    def _in_lower_case(self) -> dict[str, str]:
        return folded({name: name for name in self.arrays})

    def spelling(self, name: str) -> str | None:
        """The name as the file spells it, which may be in another case."""
        return name if name in self.arrays else self._in_lower_case.get(name.lower())

    def get(self, name: str) -> Array | None:
        return self.arrays.get(self.spelling(name) or name)


def group_of(name: str) -> str:
    return name[: name.rfind("/") + 1]
