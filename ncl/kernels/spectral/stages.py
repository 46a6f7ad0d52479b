"""The buffers and launches of a Runge-Kutta stage on a block of Fourier modes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ncl.kernels.spectral.convection import PlaneConvection, SpaceConvection

_BLOCK = 128


def _three(values: Sequence[float], middle: int) -> list[float]:
    """The kernel takes a plane for a box with nothing along its middle axis."""
    return list(values) if len(values) == 3 else [values[0], middle, values[1]]


def _zeros(like: Tensor) -> Tensor:
    """A block that lies in memory as the transforms' buffers do, with its last axis first."""
    return like.new_zeros(like.movedim(-1, 2).shape).movedim(2, -1)


class Stages:
    """The classical method in two registers: a stage's velocity lives in the transforms' input.

    `forced` is the part of that velocity on which `force` acts.
    """

    def __init__(
        self,
        state: Tensor,
        points: Sequence[int],
        units: Sequence[float],
        viscosity: float,
        growth: float,
        window: Tensor,
    ) -> None:
        self.state, self.total = _zeros(state).copy_(state), _zeros(state)
        self.force, self.forced = _zeros(window), _zeros(window)
        plane = len(points) == 2
        self._convection = (PlaneConvection if plane else SpaceConvection)(state, points)
        self.transform, self.values = self._convection.transform, self._convection.values
        # On the device, so that a captured step follows a changing time step.
        numbers = [0, viscosity, growth, 1 / math.prod(points), *_three(units, 0)]
        self._numbers = state.real.new_tensor(numbers)
        self.dt = self._numbers[0]
        visited = self._convection.visited
        sizes = (points, state.shape[2:], window.shape[2:], visited)
        self._sizes = [n for size in sizes for n in _three(size, 1)]
        self._blocks = len(state) * math.ceil(math.prod(visited) / _BLOCK)

    def update(self, stage: int) -> None:
        """Take in the transformed products, and hand the next velocity to the transforms."""
        from ncl.kernels.spectral.stage_kernels import update

        arrays = (self._convection.fluxes, self._convection.padded, self.state, self.total)
        pairs = map(torch.view_as_real, (*arrays, self.force, self.forced))
        with torch.cuda.device_of(self.state):
            update[(self._blocks,)](
                *pairs, self._numbers, stage, self.state.shape[1], *self._sizes, _BLOCK,
                num_warps=_BLOCK // 32,
            )  # fmt: skip
