"""What each hand-written fast path gains over the libraries alone, on the work that it serves.

Each is switched off in turn, and the ratio is the time without it over the time with it.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

import ncl
from benchmarks.measuring import (
    SAVE_INTERVAL,
    hardware,
    median_ms,
    published_flow,
    report,
    windows_of,
)
from ncl.config.training import Posterior
from ncl.evaluation.cost import fastest_stepper
from ncl.kernels.layers.precision import leading_and_rest
from ncl.learning.losses import posterior_loss
from ncl.learning.objective import Objective
from ncl.learning.optimisers.adam import Adam

SWITCHES = {
    "convolutions": patch("ncl.kernels.layers.convolution.is_fusable", lambda *_: False),
    "halves": patch("ncl.kernels.layers.halves.suit", lambda *_: False),
    "exact_input": patch("ncl.kernels.layers.convolution.split", leading_and_rest),
    "bilinear": patch("ncl.kernels.layers.bilinear.is_fusable", lambda *_: False),
    "dense_poisson": patch("ncl.kernels.poisson.dense.solve", lambda *_: None),
}
_PUBLISHED = Posterior(iterations=1000, windows=5, unroll=10, substeps=5)
_DEFAULT = Posterior(iterations=1000, windows=5, unroll=5, substeps=1)
_SHORT = Posterior(iterations=1000, windows=2, unroll=8, substeps=1)
_STEPS = 32


class Case(NamedTuple):
    closure: str
    options: dict[str, int]
    shape: tuple[int, ...]
    precision: Any
    training: Posterior


CASES = {
    "cuda": [
        *(Case("cnn", {}, (n, n), "bfloat16", _PUBLISHED) for n in (32, 64, 128)),
        *(Case("cnn", {}, (n, n), "float32", _PUBLISHED) for n in (32, 64)),
        Case("cnn", {"exact_input": True}, (32, 32), "bfloat16", _PUBLISHED),
        Case("stress", {"channels": 32, "blocks": 8}, (64, 64), "bfloat16", _PUBLISHED),
        Case("stress", {"channels": 16, "blocks": 2}, (32, 32, 32), "bfloat16", _SHORT),
    ],
    "cpu": [
        Case("cnn", {}, (32, 32), "float32", _DEFAULT),
        Case("stress", {"channels": 16}, (32, 32), "float32", _DEFAULT),
        Case("stress", {"channels": 16, "blocks": 2}, (16, 16, 16), "float32", _SHORT),
    ],
}


def _works(case: Case, device: torch.device) -> dict[str, Callable[[], object]]:
    """An a-posteriori iteration, and a run of the LES without gradients."""
    flow, training = published_flow(case.shape), case.training
    closure = ncl.make_closure(case.closure, flow, network_precision=case.precision, **case.options)
    les = ncl.LES(flow, closure.to(device))
    windows = windows_of(flow, training.windows, training.unroll, device)
    batch = (windows, windows.new_full((training.windows, training.unroll), SAVE_INTERVAL))
    objective = Objective(closure, partial(posterior_loss, les, flow.grid, training))
    stepper = fastest_stepper(les, windows[:1, 0].clone())
    return {
        "iteration": partial(Adam(objective, training, True).step, 0, batch),
        "run": partial(stepper.advance, 1e-5, _STEPS),
    }


def _time(case: Case, device: torch.device, switch: Any, turn: Any) -> dict[str, float]:
    """A GPU captures each work in its first uses. The others wait while one process is timed."""
    barrier, lock = turn
    with switch:
        works = _works(case, device)
        for work in works.values():
            median_ms(work, 3, 1)
        barrier.wait()
        with lock:
            times = {name: median_ms(work, 1, 15) for name, work in works.items()}
        barrier.wait()
    return times


def measure(device: torch.device, turn: Any, case: Case) -> list[dict[str, Any]]:
    # As in a job.
    torch.set_num_threads(1)
    usual = _time(case, device, nullcontext(), turn)
    without = {name: _time(case, device, switch, turn) for name, switch in SWITCHES.items()}
    return [
        {
            "closure": case.closure,
            "options": " ".join(f"{name}={value}" for name, value in case.options.items()),
            "size": "x".join(map(str, case.shape)),
            "precision": case.precision,
            "work": work,
            "ms": milliseconds,
            **{name: times[work] / milliseconds for name, times in without.items()},
            "hardware": hardware(device),
        }
        for work, milliseconds in usual.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path, help="a CSV file to write")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    cases, processes = CASES[device.type], multiprocessing.get_context("spawn")
    # For a GPU, the cases compile side by side.
    workers = len(cases) if device.type == "cuda" else 1
    with processes.Manager() as manager, processes.Pool(workers) as pool:
        turn = manager.Barrier(workers, timeout=180), manager.Lock()
        found = pool.map(partial(measure, device, turn), cases, chunksize=1)
    report([row for rows in found for row in rows], arguments.out)


if __name__ == "__main__":
    main()
