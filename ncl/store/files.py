"""Small files that are written whole or not at all, and that state their format."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ncl.errors import InputError
from ncl.store.ledger import Checksum, Damaged, ledger_over

# `store` covers the JSON files of results; `plan` those in an experiment's `.jobs` folder.
FORMAT_VERSIONS = {"trajectory": 3, "weights": 3, "checkpoint": 1, "store": 1, "plan": 2}
_RENAME_PAUSES = (0.01, 0.05, 0.2, 1.0, 3.0)


def digest(value: Any) -> str:
    """A short hash of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def rename(source: Path, target: Path) -> None:
    """Waits a little if it is refused, as on Windows' file systems while a file is being read."""
    for pause in _RENAME_PAUSES:
        with suppress(PermissionError):
            source.rename(target)
            return
        time.sleep(pause)
    try:
        source.rename(target)
    except PermissionError as error:
        raise PermissionError(
            f"{source} cannot be renamed to {target}: {error.strerror}. On WSL and SMB shares, "
            "this happens while a program has a file open there"
        ) from None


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
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Leaves a file that already has this content untouched."""
    if not path.is_file() or path.read_bytes() != content:
        with replacing(path) as draft:
            draft.write_bytes(content)
    ledger_over(path)[path] = Checksum().extended(content)


def _checksum(values: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(values).encode())


def write_json(path: Path, values: Mapping[str, Any], kind: str = "store") -> None:
    values = {"format_version": FORMAT_VERSIONS[kind], **values}
    write_bytes(path, json.dumps({**values, "checksum": _checksum(values)}, indent=1).encode())


def read_json(path: Path, kind: str = "store") -> dict[str, Any]:
    try:
        values: dict[str, Any] = json.loads(path.read_bytes())
        version = int(values["format_version"])
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{path} is damaged.") from None
    # Files of the first release have no checksum. A newer one must not pass for damaged, and go.
    stated = values.pop("checksum", None)
    known = range(1, FORMAT_VERSIONS[kind] + 1)
    if stated not in (None, _checksum(values)) and (
        version <= known[-1]
        or any(stated == _checksum(values | {"format_version": n}) for n in known)
    ):
        raise Damaged(f"{path} is damaged.")
    check_version(values, path, kind)
    del values["format_version"]
    return values


def check_version(values: Mapping[str, Any], path: Path, kind: str) -> None:
    version, newest = values.get("format_version"), FORMAT_VERSIONS[kind]
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by ncl: it has no format_version.")
    if version > newest:
        raise InputError(
            f"{path} has format_version {version}, and this ncl reads up to {newest}. Upgrade ncl."
        )


def disk_use(folder: Path) -> int:
    """A file with several hard links is split between them."""
    return sum(stat.st_size // max(1, stat.st_nlink) for stat in _file_stats(folder).values())


def file_sizes(folder: Path) -> dict[str, int]:
    return {name: stat.st_size for name, stat in _file_stats(folder).items()}


def _file_stats(folder: Path) -> dict[str, os.stat_result]:
    stats = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            try:
                stats[path.relative_to(folder).as_posix()] = path.lstat()
            except FileNotFoundError:  # A running job has just renamed it.
                continue
    return stats


def readable_time(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
