"""The files and folders that a user's part names in its options, identified by their content."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ncl.config.parts import Part
from ncl.errors import InputError
from ncl.store import RESULTS
from ncl.store.files import digest, write_bytes
from ncl.store.notes import NOTES, remembered

AnyPart = TypeVar("AnyPart", bound=Part)
_BY_PRODUCTS = ("__pycache__", ".DS_Store", ".git", ".ipynb_checkpoints")
_MOST_FILES = 100_000
# Data up to this size are read at every check, and are saved with trained weights.
_SMALL_BYTES = 64_000_000


def as_path(name: str) -> Path:
    return Path(os.path.expanduser(name))


def possible_paths(options: Any) -> Iterator[str]:
    """Every text among the options, but for `.` and other folders that the run itself fills."""
    if isinstance(options, dict | list):
        for item in options.values() if isinstance(options, dict) else options:
            yield from possible_paths(item)
    elif isinstance(options, str) and "\0" not in options:
        path = os.path.realpath(as_path(options))
        if not any(place.is_relative_to(path) for place in (Path.cwd(), RESULTS.resolve())):
            yield options


def files_of(path: Path) -> dict[str, Path]:
    """A folder's files by their names within it. A single file has an empty name."""
    if not path.is_dir():
        return {"": path}
    found: dict[str, Path] = {}
    seen = set()
    for top, folders, names in os.walk(path, followlinks=True):
        seen.add(Path(top).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if name not in _BY_PRODUCTS and Path(top, name).resolve() not in seen
        ]
        files = (Path(top, name) for name in names if name not in _BY_PRODUCTS)
        found |= {file.relative_to(path).as_posix(): file for file in files if file.is_file()}
        if len(found) > _MOST_FILES:
            raise InputError(f"{path} holds over {_MOST_FILES:,} files. Name those that are read.")
    return found


def _is_small(files: dict[str, Path]) -> bool:
    return sum(file.stat().st_size for file in files.values()) <= _SMALL_BYTES


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _fingerprint(name: str) -> str | None:
    path = as_path(name)
    if not (os.path.isfile(path) or os.path.isdir(path)):
        return None
    files = files_of(path)

    def read() -> str:
        return digest({within: _checksum(file) for within, file in files.items()})

    try:
        if _is_small(files):
            return read()
        note = NOTES / "data" / digest(str(path.resolve()))
        names = [file.relative_to(path.parent).as_posix() for file in files.values()]
        return remembered(note, path.parent, names, read)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None


def fingerprints(options: dict[str, Any]) -> dict[str, str]:
    """Of each file or folder that the options name."""
    return {name: found for name in possible_paths(options) if (found := _fingerprint(name))}


def _is_word(name: str) -> bool:
    """Such an option may have matched the name of a folder by chance."""
    return name.isidentifier()


def changed_files(part: Part) -> list[str]:
    """Those that no longer hold what they did when the part was described."""
    return [
        name
        for name, stated in part.files.items()
        if (found := _fingerprint(name)) != stated and (found or not _is_word(name))
    ]


def check_files(part: Part) -> None:
    for name in changed_files(part):
        state = "has changed since" if as_path(name).exists() else "is missing, and was there when"
        raise InputError(
            f"{name}, which {part.kind} reads, {state} this result was planned. "
            "Put back the file as it was, or run the experiment again."
        )


def _copy_of(part: Part, name: str, folder: Path) -> Path:
    return folder / part.files[name] / as_path(name).name


def write_copies(part: Part, folder: Path) -> None:
    for name in part.files:
        if not _is_word(name) and _is_small(files := files_of(as_path(name))):
            for within, file in files.items():
                write_bytes(_copy_of(part, name, folder) / within, file.read_bytes())


def reading_copies(part: AnyPart, folder: Path) -> AnyPart:
    """The part with its options led to the copies in a folder, for files that have changed."""
    copies = {name: _copy_of(part, name, folder.absolute()) for name in changed_files(part)}
    moved = {name: str(copy) for name, copy in copies.items() if copy.exists()}

    def led(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: led(item) for key, item in value.items()}
        return [led(item) for item in value] if isinstance(value, list) else moved.get(value, value)

    files = {moved.get(name, name): stated for name, stated in part.files.items()}
    return part.model_copy(update={"options": led(part.options), "files": files})
