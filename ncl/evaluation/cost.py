"""What a closure costs to run."""

import statistics
import time

import numpy as np
import torch

from ncl.evaluation.snapshots import Snapshots
from ncl.kernels.graphs import Graphed
from ncl.solver.equations import Equation
from ncl.solver.stepping import advance

_ROUNDS = 9


@torch.no_grad()
def step_milliseconds(equation: Equation, data: Snapshots) -> float:
    """The median time of one step, as a forecast takes it."""
    u, dt = data.on_device("u", np.array([0])), data.intervals(np.array([0, 1])).to(data.device)
    step = Graphed(lambda v, span: advance(equation, v, span), u.device)
    # On a GPU the wait that ends a round costs about as much as a small step.
    steps = 20 if u.is_cuda else 5
    timings = []
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        for _ in range(steps):
            v = step(u, dt)
        v.sum().item()
        timings.append((time.perf_counter() - started) / steps)
    return 1e3 * statistics.median(timings)
