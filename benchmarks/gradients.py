"""Time, memory and gradient error of each way to differentiate through the solver, on a GPU."""

import argparse
import gc
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import ncl
from benchmarks.measuring import (
    SAVE_INTERVAL,
    hardware,
    published_flow,
    report,
    seconds,
    windows_of,
)
from ncl.closures.cnn import CNN
from ncl.config.training import Posterior
from ncl.kernels.graphs import Graphed
from ncl.learning.losses import posterior_loss
from ncl.learning.objective import Objective

# The first mode of each solver is the exact gradient that the others are compared with.
MODES = {
    "wray": ("direct", "checkpointed"),
    "rk4_38": ("direct", "checkpointed", "adjoint"),
    "tsit5": ("direct", "checkpointed", "adjoint"),
}


def measure(
    closure: CNN, flow: ncl.NavierStokes, training: Posterior, windows: Tensor
) -> tuple[dict[str, Any], Tensor]:
    objective = Objective(
        closure, partial(posterior_loss, ncl.LES(flow, closure), flow.grid, training)
    )
    batch = (windows, windows.new_full((len(windows), windows.shape[1] - 1), SAVE_INTERVAL))
    objective(windows[:, :2], batch[1][:, :1])
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    # As in training: under a CUDA graph where the solver allows one, from the third call on.
    graphed = Graphed(objective, windows.device)
    gradient = torch.cat([part.flatten() for part in graphed(*batch)[1]])
    memory = torch.cuda.max_memory_allocated() - held
    timings = [seconds(lambda: graphed(*batch))]
    if graphed.enabled:
        timings = [seconds(lambda: graphed(*batch)) for _ in range(4)][1:]
    figures = {"seconds": sorted(timings)[len(timings) // 2], "memory_gb": memory / 1e9}
    return {**figures, "cuda_graph": graphed.captured}, gradient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--intervals", type=int, default=100, help="of five steps each")
    parser.add_argument("--windows", type=int, default=4)
    parser.add_argument("--solvers", nargs="+", default=list(MODES), choices=list(MODES))
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    device, flow = torch.device("cuda"), published_flow([arguments.size] * 2)
    torch.manual_seed(0)
    closure = CNN(flow).to(device)
    windows = windows_of(flow, arguments.windows, arguments.intervals, device)
    rows = []
    for solver in arguments.solvers:
        exact = None
        for mode in MODES[solver]:
            # The adaptive solver tries a whole interval first.
            training = Posterior(
                solver=solver,
                gradient=mode,
                substeps=1 if solver == "tsit5" else 5,
                rtol=1e-4,
                atol=1e-6,
            )
            figures, gradient = measure(closure, flow, training, windows)
            exact = gradient if exact is None else exact
            error = float((gradient - exact).norm() / exact.norm())
            setting = {
                "solver": solver,
                "gradient": mode,
                "size": arguments.size,
                "intervals": arguments.intervals,
            }
            rows.append(
                {**setting, **figures, "gradient_error": error, "hardware": hardware(device)}
            )
    report(rows, arguments.out)


if __name__ == "__main__":
    main()
