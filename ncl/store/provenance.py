"""The software that made a result."""

import json
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import ncl

_PACKAGES = ("torch", "triton", "torchdiffeq", "numpy", "zarr", "snakemake")


def _commit() -> str | None:
    checkout = Path(ncl.__file__).parents[1]
    with suppress(OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            describe = ["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            command = ["git", "--no-optional-locks", "-C", str(checkout), *describe]
            return subprocess.run(
                command, capture_output=True, text=True, check=True
            ).stdout.strip()
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("ncl-les").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


@cache
def software() -> dict[str, Any]:
    versions = {"ncl": ncl.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"versions": versions, "commit": _commit()}
