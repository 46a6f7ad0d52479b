"""Watches parts as they run, to refuse code and data that no key would follow."""

import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import ncl
from ncl.config.parts import Part
from ncl.errors import InputError
from ncl.parts.data_files import as_path, possible_paths
from ncl.parts.loading import scratch_folder
from ncl.parts.sources import holds_installed_packages, read_source

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/lib", "/System")
# These keep caches, or read code to describe it.
_HOUSEKEEPERS = (
    *("ncl.kernels", "ncl.store.notes", "torch._dynamo", "torch._inductor", "triton", "numba"),
    *("matplotlib", "linecache", "importlib.metadata"),
)
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND


@cache
def _is_installed(path: Path) -> bool:
    python = (Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    roots = [*_SYSTEM, *python, Path(ncl.__file__).parent]
    return any(path.is_relative_to(_real(root)) for root in roots) or any(
        map(holds_installed_packages, path.parents)
    )


def _real(path: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(path)))


class _Trace:
    def __init__(self, parts: Sequence[Part]) -> None:
        self.texts = {text for part in parts for text in part.sources.values()}
        self.named = [_real(as_path(n)) for part in parts for n in possible_paths(part.options)]
        self.scratch = _real(scratch_folder())
        self.written: set[Path] = set()
        self.faults: list[str] = []

    def _is_keyed_code(self, path: Path) -> bool:
        with suppress(InputError):
            return read_source(path) in self.texts
        return False

    def _is_asked_for(self, frame: FrameType | None) -> bool:
        """Whether a part's own code is behind this, and not a library that sets itself up."""
        while frame:
            if str(frame.f_globals.get("__name__")).startswith(_HOUSEKEEPERS):
                return False
            if os.path.isfile(frame.f_code.co_filename):
                file = _real(frame.f_code.co_filename)
                if not _is_installed(file) and self._is_keyed_code(file):
                    return True
                if frame.f_code.co_name == "<module>":
                    return False
            frame = frame.f_back
        return False

    def _is_unkeyed(self, path: Path) -> bool:
        return (
            path.is_file()
            and path not in self.written
            and not any(map(path.is_relative_to, [*self.named, self.scratch]))
            and not _is_installed(path)
            and not self._is_keyed_code(path)
        )

    def note_code(self, path: Path, frame: FrameType | None) -> None:
        if self._is_unkeyed(path) and self._is_asked_for(frame):
            self.faults.append(
                f"it runs {path}, which ncl cannot find by reading its imports, so an edit there "
                "would repeat nothing. Use an import statement, with that folder on PYTHONPATH "
                "or in sys.path.append as plain text, or name the file in an option."
            )

    def note_file(self, path: Path, flags: int, frame: FrameType | None) -> None:
        if "__pycache__" in path.parts or (frame and "importlib" in frame.f_code.co_filename):
            return
        if flags & _WRITING:
            self.written.add(path)
            if any(map(path.is_relative_to, self.named)) and self._is_asked_for(frame):
                self.faults.append(
                    f"it writes {path}. What an option names counts as an input, so each run "
                    "would outdate itself. Name that path in the code instead."
                )
        elif self._is_unkeyed(path) and self._is_asked_for(frame):
            self.faults.append(
                f"it reads {path}, which no option names, so an edit there would repeat nothing. "
                "Give the path of that file, or of its folder, as an option."
            )


_traces: list[_Trace] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _traces or event not in ("open", "exec", "import", "ctypes.dlopen"):
        return
    # It is taken off the list meanwhile, since it opens files too.
    trace, here = _traces.pop(), inspect.currentframe()
    frame = here.f_back if here else None
    try:
        path = arguments[1] if event == "import" else arguments[0]
        path = getattr(path, "co_filename", path)
        if isinstance(path, str | bytes | os.PathLike):
            if event == "open":
                trace.note_file(_real(path), arguments[2], frame)
            else:
                trace.note_code(_real(path), frame)
    finally:
        _traces.append(trace)


@cache
def _listen() -> None:
    """Python cannot remove such a hook, so one serves for all traces."""
    sys.addaudithook(_audit)


@contextmanager
def refusing_unkeyed_files(parts: Sequence[Part]) -> Iterator[None]:
    """Sees what Python opens or imports, and not what a compiled library opens by itself."""
    if not any(part.sources for part in parts):
        yield
        return
    _listen()
    _traces.append(trace := _Trace(parts))
    try:
        yield
    finally:
        _traces.remove(trace)
    if trace.faults:
        raise InputError(trace.faults[0])
