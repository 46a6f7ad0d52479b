"""A convolutional closure for periodic boxes. Its padding wraps around, so walls refuse it.

In a config: {name: mine, closure: examples/my_closure.py:MyClosure}
"""

from torch import Tensor, nn

import ncl


class MyClosure(nn.Module):
    """Maps velocities `(batch, component, *grid)` to a force of the same shape."""

    def __init__(self, flow: ncl.NavierStokes, width: int = 16) -> None:
        super().__init__()
        size = flow.grid.dimension
        convolution = nn.Conv2d if size == 2 else nn.Conv3d
        self.read = convolution(size, 2 * width, 5, padding=2, padding_mode="circular")
        self.write = convolution(width, size, 3, padding=1, padding_mode="circular")

    def forward(self, u: Tensor) -> Tensor:
        left, right = self.read(u).chunk(2, dim=1)
        return self.write(left * right)
