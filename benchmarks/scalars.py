"""What one scalar adds to the cost of a step, on a full device."""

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

_GRIDS = {
    "cuda": [ncl.Grid((256, 256, 256)), ncl.Grid((256, 96, 256), (4, 1, 4), walls=True)],
    "cpu": [ncl.Grid((64, 64, 64)), ncl.Grid((64, 48, 64), (4, 1, 4), walls=True)],
}


def _step_seconds(flow: ncl.NavierStokes, device: torch.device) -> float:
    u = trial_fields(flow, torch.float32, 0).to(device)
    _, shared = seconds_alone_and_shared(partial(fastest_stepper, flow), u, 1e-6)
    return statistics.median(shared)


def rows(device: torch.device) -> Iterator[dict[str, Any]]:
    for grid in _GRIDS[device.type]:
        plain = ncl.NavierStokes(grid, 1e-3)
        heat = ncl.Scalar("T", 1e-3, (0.5, -0.5) if grid.walls else None, buoyancy=1)
        without, with_one = (
            _step_seconds(flow, device) for flow in (plain, replace(plain, scalars=[heat]))
        )
        yield {
            "grid": "x".join(map(str, grid.shape)),
            "walls": grid.walls,
            "step_ms": 1e3 * without,
            "step_ms_with_a_scalar": 1e3 * with_one,
            "ratio": with_one / without,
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
