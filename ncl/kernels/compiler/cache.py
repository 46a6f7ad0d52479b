"""The folder that keeps generated kernels between runs."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


@cache
def _folder() -> Path:
    folder = Path(os.environ.get("NCL_CACHE_DIR") or user_cache_path("ncl"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="ncl-"))
    # Compute nodes often mount the home folder read-only.
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="ncl-"))


def cached_file(identity: str, suffix: str, write: Callable[[Path], object]) -> Path:
    """The file for `identity`, made by `write` if it is missing. Safe among concurrent jobs."""
    path = _folder() / f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:24]}{suffix}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            write(draft)
            draft.replace(path)
    return path
