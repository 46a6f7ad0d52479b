"""The one protocol by which a run is driven, saved and resumed, and the plainest stepper."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import torch
from torch import Tensor

from ncl.kernels.graphs import Graphed
from ncl.solver import diagnostics
from ncl.solver.clock import Clock, Time
from ncl.solver.equations import checked_force
from ncl.solver.filters import FILTERS
from ncl.solver.methods import step


class Stepper(Protocol):
    """Owns the state of an equation, and steps it in place without gradients."""

    # The `cfl` from which a step amplifies waves.
    courant_limit: float
    # The values at the faces. Assigning to it starts afresh, and keeps the compiled steps.
    u: Tensor
    clock: Clock

    @property
    def state(self) -> Tensor:
        """All that stepping needs. What is written into it is taken up."""

    @property
    def highest_full_shell(self) -> int: ...

    def advance(self, dt: float, steps: int) -> None: ...

    def measure_speeds(self) -> Tensor:
        """Each axis's top speed, then any rate that limits the step."""

    def stable_step(self, speeds: Sequence[float], cfl: float) -> float: ...

    def tendency(self) -> Tensor:
        """The time derivative of `u`, valid until the next call."""

    def filtered(self, targets: Iterable[tuple[str, Sequence[int]]]) -> list[Tensor]:
        """For each filter and shape, the velocities and then the tendencies, in one batch."""

    def energy(self) -> Tensor: ...

    def dissipation(self) -> Tensor: ...


@torch.no_grad()
def can_replay(force: Callable[[Tensor], Tensor], u: Tensor) -> bool:
    """A CUDA graph would freeze a force that counts its calls or draws random numbers."""
    if not u.is_cuda or torch.cuda.is_current_stream_capturing():
        return False
    # A copy, since the steps overwrite `u`, and a force may keep its input.
    u = u.clone()
    first = force(u).clone()
    return bool(torch.dist(first, force(u)) <= 10 * torch.finfo(u.dtype).eps * first.norm())


class StaggeredStepper:
    """Steps any equation by Wray's method. It takes `u` over, and overwrites it."""

    courant_limit = math.sqrt(3)

    def __init__(self, equation: Any, u: Tensor, t: Time = 0.0) -> None:
        self.equation, self.state, self.clock = equation, u, Clock(equation, u, t)

    @property
    def u(self) -> Tensor:
        return self.state

    @u.setter
    def u(self, start: Tensor) -> None:
        self.state.copy_(start)

    @cached_property
    def _step(self) -> Graphed[Tensor]:
        replay = can_replay(partial(checked_force, self.equation), self.state)
        return Graphed(partial(step, self.equation), self.state.device, replay)

    @torch.no_grad()
    def advance(self, dt: float, steps: int) -> None:
        # A copy, since a closure may keep its input.
        u, size = self.state.clone(), self.state.new_full([1], dt)
        self.clock.set_step(dt)
        for _ in range(steps):
            u = self._step(u, size, self.clock.now)
            self.clock.forward(1)
        self.u = u

    @torch.no_grad()
    def tendency(self) -> Tensor:
        return self.equation.project(checked_force(self.equation, self.u, self.clock.now))

    def measure_speeds(self) -> Tensor:
        return self.equation.measure_speeds(self.u, self.clock.now)

    def stable_step(self, speeds: Sequence[float], cfl: float) -> float:
        return self.equation.stable_step(speeds, cfl)

    @property
    def highest_full_shell(self) -> int:
        return diagnostics.highest_full_shell(self.equation.grid)

    def filtered(self, targets: Iterable[tuple[str, Sequence[int]]]) -> list[Tensor]:
        fields, grid = (self.u, self.tendency()), self.equation.grid
        return [
            torch.cat([FILTERS[kind](f, shape, grid) for f in fields]) for kind, shape in targets
        ]

    def energy(self) -> Tensor:
        return diagnostics.energy(self.u, self.equation.grid)

    def dissipation(self) -> Tensor:
        return 2 * self.equation.viscosity * diagnostics.enstrophy(self.u, self.equation.grid)
