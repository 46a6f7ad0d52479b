"""Locks that hold across the nodes of a cluster, and that a killed holder gives up.

A lock is a folder with one file, named after its holder. It appears in one rename, which every
file system makes atomic, and is broken by removing that file, which can hit no later holder.
`flock` would not do: on GPFS, BeeGFS and some Lustre mounts it excludes only within a node.
"""

import errno
import fcntl
import os
import shutil
import socket
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from ncl.errors import InputError

# A holder on another machine counts as dead once its file has not been touched for this long.
LEASE_SECONDS = 60.0
_BEATS_PER_LEASE = 12
_POLL_SECONDS = 0.2


@cache
def _machine() -> str:
    """Containers differ in their host names and yet share a kernel, or the reverse."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


def _is_flocked(path: Path) -> bool | None:
    """None where the file system cannot tell."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


def _is_alive(holder: Path, now: float) -> bool:
    # On the holder's own machine, the kernel knows at once.
    if holder.name.partition("@")[0] == _machine() and (held := _is_flocked(holder)) is not None:
        return held
    try:
        return now - holder.stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


def _holders(path: Path) -> list[Path]:
    try:
        return list(path.iterdir())
    except FileNotFoundError:
        return []


def holder(path: Path) -> str | None:
    """Who holds a lock, in words."""
    for file in _holders(path):
        if "@" in file.name and _is_alive(file, time.time()):
            return "process {1} on {2}".format(*file.name.split("@"))
    return None


class Lock:
    """Held until it is released, or its process ends."""

    def __init__(self, file: Path, descriptor: int) -> None:
        self._file, self._descriptor = file, descriptor
        self._released = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
            with suppress(OSError):
                os.utime(self._file)

    def check(self) -> None:
        """A process that was suspended for longer than the lease may have been taken for dead."""
        try:
            os.utime(self._file)
        except FileNotFoundError:
            raise InputError(
                f"the lock {self._file.parent} was removed, or taken over while this process "
                "stood still. Run the same command again."
            ) from None

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        os.close(self._descriptor)
        with suppress(OSError):
            self._file.unlink()
            self._file.parent.rmdir()


def acquire(path: Path) -> Lock | None:
    """None if another process has it."""
    token = uuid.uuid4().hex
    bid = path.with_name(f".{path.name}.{token}")
    name = f"@{os.getpid()}@{socket.gethostname()}@{token}"
    bid.mkdir(parents=True)
    descriptor = None
    try:
        descriptor = os.open(bid / name, os.O_CREAT | os.O_WRONLY, 0o666)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        # Where `flock` succeeds without excluding anyone, it must not testify to a death.
        if _is_flocked(bid / name):
            name = (bid / name).rename(bid / f"{_machine()}{name}").name
        # The file system's own clock, since those of two nodes may differ.
        now = os.fstat(descriptor).st_mtime
        for file in _holders(path):
            if "@" in file.name and _is_alive(file, now):
                return None
            file.unlink(missing_ok=True)
        with suppress(OSError):
            path.rmdir()
        bid.rename(path)
        lock, descriptor = Lock(path.absolute() / name, descriptor), None
        return lock
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
            return None
        raise
    finally:
        if descriptor is not None:
            os.close(descriptor)
            (bid / name).unlink(missing_ok=True)
        shutil.rmtree(bid, ignore_errors=True)


def wait_for(path: Path) -> Lock:
    while (lock := acquire(path)) is None:
        time.sleep(_POLL_SECONDS)
    return lock
