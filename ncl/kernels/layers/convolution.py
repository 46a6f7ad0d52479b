"""Stacks of periodic convolutions, with a fused path on GPUs. They follow torch's autocast."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from ncl.kernels.layers.fallback import attempt, has_kernels, is_fusable, reference_gradients
from ncl.kernels.layers.precision import working_dtype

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
# A gate needs all of a cell's channels in one tile.
_WIDEST_GATE = 64
# Of the widest load.
_LOAD_BYTES = 16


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


def _convolved(x: Tensor, layer: Layer) -> Tensor:
    conv = functional.conv2d if x.ndim == 4 else functional.conv3d
    padded = pad_periodic(x, layer.weight.shape[1] // 2)
    return conv(padded, layer.weight.movedim(-1, 1), layer.bias)


def _activated(x: Tensor, convolved: Tensor, activation: str) -> Tensor:
    if activation != "gated":
        return ACTIVATIONS[activation](convolved)
    p, q = convolved.chunk(2, 1)
    gate = functional.rms_norm(q.movedim(1, -1), [q.shape[1]], eps=GATE_EPSILON).movedim(-1, 1)
    return torch.addcmul(x, p, gate, value=GATE_GAIN).to(p.dtype)


def _reference(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    for layer in layers:
        x = _activated(x, _convolved(x, layer), layer.activation)
    return x


def _layers(activations: Sequence[str], parameters: Sequence[Any]) -> list[Layer]:
    return list(map(Layer, parameters[::2], parameters[1::2], activations))


class _Stack(Function):
    """Layers of which the last is gated or has no activation, with tensors of one dtype."""

    @staticmethod
    def forward(ctx: Any, activations: list[str], followed: bool, x: Tensor, *rest: Any) -> Tensor:
        from ncl.kernels.layers import convolution_launch as launch

        fields, pairs = [], []
        for layer in _layers(activations, rest):
            keeps_pair = followed and layer.activation == "gated"
            # Falling back in here saves the same tensors, which a checkpoint's rerun insists on.
            if found := attempt("convolutions", launch.forward, x, layer, keeps_pair):
                out, pair = found
            else:
                pair = _convolved(x, layer)
                out = _activated(x, pair, layer.activation)
            fields.append(x if followed else None)
            pairs.append(pair if keeps_pair else None)
            x = out
        ctx.activations = activations
        ctx.save_for_backward(*fields, *pairs, *rest)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        from ncl.kernels.layers import convolution_launch as launch

        saved, depth, needed = ctx.saved_tensors, len(ctx.activations), ctx.needs_input_grad[2:]
        fields, pairs, parameters = saved[:depth], saved[depth : 2 * depth], saved[2 * depth :]
        if not torch.is_grad_enabled() and has_kernels(gradient):
            layers = _layers(ctx.activations, parameters)
            arguments = (fields, pairs, layers, gradient, needed[0], any(needed[1:]))
            if gradients := attempt("gradients of convolutions", launch.backward, *arguments):
                return None, None, *gradients

        def reference(x: Tensor, *rest: Tensor | None) -> Tensor:
            return _reference(x, _layers(ctx.activations, rest))

        inputs = (fields[0], *parameters)
        return None, None, *reference_gradients(reference, inputs, needed, gradient)


def _is_fused(layer: Layer) -> bool:
    """The slopes of the first three follow from their outputs, which the fused path keeps."""
    fits = layer.activation == "gated" and WIDE <= layer.weight.shape[-1] <= _WIDEST_GATE
    return fits or layer.activation in ("identity", "tanh", "relu")


def _cast(tensors: Sequence[Tensor | None], dtype: torch.dtype) -> Sequence[Tensor | None]:
    """By two kernels, however many tensors there are."""
    given = [tensor for tensor in tensors if tensor is not None]
    if given[0].dtype == dtype:
        return tensors
    joined = torch.cat([tensor.flatten() for tensor in given]).to(dtype)
    parts = iter(joined.split([tensor.numel() for tensor in given]))
    return [tensor if tensor is None else next(parts).view_as(tensor) for tensor in tensors]


def _aligned(x: Tensor, first: Layer, dtype: torch.dtype) -> tuple[Tensor, Layer]:
    """Channels of zeros let the kernels gather whole cells, and not one number at a time."""
    if x.shape[1] < WIDE:
        return x.to(dtype), first
    cells = x.movedim(1, -1).to(dtype, memory_format=torch.contiguous_format).contiguous()
    missing = -x.shape[1] % (_LOAD_BYTES // dtype.itemsize)
    if missing and first.activation != "gated":
        cells = functional.pad(cells, (0, missing))
        first = first._replace(weight=functional.pad(first.weight, (0, missing)))
    return cells.movedim(-1, 1), first


def _fused(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    dtype = working_dtype(x)
    x, first = _aligned(x, layers[0], dtype)
    parameters = _cast([tensor for layer in (first, *layers[1:]) for tensor in layer[:2]], dtype)
    tensors = [tensor for tensor in (x, *parameters) if tensor is not None]
    followed = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _Stack.apply([layer.activation for layer in layers], followed, x, *parameters)


def _check_fit(x: Tensor, layers: Sequence[Layer]) -> None:
    channels = x.shape[1]
    for weight, _, activation in layers:
        is_gated = activation == "gated"
        outputs = 2 * channels if is_gated else len(weight)
        if (weight.ndim, len(weight), weight.shape[-1]) != (x.ndim, outputs, channels):
            raise ValueError(
                f"a weight of shape {tuple(weight.shape)} does not fit "
                f"{channels} channels on a grid of {tuple(x.shape[2:])}"
            )
        channels = channels if is_gated else outputs


def _closed(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    """The last activation is left to torch, unless it is a gate that the kernels hold."""
    *others, last = layers
    if last.activation == "gated" and _is_fused(last):
        return _fused(x, layers)
    convolved = _fused(x, [*others, last._replace(activation="identity")])
    return _activated(x, convolved, last.activation)


def convolve(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    """Apply layers in turn to `(batch, channel, *grid)`."""
    if not is_fusable(x, [layer.weight for layer in layers]):
        return _reference(x, layers)
    _check_fit(x, layers)
    start = 0
    for end, (last, following) in enumerate(zip_longest(layers, layers[1:]), 1):
        # A gate that is left to torch needs its own input, so it starts a stack too.
        is_apart = not following or (following.activation == "gated" and not _is_fused(following))
        if is_apart or not _is_fused(last):
            x, start = _closed(x, layers[start:end]), end
    return x
