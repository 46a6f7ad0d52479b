"""The convolutional closure of Agdestein and Sanderse."""

from typing import Any

from torch import Tensor, nn

from ncl.closures.layers import ConvolutionStack
from ncl.config.closures import CNNOptions
from ncl.solver.differentiable import to_centres, to_faces
from ncl.solver.equations import NavierStokes


class CNN(nn.Module):
    """Averages the velocity to cell centres, convolves it, and averages back to the faces."""

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        dimension = flow.grid.dimension
        self.network = ConvolutionStack(dimension, dimension, dimension, CNNOptions(**options))

    def forward(self, u: Tensor) -> Tensor:
        return to_faces(self.network(to_centres(u)))
