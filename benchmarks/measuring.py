"""Timing, and the published flow that every benchmark runs."""

import csv
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import ncl
from ncl.jobs.job import Job

SAVE_INTERVAL = 0.0025
# The peak in /proc is this process's own, where getrusage would count its parent's too.
_JOB = """
import re, sys
from ncl.runtime.runner import load, main
main(load(sys.argv[1]), sys.argv[2], "job.log")
import torch
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
print(torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0)
"""


def published_flow(shape: Sequence[int]) -> ncl.NavierStokes:
    return ncl.NavierStokes(ncl.Grid(shape), 1 / 6000, ncl.Kolmogorov(5, 4))


def windows_of(flow: ncl.NavierStokes, count: int, length: int, device: torch.device) -> Tensor:
    """Targets from a more viscous run, so that a closure has something to learn."""
    starts = [ncl.random_field(flow.grid, seed=seed, device=device) for seed in range(count)]
    viscous, states = (
        ncl.NavierStokes(flow.grid, 5 * flow.viscosity, flow.forcing),
        [torch.cat(starts)],
    )
    for _ in range(length):
        states.append(ncl.advance(viscous, states[-1], SAVE_INTERVAL / 5, 5))
    return torch.stack(states, 1)


def seconds(work: Callable[[], object]) -> float:
    """The wall time of some work, including what it leaves queued on the GPU."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def median_ms(work: Callable[[], object], warmups: int = 3, repeats: int = 7) -> float:
    timings = [seconds(work) for _ in range(warmups + repeats)]
    return 1e3 * statistics.median(timings[warmups:])


def child_environment() -> dict[str, str]:
    """For a process that must import this ncl, installed or not."""
    paths = filter(None, [str(Path(ncl.__file__).parents[1]), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def run_job(job: Job) -> dict[str, float]:
    """Run a job in a process of its own, which logs to `job.log`."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _JOB, job.stage, job.freeze()]
    printed = subprocess.check_output(command, env=child_environment())
    host, gpu = (int(number) / 1e9 for number in printed.split())
    return {"wall_s": time.perf_counter() - started, "peak_host_gb": host, "peak_gb": gpu}


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU cores"


def report(rows: Sequence[Mapping[str, Any]], path: Path | None) -> None:
    """Print a table, and save it if asked."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key, "") for key in columns] for row in rows]
    table = [
        columns,
        *([f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in cells),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))
    if path:
        with path.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(table)
