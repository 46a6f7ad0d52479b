"""A penalty that keeps a closure within what an explicit time step can follow.

Profiles say nothing of how hard a closure damps the shortest waves, so a long training lets that
rate drift upward until the run blows up. A window is too short for its gradient to see that coming.
"""

from typing import Any

import torch
from torch import Tensor

from ncl.solver.grid import velocity_of

# As a share of the velocity's rms. A smaller one would drown in the rounding of bfloat16.
_DISTURBANCE = 0.03


class Stiffness:
    """Disturbs each value of the velocity by one amount, with signs that are random but fixed.

    The closure's largest answer to that is close to its fastest rate of decay. Wray's method is
    stable while that rate times the step is below 2.5, and the penalty begins at 1.
    """

    def __init__(self, les: Any, like: Tensor) -> None:
        self.les, self._signs = les, torch.zeros_like(like)
        signs, generator = velocity_of(self._signs), torch.Generator().manual_seed(0)
        signs.copy_(2 * torch.randint(2, signs.shape, generator=generator) - 1)

    def rates(self, u: Tensor) -> Tensor:
        size = _DISTURBANCE * velocity_of(u).square().mean().sqrt()
        size = size.clamp_min(torch.finfo(u.dtype).tiny)
        answer = self.les.closure_force(u + size * self._signs) - self.les.closure_force(u)
        return (velocity_of(answer) / size).abs()

    def __call__(self, u: Tensor, step: Tensor) -> Tensor:
        return (self.rates(u) * step - 1).relu().square().mean()
