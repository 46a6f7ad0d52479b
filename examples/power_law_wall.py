"""A wall model of your own: the power law `u+ = 8.3 (y+)^(1/7)`, read in the second row of cells.

Name it in a config as `les: {wall_model: examples/power_law_wall.py:PowerLaw}`.
"""

import torch

import ncl


class PowerLaw:
    def __init__(self, flow: ncl.NavierStokes, factor: float = 8.3) -> None:
        self.height = flow.grid.centre_positions(1)[1]
        self.gain = factor ** (-7 / 4) * flow.viscosity ** (1 / 4)

    def __call__(self, u: torch.Tensor) -> torch.Tensor:
        """Returns the stress on the lower and the upper wall. Its component along y is ignored."""
        near = u[:, :, :, [1, -2]]
        square = near[:, ::2].square().sum(1, keepdim=True)
        return self.gain * self.height ** (-1 / 4) * (square + 1e-12) ** (3 / 8) * near

    def on_body(self, u: torch.Tensor, distance: torch.Tensor) -> torch.Tensor:
        """Returns the stress on a solid. Only a flow that has one needs this method."""
        square = u.square().sum(1, keepdim=True)
        return self.gain * distance ** (-1 / 4) * (square + 1e-12) ** (3 / 8) * u
