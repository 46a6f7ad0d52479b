"""What a step costs, by the fastest valid path."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from ncl.solver.equations import Equation
from ncl.solver.steppers import Stepper
from ncl.solver.stepping import make_stepper

_ROUNDS, _ROUND_SECONDS, _MOST_STEPS = 5, 0.03, 64
# So many cells keep a device busy, where one small field would show only its latency.
_FULL_CELLS = {"cpu": 2**16, "cuda": 2**22}


def fastest_stepper(equation: Equation, u: Tensor) -> Stepper:
    """It leaves `u` intact."""
    return make_stepper(equation, u.clone())


def warmed_up(stepper: Stepper, dt: float) -> Stepper:
    """Compiles a stepper's kernels. A GPU captures each of two graphs on its third use."""
    stepper.advance(dt, 6 if stepper.u.is_cuda else 1)
    return stepper


def _rounds(stepper: Stepper, dt: float) -> list[float]:
    """Returns the seconds of a step, in each of several rounds."""
    device = stepper.u.device

    def timed(steps: int) -> float:
        started = time.perf_counter()
        stepper.advance(dt, steps)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - started) / steps

    warmed_up(stepper, dt)
    timed(1)
    # Each call ends on a pass that no step needs, so a round has several where it can.
    steps = min(_MOST_STEPS, max(2, round(_ROUND_SECONDS / timed(1))))
    return [timed(steps) for _ in range(_ROUNDS)]


def step_seconds(stepper: Stepper, dt: float) -> float:
    return statistics.median(_rounds(stepper, dt))


def seconds_alone_and_shared(
    start: Callable[[Tensor], Stepper], u: Tensor, dt: float
) -> tuple[list[float], list[float]]:
    """Times a step of the one field `u` alone, and as its share of a batch if that is less."""
    alone, batch = _rounds(start(u), dt), _FULL_CELLS[u.device.type] // u[0, 0].numel()
    if batch < 2:
        return alone, alone
    shared = [seconds / batch for seconds in _rounds(start(u.repeat_interleave(batch, 0)), dt)]
    return alone, min(alone, shared, key=statistics.median)
