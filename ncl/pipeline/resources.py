"""What a job asks of a cluster's scheduler."""

import math
import re
from typing import Any

from ncl.jobs.dns import Simulate
from ncl.jobs.job import Job
from ncl.jobs.training import TrainPosterior, TrainPrior

_BASE_MEMORY_MB = 3000
_BASE_MINUTES = 10


def megabytes(job: Job, attempt: int) -> int:
    # Beside a GPU, the host holds little more than a checkpoint.
    share = 0.7 if job.wants_gpu else 2.5
    # It grows slowly, since most retries follow a time limit, and must still fit on a node.
    return int((_BASE_MEMORY_MB + share * job.cost.memory / 1e6) * (3 + attempt) / 4)


def minutes(job: Job, attempt: int) -> int:
    """Only a job without checkpoints needs more at a retry, since it starts afresh."""
    seconds = job.cost.gpu_seconds if job.wants_gpu else job.cost.cpu_seconds
    resumes = isinstance(job.settings, Simulate | TrainPrior | TrainPosterior)
    return (1 if resumes else attempt) * (_BASE_MINUTES + math.ceil((seconds or 0) / 60))


def one_gpu_request(job: Job, stated: dict[str, Any]) -> dict[str, Any]:
    """Slurm's executor makes a flag of each of `gpu`, `gpu_model` and `gres`, on any job."""
    resources, model = dict(stated), stated.get("gpu_model")
    gres = re.fullmatch(r"gpu(:(?!\d+$)[\w.]+)?(:\d+)?", str(stated.get("gres")))
    if gres and (job.wants_gpu or stated.get("gpu")):
        if model and not gres[1]:
            resources["gres"] = f"gpu:{model}{gres[2] or ':1'}"
        needless = ["gpu", "gpu_model"]
    elif stated.get("gpu"):
        needless = []
    else:
        needless = ["gpu_model", "gres"] if gres else ["gpu_model"]
    return {name: value for name, value in resources.items() if name not in needless}


def one_memory_request(stated: dict[str, Any]) -> dict[str, Any]:
    """Slurm refuses the estimate's `--mem` beside a `--mem-per-gpu` of the user's."""
    if "--mem-per-gpu" not in str(stated.get("slurm_extra")):
        return stated
    return {name: value for name, value in stated.items() if name != "mem_mb"}
