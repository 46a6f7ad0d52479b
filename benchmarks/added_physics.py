"""What one scalar, or a body, adds to the cost of a step on a full device."""

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import ncl
from benchmarks.measuring import hardware, report
from ncl.evaluation.cost import fastest_stepper, seconds_alone_and_shared
from ncl.flows.building import trial_fields

_HILLS = (9, 3.036, 4.5)


def _pairs(device: torch.device) -> Iterator[tuple[str, ncl.NavierStokes, ncl.NavierStokes]]:
    """Yields what is added, the flow without it, and the flow with it."""
    n = 256 if device.type == "cuda" else 64
    for grid in (ncl.Grid((n, n, n)), ncl.Grid((n, 3 * n // 8, n), (4, 1, 4), walls=True)):
        plain = ncl.NavierStokes(grid, 1e-3)
        heat = ncl.Scalar("T", 1e-3, (0.5, -0.5) if grid.walls else None, buoyancy=1)
        yield "scalar", plain, replace(plain, scalars=[heat])
    for shape in [(96, 48, 32), (288, 144, 96)][: 2 if device.type == "cuda" else 1]:
        plain = ncl.NavierStokes(ncl.Grid(shape, _HILLS, walls=True), 1e-4, ncl.ConstantFlux(0.67))
        hills = ncl.Grid(shape, _HILLS, walls=True, solid=ncl.periodic_hill(_HILLS))
        yield "body", plain, replace(plain, grid=hills)


def _step_seconds(flow: ncl.NavierStokes, device: torch.device) -> float:
    u = trial_fields(flow, torch.float32, 0).to(device)
    _, shared = seconds_alone_and_shared(partial(fastest_stepper, flow), u, 1e-6)
    return statistics.median(shared)


def rows(device: torch.device) -> Iterator[dict[str, Any]]:
    for added, plain, flow in _pairs(device):
        without, with_it = (_step_seconds(each, device) for each in (plain, flow))
        yield {
            "added": added,
            "grid": "x".join(map(str, flow.grid.shape)),
            "walls": flow.grid.walls,
            "step_ms_without": 1e3 * without,
            "step_ms": 1e3 * with_it,
            "ratio": with_it / without,
            "device": hardware(device),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    report(list(rows(torch.device(arguments.device))), arguments.out)


if __name__ == "__main__":
    main()
