"""The schemes of a DNS, behind the one protocol by which it is driven, saved and resumed."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from ncl.solver import diagnostics, limits
from ncl.solver.clock import Clock
from ncl.solver.equations import NavierStokes
from ncl.solver.filters import FILTERS
from ncl.solver.spectral import SpectralStepper
from ncl.solver.stepping import make_stepper


class Scheme(Protocol):
    """Built from a flow, and a staggered velocity or an earlier `state`."""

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


class StaggeredStepper:
    """Takes `u` over, and may overwrite it."""

    courant_limit = math.sqrt(3)

    def __init__(self, flow: NavierStokes, u: Tensor) -> None:
        self.flow, self._stepper = flow, make_stepper(flow, u)
        self.clock = self._stepper.clock

    @property
    def u(self) -> Tensor:
        return self._stepper.u

    @u.setter
    def u(self, start: Tensor) -> None:
        self._stepper.u.copy_(start)

    @property
    def state(self) -> Tensor:
        return self.u

    @property
    def highest_full_shell(self) -> int:
        return diagnostics.highest_full_shell(self.flow.grid)

    def advance(self, dt: float, steps: int) -> None:
        self._stepper.advance(dt, steps)

    def measure_speeds(self) -> Tensor:
        return limits.measure_speeds(self.flow, self.u, self.clock.now)

    def stable_step(self, speeds: Sequence[float], cfl: float) -> float:
        return limits.stable_step(self.flow, speeds, cfl)

    def tendency(self) -> Tensor:
        return self._stepper.tendency()

    def filtered(self, targets: Iterable[tuple[str, Sequence[int]]]) -> list[Tensor]:
        fields, grid = (self.u, self.tendency()), self.flow.grid
        return [
            torch.cat([FILTERS[kind](f, shape, grid) for f in fields]) for kind, shape in targets
        ]

    def energy(self) -> Tensor:
        return diagnostics.energy(self.u, self.flow.grid)

    def dissipation(self) -> Tensor:
        return 2 * self.flow.viscosity * diagnostics.enstrophy(self.u, self.flow.grid)


SCHEMES: dict[str, Callable[[NavierStokes, Tensor], Scheme]] = {
    "staggered": StaggeredStepper,
    "spectral": SpectralStepper,
}
