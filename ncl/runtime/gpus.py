"""Whether a GPU can serve a job. No question here starts a CUDA context, which takes memory."""

import ctypes
import logging
import re
from functools import cache

import torch

log = logging.getLogger(__name__)


class _Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


def _runs_on(build: str, capability: tuple[int, int]) -> bool:
    """Machine code (`sm_80`) runs within a major version, and PTX (`compute_80`) on all later ones.

    The ending `a` ties either to its own version, and `f` to its major version.
    """
    if not (parts := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", build)):
        return True
    kind, major, minor, ending = parts.groups()
    built_for = (int(major), int(minor))
    if ending == "a":
        return capability == built_for
    if kind == "sm" or ending == "f":
        return capability[0] == built_for[0] and capability >= built_for
    return capability >= built_for


def lacks_kernels(index: int) -> str | None:
    """Says why, if torch is not built for this card. It counts as available all the same."""
    if not (builds := torch.cuda.get_arch_list()):
        return None
    properties = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        kind = properties.gcnArchName.partition(":")[0]
        is_served = any(build.partition(":")[0] == kind or "generic" in build for build in builds)
    else:
        kind = f"sm_{properties.major}{properties.minor}"
        is_served = any(_runs_on(build, (properties.major, properties.minor)) for build in builds)
    if is_served:
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {properties.name} ({kind}), only for "
        f"{', '.join(builds)}. Install a torch that is built for it: see docs/how-to/gpus.md."
    )


@cache
def _nvml() -> ctypes.CDLL | None:
    """The management library that comes with NVIDIA's driver."""
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if library.nvmlInit_v2() else library


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def used_memory(index: int) -> float:
    """The bytes that all programs hold on a card, or zero if the driver does not tell."""
    properties = torch.cuda.get_device_properties(index)
    if nvml := _nvml():
        # By its UUID, since NVML numbers cards otherwise than CUDA does. MIG is a slice of a card.
        handle, memory = ctypes.c_void_p(), _Memory()
        for name in (f"GPU-{properties.uuid}", f"MIG-{properties.uuid}"):
            failed = nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(handle))
            if not (failed or nvml.nvmlDeviceGetMemoryInfo(handle, ctypes.byref(memory))):
                # NVML's `used` and `total` include the driver's own share, and torch's total not.
                return float(max(0, properties.total_memory - memory.free))
    try:
        return torch.cuda.device_memory_used(index)
    except Exception as error:  # Each vendor's library, if it is installed, has errors of its own.
        _warn_once(f"Other programs on GPU {index} cannot be seen, so it counts as free ({error}).")
        return 0
