"""The same scheme with one kernel on either side of the transforms, under CUDA graphs."""

from torch import Tensor

from ncl.kernels.graphs import Graphed
from ncl.kernels.spectral import LOAD, TENDENCY
from ncl.kernels.spectral.stages import Stages
from ncl.solver.clock import Clock
from ncl.solver.equations import NavierStokes
from ncl.solver.spectral.forcing import ModalForcing
from ncl.solver.spectral.modes import Modes


class _Workspace:
    def __init__(
        self, state: Tensor, modes: Modes, viscosity: float, forcing: ModalForcing, clock: Clock
    ) -> None:
        self.forcing, self.clock = forcing, clock
        self.stages = Stages(
            state, modes.points, modes.units, viscosity, forcing.growth, forcing.window(state)
        )
        if forcing.steady is not None:
            self.stages.force.copy_(forcing.steady)

    def evaluate(self, stage: int) -> None:
        if self.forcing.varying:
            self.stages.force.copy_(self.forcing.varying(self.stages.forced))
        self.stages.transform()
        self.stages.update(stage)

    def step(self) -> None:
        for stage in range(4):
            self.evaluate(stage)
            # The two middle stages share their time, and the last is at the step's end.
            if stage in (0, 2):
                self.clock.forward(1 / 2)


class FusedScheme:
    """Steps its own `state` in place."""

    def __init__(
        self, state: Tensor, modes: Modes, flow: NavierStokes, forcing: ModalForcing, clock: Clock
    ) -> None:
        # Apart from the graphs that refer to it, so that no cycle keeps its memory alive.
        self._work = _Workspace(state, modes, flow.viscosity, forcing, clock)
        self.state = self._work.stages.state
        self._step = Graphed(self._work.step, state.device)

    def advance(self, dt: float, steps: int) -> None:
        self._work.stages.dt.fill_(dt)
        self._work.stages.update(LOAD)
        for _ in range(steps):
            self._step()

    def tendency(self) -> Tensor:
        self._work.stages.update(LOAD)
        self._work.evaluate(TENDENCY)
        return self._work.stages.total

    def values(self) -> Tensor:
        self._work.stages.update(LOAD)
        return self._work.stages.values()
