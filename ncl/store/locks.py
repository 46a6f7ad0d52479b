"""Locks that the kernel frees when their holder dies, however it dies."""

import fcntl
import logging
from pathlib import Path
from typing import IO, TypeAlias

Lock: TypeAlias = IO[bytes]
log = logging.getLogger(__name__)


def acquire(path: Path, wait: bool = False) -> Lock | None:
    """An open file that holds the lock until it is closed, or None if another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle = path.open("ab")
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        handle.close()
        return None
    except OSError as error:
        # Some network file systems have no locks. One run at a time is still safe there.
        log.warning("%s cannot be locked (%s): start only one run at a time.", path, error.strerror)
    return handle


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as handle:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
