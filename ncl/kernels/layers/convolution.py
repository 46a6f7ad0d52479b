"""Stacks of periodic convolutions, with a fused path. They follow torch's autocast."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional

from ncl.kernels.layers import halves
from ncl.kernels.layers.exact_input import split
from ncl.kernels.layers.fallback import (
    attempt,
    has_kernels,
    is_fusable,
    launcher,
    reference_gradients,
)
from ncl.kernels.layers.layer import WIDE, Layer, activated, convolved_by, layers_of, reference
from ncl.kernels.layers.precision import is_rounded, leading_and_rest, working_dtype
from ncl.kernels.layers.weight_sums import Collected, collecting

# A gate needs all of a cell's channels in one tile.
_WIDEST_GATE = 64


_shared: ContextVar[dict[Hashable, "_Weights"] | None] = ContextVar("shared", default=None)


class _Weights(NamedTuple):
    """A stack's weights and biases as the kernels take them. `sources` keeps their ids in use."""

    parameters: Sequence[Tensor | None]
    sums: Collected | None
    sources: Sequence[Tensor | None]
    halved: halves.Halved | None


class _Stack(Function):
    """Layers of which the last is gated or has no activation, with tensors of one dtype."""

    @staticmethod
    def forward(
        ctx: Any, activations: list[str], followed: bool, sums: Any, x: Tensor, *rest: Any
    ) -> Tensor:
        launch, fields, pairs = launcher("convolution", x), [], []
        for layer in layers_of(activations, rest):
            keeps_pair = followed and layer.activation == "gated"
            # Falling back in here saves the same tensors, which a checkpoint's rerun insists on.
            if found := attempt("convolutions", launch.forward, x, layer, keeps_pair):
                out, pair = found
            else:
                pair = convolved_by(x, layer)
                out = activated(x, pair, layer.activation)
            fields.append(x if followed else None)
            pairs.append(pair if keeps_pair else None)
            x = out
        ctx.activations, ctx.sums = activations, sums
        ctx.save_for_backward(*fields, *pairs, *rest)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        launch = launcher("convolution", gradient)
        saved, depth, needed = ctx.saved_tensors, len(ctx.activations), ctx.needs_input_grad[3:]
        fields, pairs, parameters = saved[:depth], saved[depth : 2 * depth], saved[2 * depth :]
        befores = ["identity" if needed[0] else None, *ctx.activations]
        left, is_fused = depth, not torch.is_grad_enabled() and has_kernels(gradient)
        while left and is_fused:
            last = left - 1
            arguments = (fields[last], pairs[last], parameters[2 * last], gradient, befores[last])
            if not (found := attempt("gradients of convolutions", launch.backward, *arguments)):
                break
            (of_convolution, gradient), left = found, last
            if ctx.sums:
                ctx.sums.of_this_pass().add(last, fields[last], of_convolution)
        gradients = [gradient]
        if left:
            # The kernels have passed back through the last activation, unless it is a gate.
            *earlier, last_one = ctx.activations[:left]
            activations = [*earlier, "gated" if last_one == "gated" else "identity"]
            gradients = reference_gradients(
                lambda x, *rest: reference(x, layers_of(activations, rest)),
                (fields[0], *parameters[: 2 * left]),
                needed[: 1 + 2 * left],
                gradient,
            )
        return None, None, None, *gradients, *[None] * (2 * (depth - left))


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


def _aligned(x: Tensor, first: Layer, dtype: torch.dtype) -> Tensor:
    """Channels of zeros let the kernels gather whole cells, and not one number at a time."""
    if x.shape[1] < WIDE:
        return x.to(dtype)
    cells = x.movedim(1, -1).to(dtype, memory_format=torch.contiguous_format).contiguous()
    missing = -x.shape[1] % launcher("convolution", x).channels_per_load(dtype)
    if missing and first.activation != "gated":
        cells = functional.pad(cells, (0, missing))
    return cells.movedim(-1, 1)


@contextmanager
def shared_weights() -> Iterator[None]:
    """All uses of a stack in here share one cast of its weights, and one sum of their gradients.

    No weight may change meanwhile. It is for a training, which wants only the weights' gradients.
    """
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def _repeated(weight: Tensor, parts: int) -> Tensor:
    """For an input that comes as a sum of so many parts, side by side."""
    return torch.cat([weight] * parts, -1) if parts > 1 else weight


def _weights(x: Tensor, layers: Sequence[Layer], parts: int) -> _Weights:
    sources = [tensor for layer in layers for tensor in layer[:2]]
    in_halves = halves.suit(x, layers)
    key = (*map(id, sources), x.shape[1:], x.dtype, parts, in_halves, torch.is_grad_enabled())
    if (shared := _shared.get()) and key in shared:
        return shared[key]
    first = _repeated(layers[0].weight, parts)
    missing = x.shape[1] - first.shape[-1]
    padded = functional.pad(first, (0, missing)) if missing else first
    parameters, sums = collecting(_cast([padded, *sources[1:]], x.dtype))
    halved = halves.halved(parameters[::2]) if in_halves else None
    found = _Weights(parameters, sums, sources, halved)
    if shared is not None and all(isinstance(s, nn.Parameter | None) for s in sources):
        shared[key] = found
    return found


def _fused(x: Tensor, layers: Sequence[Layer], parts: int) -> Tensor:
    x = _aligned(x, layers[0], working_dtype(x))
    parameters, sums, _, halved = _weights(x, layers, parts)
    followed = torch.is_grad_enabled() and (x.requires_grad or sums is not None)
    if halved:
        out = halves.convolve(x, parameters, halved, followed, sums, _shared.get() is not None)
        if out is not None:
            return out
    return _Stack.apply([layer.activation for layer in layers], followed, sums, x, *parameters)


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


def _closed(x: Tensor, layers: Sequence[Layer], parts: int) -> Tensor:
    """The last activation is left to torch, unless it is a gate that the kernels hold."""
    *others, last = layers
    if last.activation == "gated" and _is_fused(last):
        return _fused(x, layers, parts)
    convolved = _fused(x, [*others, last._replace(activation="identity")], parts)
    return activated(x, convolved, last.activation)


def convolve(x: Tensor, layers: Sequence[Layer], exact_input: bool = False) -> Tensor:
    """Apply layers in turn to `(batch, channel, *grid)`.

    With `exact_input`, the first one, which is no gate, also reads what rounding takes from `x`.
    """
    parts = 2 if exact_input and is_rounded(x) else 1
    if not is_fusable(x, [layer.weight for layer in layers]):
        first, *others = layers
        given = leading_and_rest(x) if parts > 1 else x
        return reference(given, [first._replace(weight=_repeated(first.weight, parts)), *others])
    _check_fit(x, layers)
    x, start = split(x) if parts > 1 else x, 0
    for end, (last, following) in enumerate(zip_longest(layers, layers[1:]), 1):
        # A gate that is left to torch needs its own input, so it starts a stack too.
        is_apart = not following or (following.activation == "gated" and not _is_fused(following))
        if is_apart or not _is_fused(last):
            x, start, parts = _closed(x, layers[start:end], parts), end, 1
    return x
