"""Runs a flow through time with CFL-limited steps, without ever leaving a GPU idle."""

import math
from collections import deque

import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.graphs import Readback
from ncl.solver.equations import NavierStokes
from ncl.solver.stepping import make_stepper, stable_step

# Steps between two measurements of the top speed.
BLOCK = 32


def check_bounded(size: float) -> None:
    if not size < 1e15:
        raise InputError("the DNS has blown up. Lower dns.cfl, or raise dns.resolution.")


class Simulation:
    """Each block's step follows the speed measured one block earlier.

    That measurement has reached the host by the time it is needed, while the GPU works on the
    block in between. `earlier_speeds` is all that a resumed run needs beside the field.
    """

    def __init__(
        self, flow: NavierStokes, u: Tensor, cfl: float, earlier_speeds: list[float] | None = None
    ) -> None:
        self.flow, self.cfl = flow, cfl
        self.stepper = make_stepper(flow, u)
        now = self._measure()
        earlier = Readback(torch.tensor(earlier_speeds, dtype=u.dtype)) if earlier_speeds else now
        self._speeds = deque([earlier, now], maxlen=2)

    @property
    def earlier_speeds(self) -> list[float]:
        return self._speeds[0].get().tolist()

    def _measure(self) -> Readback:
        u = self.stepper.u
        others = (0, *range(2, u.ndim))
        if u.is_cuda:
            return Readback(torch.linalg.vector_norm(u, math.inf, others))
        # On a CPU these two reductions are several times faster than one infinity norm.
        return Readback(torch.maximum(u.amax(others), -u.amin(others)))

    def advance(self, remaining: float) -> tuple[float, int]:
        """One block. Returns the time that remains, exactly zero at the end, and the steps."""
        speeds = self.earlier_speeds
        check_bounded(sum(speeds))
        needed = math.ceil(remaining / stable_step(self.flow, speeds, self.cfl))
        steps = min(needed, BLOCK)
        self.stepper.advance(remaining / needed, steps)
        self._speeds.append(self._measure())
        return remaining * (needed - steps) / needed, steps
