"""Network pieces that several closures share, for any dimension."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ncl.config.closures import CNNOptions
from ncl.kernels import Layer, convolve, working_dtype


class Convolution(nn.Module):
    """One periodic convolution and its activation, with a Glorot-uniform start."""

    def __init__(
        self,
        dimension: int,
        inputs: int,
        outputs: int,
        radius: int,
        activation: str = "identity",
        bias: bool = True,
    ) -> None:
        super().__init__()
        taps = [2 * radius + 1] * dimension
        bound = math.sqrt(6 / (math.prod(taps) * (inputs + outputs)))
        self.weight = nn.Parameter(torch.empty(outputs, *taps, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.activation = activation

    def layer(self) -> Layer:
        return Layer(self.weight, self.bias, self.activation)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, [self.layer()]).to(self.weight.dtype)


class ConvolutionStack(nn.Module):
    """Convolutions in a row, run together so that they can be fused."""

    def __init__(self, dimension: int, inputs: int, outputs: int, options: CNNOptions) -> None:
        super().__init__()
        widths: Sequence[int] = [inputs, *options.channels, outputs]
        details = zip(
            pairwise(widths), options.radii, options.activations, options.biases, strict=True
        )
        self._convolutions = [
            Convolution(dimension, *pair, radius, activation, bias)
            for pair, radius, activation, bias in details
        ]
        self.layers = nn.ModuleList(self._convolutions)
        self.exact_input = options.exact_input

    @property
    def dtype(self) -> torch.dtype:
        return self._convolutions[0].weight.dtype

    def input_dtype(self, x: Tensor) -> torch.dtype:
        """What `x` can be rounded to with no change in the result."""
        return working_dtype(x) if x.dtype == torch.float32 and not self.exact_input else x.dtype

    def forward(self, x: Tensor, widened: bool = True) -> Tensor:
        """Unless `widened`, the result stays in the numbers that the layers work in."""
        layers = [convolution.layer() for convolution in self._convolutions]
        result = convolve(x, layers, self.exact_input)
        return result.to(self.dtype) if widened else result
