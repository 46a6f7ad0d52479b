"""Stacks of periodic convolutions, with a fused path for float32 on GPUs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from ncl.kernels.compiler.backends import available, path_name
from ncl.kernels.layers.fallback import attempt

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}
# Their slopes follow from their outputs, which is all that the fused path keeps.
_FUSED_ACTIVATIONS = ("identity", "tanh", "relu")


class Layer(NamedTuple):
    """`weight` is `(out channel, *taps, in channel)`, with the same odd width on every axis."""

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


def _reference(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    conv = functional.conv2d if x.ndim == 4 else functional.conv3d
    for weight, bias, activation in layers:
        padded = pad_periodic(x, weight.shape[1] // 2)
        x = ACTIVATIONS[activation](conv(padded, weight.movedim(-1, 1), bias))
    return x


def _layers(activations: Sequence[str], parameters: Sequence[Any]) -> list[Layer]:
    return list(map(Layer, parameters[::2], parameters[1::2], activations))


class _Stack(Function):
    """Layers of which the last has no activation."""

    @staticmethod
    def forward(ctx: Any, activations: list[str], x: Tensor, *parameters: Tensor | None) -> Tensor:
        from ncl.kernels.layers import convolution_launch as launch

        fields = [x]
        for layer in _layers(activations, parameters):
            x, shape = fields[-1], layer.weight.shape
            if x.shape[1] != shape[-1] or x.ndim != len(shape):
                raise ValueError(f"a weight of shape {shape} does not fit a field of {x.shape}")
            # Falling back in here saves the same tensors, which a checkpoint's rerun insists on.
            out = attempt("convolutions", launch.forward, x, *layer)
            fields.append(_reference(x, [layer]) if out is None else out)
        ctx.activations = activations
        ctx.save_for_backward(*fields[:-1], *parameters)
        return fields[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        from ncl.kernels.layers import convolution_launch as launch

        saved, depth = ctx.saved_tensors, len(ctx.activations)
        fields, parameters = saved[:depth], saved[depth:]
        layers, needed = _layers(ctx.activations, parameters), ctx.needs_input_grad[1:]
        if not torch.is_grad_enabled() and available(gradient):
            arguments = (fields, layers, gradient, needed[0], any(needed[1:]))
            if gradients := attempt("gradients of convolutions", launch.backward, *arguments):
                return None, *gradients
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases, so that a weight's earlier uses, which lie behind `x`, are not counted here.
            inputs: list[Any] = [t if t is None else t.view_as(t) for t in (fields[0], *parameters)]
            output = _reference(inputs[0], _layers(ctx.activations, inputs[1:]))
        wanted = [tensor for tensor, need in zip(inputs, needed, strict=True) if need]
        found = iter(torch.autograd.grad(output, wanted, gradient, create_graph=higher_order))
        return None, *(next(found) if need else None for need in needed)


def convolve(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    """Apply layers in turn to `(batch, channel, *grid)`."""
    fused = (
        x.dtype == torch.float32
        and path_name(x) == "triton"
        and not torch.is_autocast_enabled(x.device.type)
        and all(
            (layer.weight.dtype, layer.weight.device) == (x.dtype, x.device) for layer in layers
        )
    )
    if not fused:
        return _reference(x, layers)
    start = 0
    for end, last in enumerate(layers, 1):
        if end == len(layers) or last.activation not in _FUSED_ACTIVATIONS:
            group = [*layers[start : end - 1], last._replace(activation="identity")]
            parameters = [tensor for layer in group for tensor in layer[:2]]
            x = _Stack.apply([layer.activation for layer in group], x, *parameters)
            x, start = ACTIVATIONS[last.activation](x), end
    return x
