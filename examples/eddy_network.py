"""An eddy viscosity that a small network learns from the invariants of the velocity gradient."""

import math

import torch
from torch import Tensor, nn

import ncl
from ncl.operators import eddy_force, gradient


class EddyNetwork(nn.Module):
    def __init__(self, flow: ncl.NavierStokes, hidden: int = 16) -> None:
        super().__init__()
        self.grid, self.viscosity = flow.grid, flow.viscosity
        # A cell's height times its sides along x and z. Between walls, the heights differ.
        volume = flow.grid.heights * math.prod(flow.grid.spacing[::2])
        # It is not saved with the weights, so that they fit any grid.
        self.register_buffer("width", volume.float() ** (1 / flow.grid.dimension), persistent=False)
        self.network = nn.Sequential(nn.Linear(4, hidden), nn.Tanh(), nn.Linear(hidden, 1))

    def forward(self, u: Tensor) -> Tensor:
        # At each centre, the gradient is a matrix in the last two axes.
        slopes = gradient(u, self.grid, centred=True).movedim((1, 2), (-2, -1))
        rate = (slopes.square().sum((-2, -1)) + 1e-12).sqrt()
        unit = slopes / rate[..., None, None]
        strain, rotation = (unit + unit.mT) / 2, (unit - unit.mT) / 2
        square = strain @ strain
        invariants = [
            (strain * strain).sum((-2, -1)),
            (square * strain).sum((-2, -1)),
            (rotation @ rotation * strain).sum((-2, -1)),
            # The cell's Reynolds number, brought to the size of the others.
            torch.log1p(self.width**2 * rate / self.viscosity) / 5,
        ]
        # With the factor 0.02, the untrained closure is about as strong as Smagorinsky's.
        coefficient = nn.functional.softplus(self.network(torch.stack(invariants, -1))[..., 0])
        return eddy_force(0.02 * coefficient * self.width**2 * rate, u, self.grid)
