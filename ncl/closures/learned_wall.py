"""The law of the wall, with an intercept that is learned from the grid beside the wall."""

import numpy as np
import torch
from torch import Tensor, nn

from ncl.kernels.constants import constant
from ncl.solver import rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.wall_models import USUAL_HEIGHT, Equilibrium, matching_heights

# In wall units. The law of the wall still rises with the distance if its intercept moves so far.
LARGEST_SHIFT = 3.0


def _features(grid: Grid) -> np.ndarray:
    """Gives 1, and the logarithm of each side of a cell at the wall over the matching height.

    The last feature is the share by which that height exceeds the usual one. A coarse grid matches
    further out, where the mean velocity has left the logarithmic law.
    """
    sides = np.array(grid.spacing)
    sides[1] = rows.heights(grid)[0]
    height, usual = matching_heights(grid, None)[0], USUAL_HEIGHT * grid.lengths[1] / 2
    return np.array([1, *np.log(sides / height), max(0, height / usual - 1)])


class LearnedEquilibrium(nn.Module):
    """The law is one of sheared flow along a wall, so it does not apply to free convection.

    There and in a box it only holds its weights, so that those have one shape for every flow.
    """

    def __init__(self, flow: NavierStokes) -> None:
        super().__init__()
        self.applies = flow.grid.is_bounded and not flow.is_free_convection
        self.equilibrium = Equilibrium(flow) if self.applies else None
        self.intercept = nn.Parameter(torch.zeros(flow.grid.dimension + 2))

    def _shift(self, grid: Grid, like: Tensor) -> Tensor:
        shift = self.intercept @ constant(_features, grid, like=like)
        return LARGEST_SHIFT * (shift / LARGEST_SHIFT).tanh()

    def forward(self, u: Tensor) -> Tensor:
        assert self.equilibrium
        return self.equilibrium(u, self._shift(self.equilibrium.grid, u))

    def on_body(self, state: Tensor, distance: Tensor) -> Tensor:
        assert self.equilibrium
        return self.equilibrium.on_body(state, distance, self._shift(self.equilibrium.grid, state))
