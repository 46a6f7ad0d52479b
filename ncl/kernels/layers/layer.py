"""What a periodic convolution and its activation are, in plain torch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}
GATE_GAIN, GATE_EPSILON = 0.5, 1e-12
# Fields with fewer channels keep the solver's layout; wider ones have their channels last.
WIDE = 4
# What the result of a tanh counts when it is kept in float16, whose largest number is under 2^16.
TANH_UNIT = 2.0**-15


class Layer(NamedTuple):
    """`weight` is `(out channel, *taps, in channel)`, with the same odd width on every axis.

    The activation `gated` adds `p * q / rms(q) / 2` to the layer's input, where `p` and `q` are
    the halves of the convolution's channels.
    """

    weight: Tensor
    bias: Tensor | None = None
    activation: str = "identity"


def pad_periodic(x: Tensor, radius: int) -> Tensor:
    """Wrap `radius` cells around every axis after the channels."""
    for dim in range(2, x.ndim if radius else 0):
        n = x.shape[dim]
        turns, rest = divmod(radius, n)
        ends = (x.narrow(dim, n - rest, rest), x.narrow(dim, 0, rest))
        x = torch.cat([ends[0], *[x] * (2 * turns + 1), ends[1]], dim)
    return x


def convolved_by(x: Tensor, layer: Layer) -> Tensor:
    conv = functional.conv2d if x.ndim == 4 else functional.conv3d
    padded = pad_periodic(x, layer.weight.shape[1] // 2)
    return conv(padded, layer.weight.movedim(-1, 1), layer.bias)


def activated(x: Tensor, convolved: Tensor, activation: str) -> Tensor:
    if activation != "gated":
        return ACTIVATIONS[activation](convolved)
    p, q = convolved.chunk(2, 1)
    gate = functional.rms_norm(q.movedim(1, -1), [q.shape[1]], eps=GATE_EPSILON).movedim(-1, 1)
    return torch.addcmul(x, p, gate, value=GATE_GAIN).to(p.dtype)


def reference(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    for layer in layers:
        x = activated(x, convolved_by(x, layer), layer.activation)
    return x


def layers_of(activations: Sequence[str], parameters: Sequence[Any]) -> list[Layer]:
    return list(map(Layer, parameters[::2], parameters[1::2], activations))


def gradient_places(shape: torch.Size, is_biased: bool) -> np.ndarray:
    """Where a kernel leaves each number of the weight's gradient, and then of the bias's.

    Its rows are the taps along the other axes by the channels in, and then the bias. Its columns
    are the taps along the second-last axis by the channels out.
    """
    outputs, *planes, rows, taps, inputs = shape
    weight = np.arange(math.prod(shape)).reshape(*planes, taps, inputs, rows, outputs)
    ordered = np.moveaxis(weight, (-1, -2), (0, -3)).ravel()
    return np.append(ordered, weight.size + np.arange(outputs * is_biased))
