"""A penalty that keeps a closure within what an explicit time step can follow.

Profiles say nothing of how hard a closure damps the shortest waves, so a long training lets that
rate drift upward until the run blows up. A window is too short for its gradient to see that coming.
"""

from typing import Any

import torch
from torch import Tensor

from ncl.solver.grid import scalars_of, velocity_of

# As a share of a field's size. A smaller one would drown in the rounding of bfloat16.
_DISTURBANCE = 0.03


def _sizes(u: Tensor) -> Tensor:
    """Gives each component the velocity's rms, or its own standard deviation if it is a scalar."""
    speed = velocity_of(u).square().mean().sqrt().expand(velocity_of(u).shape[1])
    sizes = torch.cat([speed, *(field.std()[None] for field in scalars_of(u).unbind(1))])
    return sizes.view(1, -1, *[1] * (u.ndim - 2))


class Stiffness:
    """Disturbs all values of a field by one amount, with signs that are random but fixed.

    The closure's largest answer to that is close to its fastest rate of decay. Wray's method is
    stable while that rate times the step is below 2.5, and the penalty begins at 1.
    """

    def __init__(self, les: Any, like: Tensor) -> None:
        signs = 2 * torch.randint(2, like.shape, generator=torch.Generator().manual_seed(0)) - 1
        self.les, self._signs = les, signs.to(like)

    def rates(self, u: Tensor) -> Tensor:
        sizes = _DISTURBANCE * _sizes(u)
        answer = self.les.closure_force(u + sizes * self._signs) - self.les.closure_force(u)
        # A field without a size is not disturbed, and has no rate.
        return (answer / sizes.where(sizes > 0, torch.inf)).abs()

    def __call__(self, u: Tensor, step: Tensor) -> Tensor:
        return (self.rates(u) * step - 1).relu().square().mean()
