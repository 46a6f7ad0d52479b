"""Identifies a store that a config names by what it holds now, whatever it says of itself."""

import json
from dataclasses import replace
from pathlib import Path

from ncl.errors import InputError
from ncl.store.files import digest
from ncl.store.layout import Header, content_checksum, read_header
from ncl.store.ledger import checksum_of
from ncl.store.migrations import is_intact_without_checksum
from ncl.store.notes import NOTES, remembered

EDITED = "edited-"


def true_fingerprint(header: Header) -> str:
    """Reads the whole store."""
    attributes = header.attributes
    sums = {name: checksum_of(header.path / name).crc for name in header.chunks(*header.arrays)}
    found, stated = content_checksum(attributes, sums), str(attributes["fingerprint"])
    if "checksum" in attributes:
        is_intact = attributes["checksum"] == found
    else:
        is_intact = is_intact_without_checksum(header)
    return stated if is_intact else EDITED + found


def read_outside(path: Path) -> Header:
    """With a fingerprint that changes if the store has been edited in place."""
    header = read_header(path)
    if "fingerprint" not in header.attributes:
        raise InputError(f"{path} has no fingerprint. Write it with `ncl import`.")
    try:
        unconsolidated = json.loads((path / ".zattrs").read_bytes())
    except (OSError, ValueError):
        unconsolidated = header.attributes
    if digest(unconsolidated) != digest(header.attributes):
        raise InputError(
            f"the attributes of {path} were edited in only one of .zattrs and .zmetadata. "
            "Call zarr.consolidate_metadata on it, or import it again."
        )
    note = NOTES / "outside" / digest(str(path.resolve()))
    names = [".zmetadata", *header.chunks(*header.arrays)]
    fingerprint = remembered(note, path, names, lambda: true_fingerprint(header))
    return replace(header, attributes={**header.attributes, "fingerprint": fingerprint})
