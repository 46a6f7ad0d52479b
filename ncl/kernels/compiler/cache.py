"""The folder that keeps generated kernels between runs."""

import atexit
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

log = logging.getLogger(__name__)


def is_writable(folder: Path) -> bool:
    """Compute nodes often mount the home folder read-only."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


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
    temporary = tempfile.mkdtemp(prefix="ncl-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def cached_file(identity: str, suffix: str, write: Callable[[Path], object]) -> Path:
    """The file for `identity`, made by `write` if it is missing. Safe among concurrent jobs."""
    digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
    path = cache_folder() / f"kernel_{digest}{suffix}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            write(draft)
            draft.replace(path)
    return path
