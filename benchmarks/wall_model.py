"""What a step of a wall-modelled channel costs on a full device, beside one with no slip."""

import argparse
import math
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import ncl
from benchmarks.measuring import hardware, report
from ncl.evaluation.cost import fastest_stepper, seconds_alone_and_shared

_SHAPES = ((64, 20, 32), (96, 32, 48))


def rows(device: torch.device) -> Iterator[dict[str, Any]]:
    for shape in _SHAPES:
        grid = ncl.Grid(shape, (2 * math.pi, 2, math.pi), walls=True)
        flow = ncl.NavierStokes(grid, 1 / 1000, ncl.ConstantFlux(20))
        smagorinsky = ncl.make_closure("smagorinsky", flow, constant=0.0635).to(device)
        local = ncl.make_closure("local", flow, wall_model=True, network_precision="bfloat16")
        equations = {
            ("none", "none"): flow,
            ("smagorinsky", "equilibrium"): ncl.LES(flow, smagorinsky, "equilibrium"),
            ("local", "its own"): ncl.LES(flow, local.to(device)),
        }
        u = ncl.channel_start(grid, bulk_velocity=20, device=device)
        for (closure, wall_model), equation in equations.items():
            rounds = seconds_alone_and_shared(partial(fastest_stepper, equation), u, 1e-5)
            alone, shared = map(statistics.median, rounds)
            yield {
                "grid": "x".join(map(str, shape)),
                "closure": closure,
                "wall_model": wall_model,
                "step_ms": 1e3 * alone,
                "ns_per_cell_and_step": 1e9 * shared / grid.cells,
                "device": hardware(device),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--ffts", action="store_true", help="without the dense Poisson solve")
    arguments = parser.parse_args()
    if arguments.ffts:
        patch("ncl.kernels.poisson.dense.has_small_planes", lambda _: False).start()
    report(list(rows(torch.device(arguments.device))), arguments.out)


if __name__ == "__main__":
    main()
