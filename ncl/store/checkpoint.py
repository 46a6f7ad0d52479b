"""Checkpoints of a long job: written on a timer and on request, verified when read."""

import json
import logging
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ncl.store.files import FORMAT_VERSIONS, check_version, digest, rename, replacing
from ncl.store.ledger import Damaged, Ledger

log = logging.getLogger(__name__)


class Interrupted(BaseException):
    """The job was asked to stop, and has saved its progress.

    A signal raises it anywhere, so code that falls back on any `Exception` must not catch it.
    """


class State(NamedTuple):
    arrays: dict[str, np.ndarray]
    values: dict[str, Any]


def _checksum(arrays: dict[str, np.ndarray], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return str(checksum)


def _layout(arrays: dict[str, np.ndarray]) -> str:
    return digest({name: (str(array.dtype), array.shape) for name, array in arrays.items()})


def _read(path: Path) -> State:
    try:
        with safe_open(path, "numpy") as file:
            text, checksum = file.metadata()["values"], file.metadata()["checksum"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise Damaged(f"{path} is damaged.") from None
    values = json.loads(text) if checksum == _checksum(arrays, text) else None
    if values is None or values.pop("layout", None) not in (None, _layout(arrays)):
        raise Damaged(f"{path} is damaged.")
    check_version(values, path, "checkpoint")
    del values["format_version"]
    return State(arrays, values)


class Checkpoints:
    """Keeps the last two states in a folder, so that a damaged one can be passed over.

    A state counts only together with the output that `ledger` had noted by then.
    """

    def __init__(
        self,
        folder: Path,
        seconds: float,
        ledger: Ledger | None = None,
        before_saving: Callable[[], None] = lambda: None,
    ) -> None:
        self.latest, self.previous = folder / "latest.safetensors", folder / "previous.safetensors"
        self.seconds, self._before_saving = seconds, before_saving
        self._ledger = ledger or Ledger(folder / "output")
        self.stop_requested = False
        self.in_use = False
        self._saved_at = time.monotonic()

    def exist(self) -> bool:
        return self.latest.exists() or self.previous.exists()

    def load(self) -> State | None:
        self.in_use, self._saved_at = True, time.monotonic()
        for path in filter(Path.exists, (self.latest, self.previous)):
            try:
                state = _read(path)
                # Checkpoints of the first release have none.
                if "ledger" in state.values:
                    self._ledger.go_back_to(state.values.pop("ledger"))
                return state
            except Damaged as error:
                log.warning("%s The %s checkpoint is passed over.", error, path.stem)
                path.unlink()
        self._ledger.go_back_to({})
        return None

    def due(self) -> bool:
        return self.stop_requested or time.monotonic() - self._saved_at >= self.seconds

    def save(self, state: State) -> None:
        """Raises `Interrupted` afterwards if a stop was requested."""
        arrays = {name: np.require(array, requirements="C") for name, array in state.arrays.items()}
        self._before_saving()
        own = {"layout": _layout(arrays), "ledger": self._ledger.entries}
        text = json.dumps({"format_version": FORMAT_VERSIONS["checkpoint"], **own, **state.values})
        with replacing(self.latest) as draft:
            try:
                save_file(arrays, draft, {"values": text, "checksum": _checksum(arrays, text)})
            except SafetensorError as error:
                raise OSError(f"cannot write a checkpoint: {error}") from None
            if self.latest.exists():
                rename(self.latest, self.previous)
        self._saved_at = time.monotonic()
        if self.stop_requested:
            raise Interrupted
