"""Small files that are written whole or not at all, and that state their format."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ncl.errors import InputError

FORMAT_VERSION = 1


def digest(value: Any) -> str:
    """A short hash of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then replaces `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        if not draft.is_symlink():
            with draft.open("rb") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Leaves a file that already has this content untouched."""
    if not path.is_file() or path.read_bytes() != content:
        with replacing(path) as draft:
            draft.write_bytes(content)


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    write_bytes(path, json.dumps({"format_version": FORMAT_VERSION, **values}, indent=1).encode())


def read_json(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(path.read_bytes())
    check_version(values, path)
    del values["format_version"]
    return values


def check_version(values: Mapping[str, Any], path: Path) -> None:
    version = values.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by ncl: it has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this ncl reads up to {FORMAT_VERSION}. "
            "Upgrade ncl."
        )


def disk_use(folder: Path) -> int:
    return sum(file_sizes(folder).values())


def file_sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            try:
                sizes[path.relative_to(folder).as_posix()] = path.lstat().st_size
            except FileNotFoundError:  # A running job has just renamed it.
                continue
    return sizes


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
