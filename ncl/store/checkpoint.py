"""Checkpoints of a long job: written on a timer and on request, verified when read."""

import json
import logging
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ncl.store.files import FORMAT_VERSIONS, check_version, replacing

log = logging.getLogger(__name__)


class Interrupted(Exception):
    """The job was asked to stop, and has saved its progress."""


class State(NamedTuple):
    arrays: dict[str, np.ndarray]
    values: dict[str, Any]


def _checksum(arrays: dict[str, np.ndarray], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return str(checksum)


class Checkpoints:
    """Keeps the last two states in a folder, so that a damaged one can be passed over."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.latest, self.previous = folder / "latest.safetensors", folder / "previous.safetensors"
        self.seconds = seconds
        self.stop_requested = False
        self.in_use = False
        self._saved_at = time.monotonic()

    def load(self) -> State | None:
        self.in_use, self._saved_at = True, time.monotonic()
        for path in filter(Path.exists, (self.latest, self.previous)):
            try:
                with safe_open(path, "numpy") as file:
                    text, checksum = file.metadata()["values"], file.metadata()["checksum"]
                    arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                intact = checksum == _checksum(arrays, text)
            except (SafetensorError, KeyError, TypeError):
                intact = False
            if intact:
                values = json.loads(text)
                check_version(values, path, "checkpoint")
                del values["format_version"]
                return State(arrays, values)
            log.warning("The checkpoint %s is damaged, and is passed over.", path.name)
            path.unlink()
        return None

    def due(self) -> bool:
        return self.stop_requested or time.monotonic() - self._saved_at >= self.seconds

    def save(self, state: State) -> None:
        """Raises `Interrupted` afterwards if a stop was requested."""
        arrays = {name: np.require(array, requirements="C") for name, array in state.arrays.items()}
        text = json.dumps({"format_version": FORMAT_VERSIONS["checkpoint"], **state.values})
        with replacing(self.latest) as draft:
            try:
                save_file(arrays, draft, {"values": text, "checksum": _checksum(arrays, text)})
            except SafetensorError as error:
                raise OSError(f"cannot write a checkpoint: {error}") from None
            if self.latest.exists():
                self.latest.replace(self.previous)
        self._saved_at = time.monotonic()
        if self.stop_requested:
            raise Interrupted
