"""The force behind FNO's Navier-Stokes data, whose curl is 0.1 (sin + cos)(2 pi (x + y)).

ncl import data.mat --out imported --lengths 1 --reynolds 1000 --save-interval 1 \\
    --forcing examples/fno_forcing.py:Diagonal
"""

import torch
from torch import Tensor

import ncl


class Diagonal:
    def __init__(self, grid: ncl.Grid, amplitude: float = 0.1) -> None:
        # The first value of the data lies at the origin, which is a corner of ncl's cells.
        phases = (2 * torch.pi * sum(grid.points(component)) for component in (0, 1))
        along_x, along_y = (phase.cos() - phase.sin() for phase in phases)
        self.force = amplitude / (4 * torch.pi) * torch.stack([along_x, -along_y])[None]

    def __call__(self, u: Tensor) -> Tensor:
        return self.force
