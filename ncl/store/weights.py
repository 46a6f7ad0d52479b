"""What a weights file says about itself, read without torch."""

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, deserialize, safe_open

from ncl.config.loading import validate
from ncl.config.parts import Recipe
from ncl.errors import InputError
from ncl.store.files import check_version

WEIGHTS = "weights.safetensors"
_SHIPPED = Path(__file__).parents[1] / "closures" / "pretrained"
# It holds the `trained_range` of each shipped set whose own file does not state one.
_RANGES = _SHIPPED / "ranges.json"


def shipped() -> dict[str, Path]:
    return {file.stem: file for file in sorted(_SHIPPED.glob("*.safetensors"))}


def shipped_or_path(name: str) -> Path:
    """Write `./name` for a file that is named as shipped weights are."""
    return shipped().get(name) or Path(name).expanduser()


def checksum(description: Mapping[str, Any], file_content: bytes) -> int:
    found = zlib.crc32(json.dumps(description).encode())
    for name, tensor in sorted(deserialize(file_content)):
        layout = f"{name} {tensor['dtype']} {tensor['shape']}"
        found = zlib.crc32(tensor["data"], zlib.crc32(layout.encode(), found))
    return found


def weights_file(path: str | os.PathLike[str]) -> Path:
    return Path(path, WEIGHTS) if Path(path).is_dir() else Path(path)


def read_description(path: str | os.PathLike[str]) -> dict[str, Any]:
    file = weights_file(path)
    if not file.is_file():
        raise InputError(f"{file} is missing. Name a folder under results/<name>/models/.")
    try:
        with safe_open(file, "numpy") as weights:
            description: dict[str, Any] = json.loads((weights.metadata() or {}).get("ncl", "{}"))
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{file} is damaged, or is not a weights file ({error}).") from None
    check_version(description, file, "weights")
    # Weights of the first release have none.
    stated = description.pop("checksum", None)
    if stated is not None and stated != checksum(description, file.read_bytes()):
        raise InputError(f"{file} is damaged: its content does not match its checksum.")
    return description


def recipe_of(description: Mapping[str, Any]) -> Recipe:
    names = ("closure", "options", "files", "network_precision")
    return validate(Recipe, {name: description[name] for name in names if name in description})


def fingerprint(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def is_shipped(file: Path) -> bool:
    return file.resolve().parent == _RANGES.parent.resolve()


def stated_range(path: Path) -> dict[str, Any]:
    """Gives the `trained_range` of some weights. It is empty if they are too old to state one."""
    file = weights_file(path)
    listed = json.loads(_RANGES.read_bytes()) if is_shipped(file) else {}
    return dict(read_description(file).get("trained_range") or listed.get(file.stem, {}))
