"""One job's folder in the store that experiments share.

    generation        changed to force a recomputation; absent until then
    lock              held while a job runs
    partial-STAMP/    checkpoints, and the output so far
    output/           the finished result, with `record.json` listing its files

The stamp hashes the generations of a job and of all that it depends on. An output is current
only if it carries today's stamp, so forcing one job outdates everything after it.
"""

import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ncl.errors import InputError
from ncl.store.files import digest, file_sizes, read_json, write_bytes, write_json

STORE = "_store"


def _is_whole(output: Path, stamp: str) -> bool:
    try:
        record = read_json(output / "record.json")
    except InputError:
        raise
    except (OSError, ValueError):
        return False
    return record["stamp"] == stamp and record["files"].items() <= file_sizes(output).items()


class Artifact:
    def __init__(self, results: Path, address: str, ancestors: Sequence[str] = ()) -> None:
        self.folder = results / STORE / address
        self.output, self.lock = self.folder / "output", self.folder / "lock"
        files = {name: results / STORE / name / "generation" for name in (address, *ancestors)}
        self.stamp = digest({name: f.read_text() for name, f in files.items() if f.exists()})
        self.partial = self.folder / f"partial-{self.stamp}"
        self.draft = self.partial / "output"

    def is_current(self) -> bool:
        return _is_whole(self.output, self.stamp)

    def is_sealed(self) -> bool:
        """Whether a job finished its draft, and was stopped before it could publish it."""
        return _is_whole(self.draft, self.stamp)

    def outdate(self) -> None:
        """Have it computed again. The present output stays until its replacement is whole."""
        write_bytes(self.folder / "generation", uuid.uuid4().hex.encode())

    def seal(self, record: Mapping[str, Any]) -> None:
        (self.draft / "record.json").unlink(missing_ok=True)
        for leftover in self.draft.rglob(".*.partial"):
            leftover.unlink()
        files = file_sizes(self.draft)
        write_json(self.draft / "record.json", {**record, "stamp": self.stamp, "files": files})

    def publish(self) -> None:
        if self.output.exists():
            self.output.rename(self.partial / f"replaced-{uuid.uuid4().hex}")
        self.draft.rename(self.output)

    def remove_partials(self, keep_current: bool = False) -> None:
        for folder in self.folder.glob("partial-*"):
            if not (keep_current and folder == self.partial):
                shutil.rmtree(folder)
