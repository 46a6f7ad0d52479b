"""One job's folder in the store that experiments share.

    generation        changed to force a recomputation; absent until then
    content           a digest of the last result, which outlasts that result's loss
    holder/           the lock, while a job runs
    partial-STAMP/    checkpoints, and the output so far
    output/           the finished result, with `record.json` listing its files

The stamp hashes the generations of a job and of all that it depends on. An output is current
only if it carries today's stamp, so forcing one job outdates everything after it. A second line
in `generation` counts only for later jobs: it is set when a repair gives other numbers.
"""

import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ncl.store.files import digest, file_sizes, read_json, rename, write_bytes, write_json
from ncl.store.ledger import Damaged, Ledger, checksum_of
from ncl.store.notes import NOTES, remembered

STORE, RECORD, LOCK = "_store", "record.json", "holder"
# These state the versions and the device, which may differ between two runs with equal numbers.
_PROVENANCE = (".zattrs", ".zmetadata")


def _text(path: Path | str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: checksum_of(folder / name).crc for name in names}


def _by_store(sums: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """A new hard link counts as a change, which must not have a DNS's other stores read again."""
    parts: dict[str, dict[str, int]] = {}
    for name, crc in sums.items():
        store, is_in_store, _ = name.partition(".zarr/")
        parts.setdefault(f".{store}" if is_in_store else "", {})[name] = crc
    return parts


def _check_content(folder: Path, sums: Mapping[str, int], note: Path) -> None:
    if remembered(note, folder, sums, lambda: digest(_checksums(folder, sums))) != digest(sums):
        now = _checksums(folder, sums)
        name = next((name for name in sums if now[name] != sums[name]), "")
        raise Damaged(f"{folder / name} is damaged: its content has changed.")


class Artifact:
    def __init__(self, results: Path, address: str, ancestors: Sequence[str] = ()) -> None:
        self.folder = results / STORE / address
        self.output, self.lock = self.folder / "output", self.folder / LOCK
        self._note = results.parent / NOTES / address
        self._generation = _text(self.folder / "generation").partition("\n")[0]
        generations = {name: _text(f"{results}/{STORE}/{name}/generation") for name in ancestors}
        generations[address] = self._generation
        self.stamp = digest({name: text for name, text in generations.items() if text})
        self.partial = self.folder / f"partial-{self.stamp}"
        self.draft = self.partial / "output"

    def _whole(self, folder: Path) -> dict[str, Any]:
        """The record of a folder, once its files are found to match."""
        try:
            record = read_json(folder / RECORD)
            for name, size in record["files"].items():
                if (folder / name).stat().st_size != size:
                    raise Damaged(f"{folder / name} is damaged: its size has changed.")
            # Results of the first release have only their sizes.
            for store, sums in _by_store(record.get("checksums", {})).items():
                _check_content(folder, sums, Path(f"{self._note}{store}"))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise Damaged(f"{error.filename} is lost.") from None
        except KeyError:
            raise Damaged(f"{folder / RECORD} is damaged.") from None
        return record

    def _is_whole(self, folder: Path) -> bool:
        try:
            return self._whole(folder).get("stamp") == self.stamp
        except Damaged:
            return False

    def check(self) -> None:
        """Raises `Damaged` unless the output is as it was published, under whichever stamp."""
        self._whole(self.output)

    def is_current(self) -> bool:
        return self._is_whole(self.output)

    def is_sealed(self) -> bool:
        """Whether a job finished its draft, and was stopped before it could publish it."""
        return self._is_whole(self.draft)

    def outdate(self) -> None:
        """Have it computed again. The present output stays until its replacement is whole."""
        write_bytes(self.folder / "generation", uuid.uuid4().hex.encode())

    def seal(self, record: Mapping[str, Any], written: Ledger) -> None:
        """Raises `Damaged` unless the draft holds all that the job wrote."""
        (self.draft / RECORD).unlink(missing_ok=True)
        for leftover in self.draft.rglob("*.partial"):
            leftover.unlink()
        files = file_sizes(self.draft)
        unnoted = _checksums(self.draft, files.keys() - written.entries.keys())
        files |= {name: noted.size for name, noted in written.entries.items()}
        sums = unnoted | {name: noted.crc for name, noted in written.entries.items()}
        listing = {"stamp": self.stamp, "files": files, "checksums": sums}
        write_json(self.draft / RECORD, {**record, **listing})
        self._whole(self.draft)

    def publish(self) -> None:
        if self.is_current():
            return
        sums = self._whole(self.draft).get("checksums", {})
        content = digest({n: crc for n, crc in sums.items() if not n.endswith(_PROVENANCE)})
        self._outdate_followers_unless(content)
        if self.output.exists():
            self._set_output_aside()
        rename(self.draft, self.output)

    def _set_output_aside(self) -> None:
        try:
            self.output.rename(self.partial / f"replaced-{uuid.uuid4().hex}")
        except PermissionError:
            # Someone reads it on a Windows file system. Without its record it is no result.
            (self.output / RECORD).unlink(missing_ok=True)
            shutil.rmtree(self.output)

    def _outdate_followers_unless(self, content: str) -> None:
        """A result that is made again on other hardware may differ from the one they used."""
        try:
            earlier = read_json(self.folder / "content").get("digest", content)
        except (FileNotFoundError, Damaged):
            earlier = content
        if earlier != content:
            write_bytes(self.folder / "generation", f"{self._generation}\n{content}".encode())
        write_json(self.folder / "content", {"digest": content})

    def remove_partials(self, keep_current: bool = False) -> None:
        for folder in self.folder.glob("partial-*"):
            if not (keep_current and folder == self.partial):
                shutil.rmtree(folder)
