"""Locks that hold across the nodes of a cluster, and that a killed holder gives up.

A lock is a folder with one file, named after its holder. It appears in one rename, which every
file system makes atomic, and is broken by removing that file, which can hit no later holder.
`flock` would not do: on GPFS, BeeGFS and some Lustre mounts it excludes only within a node.

On the holder's own machine, an `flock` on that file shows that it lives. Windows' file systems do
not rename a folder with an open file, so until the rename is done a stand-in carries the `flock`:

    .holder.TOKEN/stand-in
    .holder.TOKEN/bid/MACHINE@PROCESS@HOST@TOKEN      `bid` is renamed to `holder`
"""

import errno
import fcntl
import os
import shutil
import socket
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from ncl.errors import InputError
from ncl.store.files import rename

# A holder on another machine counts as dead once its file has not been touched for this long.
LEASE_SECONDS = 60.0
_BEATS_PER_LEASE = 12
_POLL_SECONDS = 0.2
_TRIES = 5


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


def _stand_in(lock: Path, token: str) -> Path:
    return lock.with_name(f".{lock.name}.{token}") / "stand-in"


def _is_alive(holder: Path, now: float) -> bool:
    machine, *_, token = holder.name.split("@")
    # On the holder's own machine, the kernel knows at once.
    if machine == _machine():
        # The stand-in comes first, since it is given up only once the file itself is locked.
        held = _is_flocked(_stand_in(holder.parent, token)) or _is_flocked(holder)
        if held is not None:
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


def is_stalled(path: Path) -> bool:
    """Whether a holder on this machine has missed two beats, as a suspended process does."""
    oldest = time.time() - 2.5 * LEASE_SECONDS / _BEATS_PER_LEASE
    with suppress(FileNotFoundError):
        return any(file.stat().st_mtime < oldest for file in _holders(path))
    return False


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
        self.release()

    def release(self) -> None:
        self._released.set()
        os.close(self._descriptor)
        with suppress(OSError):
            self._file.unlink()
            self._file.parent.rmdir()


def _win(bid: Path, path: Path, now: float, tries: int = _TRIES) -> bool:
    """Renames the bid to the lock, unless that has a living holder."""
    try:
        for file in _holders(path):
            if "@" in file.name and _is_alive(file, now):
                return False
            file.unlink(missing_ok=True)
        with suppress(OSError):
            path.rmdir()
        rename(bid, path)
    except OSError as error:
        # Windows denies access to a folder that is in the way.
        is_denied = isinstance(error, PermissionError)
        if is_denied and holder(path):
            return False
        if is_denied and tries > 1:
            # The holder that was in the way may have left since.
            return _win(bid, path, now, tries - 1)
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
            return False
        raise
    return True


def _hold(file: Path, with_flock: bool) -> Lock | None:
    with ExitStack() as unless_held:
        try:
            descriptor = os.open(file, os.O_WRONLY)
        except FileNotFoundError:  # It was taken for dead meanwhile.
            return None
        unless_held.callback(os.close, descriptor)
        if with_flock:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        unless_held.pop_all()
    return Lock(file, descriptor)


def acquire(path: Path) -> Lock | None:
    """None if another process has it."""
    token = uuid.uuid4().hex
    stand_in = _stand_in(path, token)
    bid = stand_in.with_name("bid")
    try:
        bid.mkdir(parents=True)
        with stand_in.open("wb") as file:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            # Where `flock` succeeds without excluding anyone, it must not testify to a death.
            machine = _machine() if _is_flocked(stand_in) else ""
            name = f"{machine}@{os.getpid()}@{socket.gethostname()}@{token}"
            (bid / name).write_bytes(b"")
            # The file system's own clock, since those of two nodes may differ.
            if not _win(bid, path, now=os.fstat(file.fileno()).st_mtime):
                return None
            return _hold(path.absolute() / name, with_flock=bool(machine))
    finally:
        shutil.rmtree(stand_in.parent, ignore_errors=True)


def wait_for(path: Path) -> Lock:
    while (lock := acquire(path)) is None:
        time.sleep(_POLL_SECONDS)
    return lock
