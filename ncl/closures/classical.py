"""The base of closures with one free constant."""

import math
from typing import Any, ClassVar

import torch
from torch import nn

from ncl.config.closures import ConstantOptions
from ncl.solver.equations import NavierStokes


class ConstantClosure(nn.Module):
    """The pipeline fits `constant` between zero and `largest_constant`."""

    largest_constant: ClassVar[float] = 0.3
    options: ClassVar[type[ConstantOptions]] = ConstantOptions

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        self.grid = flow.grid
        self.width = math.hypot(*flow.grid.spacing)
        self.constant = nn.Parameter(torch.tensor(self.options(**options).constant))
