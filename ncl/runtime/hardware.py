"""Gives a job its device."""

import ctypes
import logging
import math
import os
import platform
import tempfile
import warnings
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import psutil
import torch

from ncl import kernels
from ncl.config.parts import Recipe, parts_in
from ncl.data.loading import open_data
from ncl.data.snapshots import Snapshots
from ncl.errors import InputError
from ncl.jobs.evaluation import Evaluate, Price
from ncl.jobs.job import Job
from ncl.jobs.settings import Settings
from ncl.jobs.training import Train
from ncl.kernels.compiler import rehearsal
from ncl.parts.loading import own_kinds
from ncl.pipeline import memory
from ncl.runtime import gpu_sharing
from ncl.runtime.context import Context
from ncl.runtime.gpu_sharing import SEAT_BYTES
from ncl.runtime.gpus import lacks_kernels, used_memory

log = logging.getLogger(__name__)
_MOST_SEATS = 16
# A CUDA context, with its libraries' workspaces.
_CONTEXT_BYTES = 3e9
# Estimates of memory are lower bounds.
_MEMORY_MARGIN = 4
# The driver's attributes for a card that refuses a second process, as a cluster's may, and for one
# that is reached through the Multi-Process Service.
_EXCLUSIVE, _MULTI_PROCESS = 20, 133
_ALLOCATIONS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_NO_CUDA = "torch is built without CUDA, and cannot use this job's GPU: see docs/how-to/gpus.md."


@cache
def unusable_gpu() -> str | None:
    """Why torch cannot use a GPU that is here, and the remedy."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            causes = [lacks_kernels(index) for index in range(torch.cuda.device_count())]
            return causes[0] if causes and all(causes) else None
        # This asks the driver, and so counts GPUs that CUDA itself cannot start on.
        is_here = torch.cuda.device_count() or any(map(os.environ.get, _ALLOCATIONS))
    cause = str(caught[0].message) if caught else None
    if not (torch.version.cuda or torch.version.hip):
        return _NO_CUDA if is_here else None
    if is_here and not cause:
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            cause = str(error)
    if not cause:
        return None
    return (
        f"torch {torch.__version__} cannot use the GPU: {cause.partition('. ')[0].rstrip('.')}. "
        "If the driver is too old, update it, or install a torch built for the CUDA version that "
        "`nvidia-smi` shows: see docs/how-to/gpus.md."
    )


def usable_gpus(request: str) -> list[int]:
    """The GPUs that a `device` setting allows; none means the CPU."""
    if request == "cpu":
        return []
    cause = unusable_gpu()
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    wanted = [int(request[5:])] if request.startswith("cuda:") else list(range(count))
    if request.startswith("cuda") and (not wanted or wanted[0] >= count):
        seen = (
            f"torch sees {count} GPUs" if torch.version.cuda else "this torch is built without CUDA"
        )
        cause = cause or f"{seen}. Use device: auto or cpu."
        raise InputError(f"device: {request} was asked for, but {cause}")
    causes = {index: lacks_kernels(index) for index in wanted}
    usable = [index for index in wanted if not causes[index]]
    if request.startswith("cuda") and not usable:
        raise InputError(f"device: {request} was asked for, but {causes[wanted[0]]}")
    return usable


def seats_needed(job: Job) -> int | None:
    """None is the whole card: pricing is all timings, and a user's closure may need any memory.

    A user who sets the number of jobs vouches that they fit.
    """
    if isinstance(job.settings, Price):
        return None
    if job.runtime.jobs_per_gpu is not None:
        return 1
    if any(part.sources for part in parts_in(job.settings) if isinstance(part, Recipe)):
        return None
    files = (
        file for role in job.inputs for at in job.input_folders(role) for file in at.rglob("*")
    )
    data = sum(file.stat().st_size for file in files)
    return math.ceil((_CONTEXT_BYTES + data + _MEMORY_MARGIN * job.cost.memory) / SEAT_BYTES)


def give_up_spare_seats() -> None:
    """For a job that has done its largest work, and so knows what memory it takes."""
    peak = torch.cuda.max_memory_reserved()
    gpu_sharing.keep_seats(math.ceil((_CONTEXT_BYTES + peak) / SEAT_BYTES))


def _is_set(attribute: int, index: int) -> bool | None:
    """Asks NVIDIA's driver for what torch does not tell. None if the driver does not either."""
    if torch.version.hip:
        return False
    value = ctypes.c_int()
    failed = ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(value), attribute, index)
    return None if failed else value.value != 0


def _card(index: int, most_jobs: int | None) -> gpu_sharing.Card:
    properties = torch.cuda.get_device_properties(index)
    door = Path(tempfile.gettempdir(), f"ncl-{os.getuid()}", f"holder-of-{properties.uuid}")
    total = properties.total_memory
    count = most_jobs or min(_MOST_SEATS, int(total / SEAT_BYTES))
    return gpu_sharing.Card(
        door,
        count if _is_set(_EXCLUSIVE, index) is False else 1,
        total,
        partial(used_memory, index),
        is_vouched_for=most_jobs is not None,
        overlaps_jobs=bool(torch.version.hip or _is_set(_MULTI_PROCESS, index)),
    )


def _least_memory(job: Job, card_bytes: float) -> float:
    """The free memory with which a job starts beside other programs, if no card has more.

    A generous estimate must not keep it from a card that it would be tried on if that were smaller.
    """
    generous = _CONTEXT_BYTES + _MEMORY_MARGIN * job.cost.memory
    return max(min(generous, card_bytes / 2), job.cost.memory)


def make_deterministic() -> None:
    """As `torch.use_deterministic_algorithms`, which spends seconds importing torch's compiler."""
    os.environ.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", TORCHINDUCTOR_DETERMINISTIC="1")
    torch.set_deterministic_debug_mode("error")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def allow_rehearsals() -> None:
    """They end once any code of the user's is loaded."""
    rehearsal.allow_while(lambda: not own_kinds)


def set_up(context: Context[Settings]) -> torch.device:
    """Fix the threads and determinism, and claim a GPU if this job uses one."""
    job = context.job
    # The thread count changes the rounding of sums, so it never follows `--cores`.
    torch.set_num_threads(job.runtime.threads)
    device, name = torch.device("cpu"), f"cpu ({platform.machine()})"
    if job.wants_gpu and (gpus := usable_gpus(job.runtime.device)):
        if job.deterministic:
            make_deterministic()
        cards = {index: _card(index, job.runtime.jobs_per_gpu) for index in gpus}
        least = _least_memory(job, min(card.memory for card in cards.values()))
        index = gpu_sharing.claim(cards, seats_needed(job), least)
        torch.cuda.set_device(index)
        device, name = torch.device("cuda", index), torch.cuda.get_device_name(index)
    elif job.wants_gpu and (cause := unusable_gpu()):
        log.warning("WARNING: running on the CPU, which is far slower. %s", cause)
        context.facts["unused_gpu"] = cause
    context.facts.update(device=name, path=kernels.path_name(torch.empty(1, device=device)))
    if context.facts["path"] == "triton":
        allow_rehearsals()
    log.info("Running on %s, by the %s path.", name, context.facts["path"])
    return device


def data_budget(context: Context[Settings], device: torch.device) -> float:
    """The bytes of data that may be held on the device."""
    if (limit := context.job.runtime.data_cache_gb) is not None:
        return limit * 1e9
    if device.type == "cuda":
        # The job's seats were counted with its data, however full the others have made the card.
        own = 0 if context.job.runtime.jobs_per_gpu else gpu_sharing.taken() * SEAT_BYTES
        free = torch.cuda.mem_get_info(device)[0]
        return max(0.4 * free, min(own, free) - _CONTEXT_BYTES)
    return 0.25 * min(psutil.virtual_memory().available, memory.granted())


def snapshots(
    context: Context[Train | Evaluate],
    role: str,
    variables: Sequence[str],
    device: torch.device,
    share: float = 1,
) -> Snapshots:
    """A split's coarse data, which may take this share of the memory for data."""
    trajectories = [open_data(folder / "data.zarr") for folder in context.job.input_folders(role)]
    dtype, budget = getattr(torch, context.settings.precision), share * data_budget(context, device)
    data = Snapshots(trajectories, variables, device, dtype, budget)
    if data.streamed:
        log.info("Streaming the %s data from disk.", role)
    return data
