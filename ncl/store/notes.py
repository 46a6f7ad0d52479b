"""Spares reading files again whose sizes and times are those of when they were last read."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ncl.errors import InputError
from ncl.store.files import digest, read_json, write_json

# Not under results/, which a dry run must leave as it is. Losing them costs one more reading.
NOTES = Path(".snakemake", "ncl", "checked")


def remembered(note: Path, folder: Path, names: Iterable[str], read: Callable[[], str]) -> str:
    """What `read` gives for these files in a folder."""
    stats = {name: os.stat(f"{folder}/{name}") for name in names}
    # Unlike the time of modification, `st_ctime` cannot be set back.
    state = digest({name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()})
    newest = max((s.st_ctime_ns for s in stats.values()), default=0)
    with suppress(OSError, InputError):
        noted = read_json(note)
        # A file from the clock's same tick as the note may have changed again unseen.
        if noted["state"] == state and newest < note.stat().st_mtime_ns:
            return str(noted["found"])
    found = read()
    with suppress(OSError):
        note.unlink(missing_ok=True)
        write_json(note, {"state": state, "found": found})
    return found
