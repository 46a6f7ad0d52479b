"""The arrays in a JLD2 file. Julia keeps vectors, tuples and records as HDF5 references."""

from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from ncl.errors import InputError
from ncl.exchange.arrays import Array


class _Stack:
    """Arrays of one shape, seen as one array with a new first axis."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts, self.dtype = parts, parts[0].dtype
        self.shape = (len(parts), *parts[0].shape)

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        if isinstance(index[0], slice):
            return np.stack([part[index[1:]] for part in self.parts[index[0]]])
        return self.parts[index[0]][index[1:]]


def _resolved(file: h5py.File, value: Any) -> Any:
    """A dataset of numbers, or a dictionary of whatever the value holds."""
    if isinstance(value, h5py.Reference):
        return _resolved(file, file[value]) if value else {}
    if isinstance(value, h5py.Dataset) and value.shape is not None:
        return value if value.dtype.kind in "fiu" else _resolved(file, value[()])
    parts: dict[Any, Any] = {}
    if isinstance(value, np.ndarray):
        parts = dict(enumerate(value.flat))
    elif isinstance(value, np.void):
        parts = {key: value[key] for key in value.dtype.names or ()}
    return {key: _resolved(file, part) for key, part in parts.items()}


def _stacked(name: str, tree: Any) -> Any:
    """A vector of snapshots or a tuple of components as one array. None for anything else."""
    if not isinstance(tree, dict):
        return tree
    if not tree or not all(str(key).isdigit() for key in tree):
        return None
    parts = [_stacked(name, part) for part in tree.values()]
    if any(part is None for part in parts):
        return None
    if len({part.shape for part in parts}) > 1:
        raise InputError(f"the snapshots or components of {name} differ in their shapes.")
    return _Stack(parts)


def _members(name: str, tree: Any) -> dict[str, Array]:
    if not isinstance(tree, dict):
        return {name: Array(tree)}
    if name.rpartition("/")[2].lower() in ("u", "c") and (stack := _stacked(name, tree)):
        # A tuple's keys are "1", "2": those are the components of a single snapshot.
        return {name: Array(_Stack([stack]) if "1" in tree else stack)}
    found = (_members(f"{name}/{key}", part) for key, part in tree.items())
    return {key: array for members in found for key, array in members.items()}


def julia_arrays(file: h5py.File, datasets: dict[str, h5py.Dataset]) -> dict[str, Array]:
    # JLD2 keeps its own records under names that start with an underscore.
    own = ((name, item) for name, item in datasets.items() if not name.startswith("_"))
    found = (_members(name, _resolved(file, item)) for name, item in own)
    return {key: array for members in found for key, array in members.items()}
