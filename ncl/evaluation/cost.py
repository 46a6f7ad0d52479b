"""What a closure costs to run."""

import statistics
import time

import torch
from torch import Tensor

from ncl.kernels.graphs import Graphed
from ncl.solver.equations import Equation
from ncl.solver.stepping import advance

_ROUNDS = 9


@torch.no_grad()
def step_milliseconds(equation: Equation, u: Tensor, span: float) -> float:
    """The median time of one step, as a forecast takes it."""
    dt = u.new_full([1], span)
    step = Graphed(lambda v, size: advance(equation, v, size), u.device)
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
