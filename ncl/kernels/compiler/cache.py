"""The folder that keeps generated kernels between runs."""

import atexit
import hashlib
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

Loaded = TypeVar("Loaded")
log = logging.getLogger(__name__)
_failed_folders: set[Path] = set()


def is_writable(folder: Path) -> bool:
    """Compute nodes often mount the home folder read-only."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def private_folder() -> Path:
    """A temporary folder that no other process uses."""
    folder = tempfile.mkdtemp(prefix="ncl-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def cache_folder() -> Path:
    folder = Path(os.environ.get("NCL_CACHE_DIR") or user_cache_path("ncl"))
    if is_writable(folder):
        return folder
    log.warning(
        "Each process compiles its kernels anew, since %s cannot be written. "
        "Set NCL_CACHE_DIR to keep them.",
        folder,
    )
    return private_folder()


def _keep(content: bytes, path: Path) -> None:
    """A sound file is never replaced, since on NFS that breaks the processes that use it."""
    if path.exists() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load_cached(
    identity: str, suffix: str, build: Callable[[], bytes], load: Callable[[Path], Loaded]
) -> Loaded:
    """Loads the file for `identity`, which is built if the cache has no sound one.

    The cache only saves time. If it fails, the same file is loaded from a private folder.
    """
    name = f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:24]}{suffix}"
    path = cache_folder() / name
    # A lost or damaged file shows as any error at all.
    with suppress(Exception):
        return load(path)
    content = build()
    try:
        _keep(content, path)
        return load(path)
    except Exception as error:
        _keep(content, private_folder() / name)
        loaded = load(private_folder() / name)
        _warn_of(path.parent, error)
        return loaded


def _warn_of(folder: Path, error: Exception) -> None:
    if folder not in _failed_folders:
        _failed_folders.add(folder)
        log.warning("A kernel was compiled anew, since the cache %s failed (%s).", folder, error)
