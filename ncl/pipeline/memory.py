"""How much of a machine's memory this process may use."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_GRANT = "NCL_SLURM_MEMORY"
# Each of Slurm's ways to state memory, with the variable that counts its units.
_SLURM_UNITS = {
    "SLURM_MEM_PER_NODE": None,
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _slurm_limits() -> Iterator[int]:
    for variable, units in _SLURM_UNITS.items():
        # Zero asks for all that the node has.
        if mebibytes := int(os.environ.get(variable) or 0):
            count = int(os.environ.get(units) or 1) if units else 1
            yield mebibytes * count * 2**20


def pass_on_slurm_limit() -> None:
    """The executor drops Slurm's variables before it starts a job's step, but keeps all others."""
    if limits := list(_slurm_limits()):
        os.environ.setdefault(_GRANT, str(min(limits)))


def _cgroup_limits() -> Iterator[int]:
    """Schedulers, containers and systemd may set one on the process's group, or on any above it."""
    lines = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, files = _CGROUPS, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, files = _CGROUPS / controllers, ["memory.limit_in_bytes"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            for file in files:
                # A group without a limit has no such file, or has the word `max` in it.
                with suppress(OSError, ValueError):
                    yield int((root / folder / file).read_text())


def granted() -> float:
    """The machine's memory in bytes, or the lowest limit that is set on this process."""
    limits = [psutil.virtual_memory().total, *_slurm_limits(), *_cgroup_limits()]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    return min(float(os.environ.get(_GRANT, math.inf)), *limits)
