"""What a job has written, noted from memory as it writes, to hold its files against later."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ncl.errors import InputError

_BLOCK_BYTES = 2**22


class Damaged(InputError):
    """A file no longer holds what ncl wrote to it."""


class Checksum(NamedTuple):
    size: int = 0
    crc: int = 0

    def extended(self, content: bytes | memoryview) -> "Checksum":
        return Checksum(self.size + len(content), zlib.crc32(content, self.crc))


def checksum_of(path: Path, first_bytes: int = 2**62) -> Checksum:
    found = Checksum()
    with path.open("rb") as file:
        while block := file.read(min(_BLOCK_BYTES, first_bytes - found.size)):
            found = found.extended(block)
    return found


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: dict[str, Checksum] = {}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def __getitem__(self, path: Path) -> Checksum:
        return self.entries.get(self._name(path), Checksum())

    def __setitem__(self, path: Path, written: Checksum) -> None:
        self.entries[self._name(path)] = written

    def check(self, entries: Mapping[str, Sequence[int]]) -> None:
        """Files may have grown since `entries` were noted."""
        for name, (size, crc) in entries.items():
            path = self.folder / name
            if not path.is_file() or checksum_of(path, size) != (size, crc):
                raise Damaged(f"{path} is lost or damaged.")

    def go_back_to(self, entries: Mapping[str, Sequence[int]]) -> None:
        """Take over what an earlier process had written by then, and drop what it wrote later."""
        self.check(entries)
        self.entries = {name: Checksum(*noted) for name, noted in entries.items()} | self.entries
        for path in self.folder.rglob("*"):
            if path.is_file() and self._name(path) not in self.entries:
                path.unlink()


# Not passed down, since then one writer that was not given it would escape the check.
_kept: list[Ledger] = []


@contextmanager
def keeping_ledger(folder: Path) -> Iterator[Ledger]:
    _kept.append(Ledger(folder))
    try:
        yield _kept[-1]
    finally:
        _kept.pop()


def ledger_over(path: Path) -> Ledger:
    """The ledger that is being kept of this path, or else a new one."""
    return next((kept for kept in _kept if path.is_relative_to(kept.folder)), Ledger(path.parent))
