"""Refuses, before any job starts, a run that this machine cannot carry out."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache

from ncl.config.identity import identity
from ncl.errors import InputError
from ncl.jobs.job import RESULTS, Job
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.memory import granted
from ncl.planning.trials import Trials, trials_for
from ncl.store.files import disk_use, readable_size, readable_time

_LARGEST_NODE_MEMORY = 1e12
# A process that draws takes a second to start, and even the smallest report has ten figures.
_FEWEST_DRAWING, _MOST_DRAWING, _RUNS_PER_DRAWING = 4, 16, 4
_LONG_SECONDS = 4 * 3600
_REMEDIES = {
    "dns": "Lower dns.resolution, or use float32.",
    "filter": "Lower dns.store_resolution.",
    "prior": "Lower prior.batch_size.",
    "posterior": "Set posterior.gradient to checkpointed, or lower posterior.windows or unroll.",
    "evaluate": "Lower les.resolutions, or use fewer test trajectories.",
    "worth": "Lower les.resolutions, or set evaluation.worth to false.",
}


@cache
def _gpu_memory() -> int:
    """That of the largest GPU, or zero. Importing torch to ask would take seconds."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
        return max(map(int, listing.stdout.split())) * 2**20
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0


def _gpu_for(jobs: Sequence[Job]) -> int:
    return _gpu_memory() if any(job.wants_gpu for job in jobs) else 0


def long_jobs(jobs: Sequence[Job], local: bool) -> str | None:
    """A warning, if some job is expected to take many hours."""
    has_gpu = not local or _gpu_for(jobs)

    def seconds(job: Job) -> float:
        return (has_gpu and job.wants_gpu and job.cost.gpu_seconds) or job.cost.cpu_seconds

    longest = max(jobs, key=seconds, default=None)
    if longest is None or seconds(longest) < _LONG_SECONDS:
        return None
    place = "a modest GPU" if has_gpu and longest.wants_gpu else "one CPU core"
    return f"Warning: {longest.title} may take {readable_time(seconds(longest))} on {place}."


def cores_for(job: Job, cores: int) -> int:
    """How many of a local run's `cores` a job holds."""
    if job.stage == "worth" and not _gpu_for([job]):
        # A job beside it can double some of its timings, and so turn a verdict.
        return cores
    if job.stage != "plots":
        return job.runtime.threads
    drawing = len(job.inputs.get("evaluations", ())) // _RUNS_PER_DRAWING
    return max(job.runtime.threads, _FEWEST_DRAWING, min(_MOST_DRAWING, drawing))


def check_memory(jobs: Sequence[Job]) -> None:
    gpu = _gpu_for(jobs)
    for job in jobs:
        on_gpu = gpu and job.wants_gpu
        place, limit = ("the GPU", gpu) if on_gpu else ("this machine", granted())
        if job.cost.memory > limit:
            raise InputError(
                f"the {job.stage} job {job.label} needs at least {readable_size(job.cost.memory)} "
                f"of memory, and {place} has {readable_size(limit)}. {_REMEDIES[job.stage]}"
            )


def check_disk(jobs: Sequence[Job]) -> None:
    needed = sum(max(0, job.cost.disk - disk_use(job.artifact().partial)) for job in jobs)
    free = shutil.disk_usage(RESULTS if RESULTS.exists() else ".").free
    if needed > free:
        raise InputError(
            f"this run will write {readable_size(needed)}, and the disk has {readable_size(free)} "
            "free. Lower dns.store_resolution, dns.duration or dns.trajectories, raise "
            "dns.save_interval, or free space (`ncl status` lists unused results)."
        )


def run_trials(trials: Trials) -> None:
    command = [sys.executable, "-m", "ncl.runtime.preflight"]
    given = json.dumps(identity(trials))
    result = subprocess.run(command, input=given, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise InputError(result.stderr.strip())


def check_with_torch(experiment: Experiment, jobs: Sequence[Job], local: bool) -> None:
    """Try the requested GPU and each part of the user's own, in one process of their own."""
    device = experiment.config.device if jobs and local else "cpu"
    memory = (_gpu_for(jobs) or granted()) if local else _LARGEST_NODE_MEMORY
    trials = Trials(device=device, trials=trials_for(jobs, experiment.jobs, memory))
    if trials.trials or device.startswith("cuda"):
        run_trials(trials)


def check(experiment: Experiment, jobs: Sequence[Job], cores: int | None) -> None:
    """`cores` are those of a local run, and None on a cluster."""
    threads = experiment.config.threads
    if cores is not None:
        if jobs and threads > cores:
            raise InputError(f"threads: {threads} is more than --cores. Lower it, or raise that.")
        check_memory(jobs)
    check_disk(jobs)
    check_with_torch(experiment, jobs, local=cores is not None)
    if warning := long_jobs(jobs, local=cores is not None):
        print(warning, file=sys.stderr)
