"""Runs a function in a forked process, and disturbs it just before one of its uses of a file."""

import ctypes
import errno
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, NoReturn

_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "os.utime"}
_LONGEST_SECONDS = 300
_STRUCK, _MOMENT = "\1", "\2"


class Outcome(NamedTuple):
    """`code` is negative after a signal."""

    code: int
    printed: str
    was_struck: bool
    moments: int


def _child(work: Callable[[], None], start: Path | None, moment: int, act: Any) -> NoReturn:
    moments, is_counting = count(), False

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal is_counting
        if event not in _EVENTS:
            return
        path = str(arguments[0])
        is_counting = is_counting or (event == "os.mkdir" and str(start) in path)
        # Reading a record changes nothing, and would take most of the moments.
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_counting and not (is_read and path.endswith(("json", "generation", ".py", ".pyc"))):
            os.write(2, _MOMENT.encode())
            if next(moments) == moment:
                os.write(2, _STRUCK.encode())
                act()

    code = 1
    try:
        signal.alarm(_LONGEST_SECONDS)
        if start:
            sys.addaudithook(hook)
        work()
        code = 0
    except SystemExit as stop:
        print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def forked(
    work: Callable[[], None],
    start: Path | None = None,
    moment: int = -1,
    act: Callable[[], None] | None = None,
) -> Outcome:
    """Moments count from when the folder `start` is made."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if not (child := os.fork()):
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        _child(work, start, moment, act)
    os.close(writing)
    with open(reading, errors="replace") as pipe:
        text = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    printed = text.replace(_STRUCK, "").replace(_MOMENT, "")
    return Outcome(code, printed, _STRUCK in text, text.count(_MOMENT))


def _limit_files(chance: Random) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(2 ** chance.uniform(0, 10)) - 1,) * 2)


def _kill_within_a_write(chance: Random) -> None:
    """The kernel ends the process part of the way through its next long write."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Python's own `signal` refuses any thread but the main one.
    ctypes.CDLL(None).signal(signal.SIGXFSZ, None)
    _limit_files(chance)


def _fill_the_disk(chance: Random) -> None:
    """Writes fail part of the way through, in any library. Half the time, so does a new name."""

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        creates = event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT)
        if creates and isinstance(arguments[0], str | Path) and not os.path.exists(arguments[0]):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arguments[0]))

    _limit_files(chance)
    if chance.random() < 0.5:
        sys.addaudithook(refuse)


def _cut(path: Path, chance: Random) -> None:
    os.truncate(path, chance.randrange(max(1, path.stat().st_size)))


def _alter(path: Path, chance: Random) -> None:
    """One bit or a run of bytes, with the size and the time of modification kept."""
    before, content = path.stat(), bytearray(path.read_bytes() or b"\0")
    place = chance.randrange(len(content))
    if chance.random() < 0.5 and any(content[place : place + 2048]):
        content[place : place + 2048] = bytes(len(content[place : place + 2048]))
    else:
        content[place] ^= 1 << chance.randrange(8)
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


STOPS: dict[str, Callable[[Random], None]] = {
    "kill -9": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "kill in a write": _kill_within_a_write,
    "SIGTERM": lambda _: os.kill(os.getpid(), signal.SIGTERM),
    "full disk": _fill_the_disk,
}
DAMAGES: dict[str, Callable[[Path, Random], None]] = {
    "lost": lambda path, _: path.unlink(),
    "cut": _cut,
    "altered": _alter,
}
