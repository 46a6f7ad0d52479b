"""The time of one LES step of one field, for each model of a config and for no closure."""

import argparse
from pathlib import Path
from typing import Any

import torch

import ncl
from benchmarks.measuring import SAVE_INTERVAL, hardware, published_flow, report
from ncl.config.loading import load_config
from ncl.evaluation.cost import fastest_stepper, step_seconds
from ncl.solver.equations import Equation

CONFIGS = Path(__file__).parents[1] / "config"


def step_ms(equation: Equation, grid: ncl.Grid, device: torch.device) -> float:
    """The time does not depend on the weights."""
    stepper = fastest_stepper(equation, ncl.random_field(grid, device=device))
    return 1e3 * step_seconds(stepper, SAVE_INTERVAL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configfile", type=Path, default=CONFIGS / "leaderboard.yaml")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    device, size = torch.device(arguments.device), arguments.size
    config = load_config([CONFIGS / "config.yaml", arguments.configfile])

    flow, finer = (published_flow([n, n]) for n in (size, 2 * size))
    cases: list[tuple[str, Equation, ncl.Grid]] = [("none", f, f.grid) for f in (flow, finer)]
    for model in config.models:
        closure = ncl.make_closure(model.closure, flow, **model.options or {}).to(device).eval()
        cases.append((model.name, ncl.LES(flow, closure), flow.grid))
    rows: list[dict[str, Any]] = [
        {"model": name, "resolution": grid.shape[0], "step_ms": step_ms(equation, grid, device)}
        for name, equation, grid in cases
    ]
    report([{**row, "device": hardware(device)} for row in rows], arguments.out)


if __name__ == "__main__":
    main()
