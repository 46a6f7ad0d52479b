"""Stacks of tanh layers in float32, which keep their hidden fields in float16 on a Hopper card.

TF32 rounds the factors of a product to the 11 bits that float16 has. Stored in float16, they take
half the memory, and are multiplied twice as fast. What float16 lacks is range, so each field and
weight counts a unit of its own. A tanh is at most 1. A gradient is bounded by the largest magnitude
of the one before it, which the kernels measure as they go. The stack's two ends stay in float32.

All members of a batch share a gradient's unit, so one that is 1e8 times smaller than another loses
digits. That is nothing to a sum over the batch, such as the weights' gradients. Where the input's
own gradient may be wanted, the gradients stay in float32.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from ncl.kernels.compiler.hopper import is_on_hopper
from ncl.kernels.layers.fallback import attempt, has_kernels, launcher, reference_gradients
from ncl.kernels.layers.layer import WIDE, Layer, layers_of, reference
from ncl.kernels.layers.precision import rounds_for_tensor_cores
from ncl.kernels.layers.weight_sums import Collected

_KIND = "convolutions in float16"
# The numbers that a block reads at a time, of a weight and of a gradient.
_WEIGHT_TILE, _GRADIENT_TILE = 8192, 2048


class Halved(NamedTuple):
    """Each layer's weight in float16, and its row of `scales`."""

    weights: Sequence[Tensor]
    scales: Tensor
    gradient_dtype: torch.dtype = torch.float16


def _activations(depth: int) -> list[str]:
    return [*["tanh"] * (depth - 1), "identity"]


def _rounds_anyway(x: Tensor) -> bool:
    return is_on_hopper(x) and rounds_for_tensor_cores()


def suit(x: Tensor, layers: Sequence[Layer]) -> bool:
    return (
        x.dtype == torch.float32
        and _rounds_anyway(x)
        and len(layers) > 1
        and [layer.activation for layer in layers] == _activations(len(layers))
        # A kernel gathers eight channels at a time, and others far more slowly.
        and all(len(layer.weight) % (2 * WIDE) == 0 for layer in layers[:-1])
    )


def _halve(weights: Sequence[Tensor]) -> Halved:
    from ncl.kernels.layers.half_kernels import SCALE_LENGTH, halve_weights

    weights = tuple(weight.detach().contiguous() for weight in weights)
    halves = tuple(torch.empty_like(weight, dtype=torch.float16) for weight in weights)
    scales = weights[0].new_empty(len(weights), SCALE_LENGTH.value)
    columns = tuple(weight.shape[-1] for weight in weights)
    rows = tuple(math.prod(weight.shape[:-1]) for weight in weights)
    side = 1 << (max(columns) - 1).bit_length()
    with torch.cuda.device_of(scales):
        halve_weights[(len(weights),)](
            *(weights, halves, scales, rows, columns, max(1, _WEIGHT_TILE // side), side),
            num_warps=16,
        )
    return Halved(halves, scales)


def halved(weights: Sequence[Any]) -> Halved | None:
    return attempt(_KIND, _halve, weights)


def _pass_forward(x: Tensor, layers: Sequence[Layer], halves: Halved, keeps: bool) -> list[Tensor]:
    """Gives the stack's result, and before it each layer's input if it `keeps` those."""
    launch, kept = launcher("convolution", x), []
    x = launch.laid_out(x)
    for index, (weight, bias, activation) in enumerate(layers):
        dtype = torch.float16 if activation == "tanh" else torch.float32
        out = launch.new_field(x, len(weight), dtype)
        fields = launch.Fields(bias, None, out, weight_scale=halves.scales[index])
        factor = halves.weights[index] if index else weight
        launch.correlation(x, factor, fields, activation, transposed=False)
        if keeps:
            kept.append(x)
        x = out
    return [*kept, x]


def _pass_back(
    gradient: Tensor,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    halves: Halved,
    to_start: bool,
) -> list[tuple[Tensor, Tensor]]:
    """Gives the gradient of each convolution with its scale, from the last layer to the first.

    If it goes back `to_start`, the gradient of the stack's input follows them.
    """
    from ncl.kernels.layers.half_kernels import SCALE_LENGTH, measure

    launch = launcher("convolution", gradient)
    gradient = launch.laid_out(gradient)
    scales = gradient.new_zeros(len(inputs) + 1, SCALE_LENGTH.value)
    with torch.cuda.device_of(gradient):
        measure[(math.ceil(gradient.numel() / _GRADIENT_TILE),)](
            gradient, scales, gradient.numel(), _GRADIENT_TILE
        )
    found = [gradient]
    for index in reversed(range(0 if to_start else 1, len(inputs))):
        x, activation = inputs[index], "tanh" if index else "identity"
        out = launch.new_field(x, x.shape[1], halves.gradient_dtype if index else torch.float32)
        fields = launch.Fields(x, None, out, None, halves.scales[index], scales[len(found) - 1])
        factor = weights[index] if found[-1].dtype == torch.float32 else halves.weights[index]
        launch.correlation(found[-1], factor, fields, activation, transposed=True)
        found.append(out)
    return list(zip(found, scales, strict=False))


class _Stack(Function):
    @staticmethod
    def forward(ctx: Any, halves: Halved, followed: bool, sums: Any, x: Tensor, *rest: Any) -> Any:
        layers = layers_of(_activations(len(halves.weights)), rest)
        *inputs, out = _pass_forward(x, layers, halves, keeps=followed)
        ctx.halves, ctx.sums = halves, sums
        ctx.save_for_backward(*([x, *inputs[1:], *rest] if followed else []))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        saved, depth, needed = ctx.saved_tensors, len(ctx.halves.weights), ctx.needs_input_grad[3:]
        inputs, parameters = saved[:depth], saved[depth:]
        arguments = (gradient, inputs, parameters[::2], ctx.halves, needed[0])
        is_fused = not torch.is_grad_enabled() and has_kernels(gradient)
        if is_fused and (found := attempt(f"gradients of {_KIND}", _pass_back, *arguments)):
            if ctx.sums:
                for index, of_convolution in zip(reversed(range(depth)), found, strict=False):
                    ctx.sums.of_this_pass().add(index, inputs[index], *of_convolution)
            return None, None, None, found[-1][0] if needed[0] else None, *[None] * len(parameters)
        gradients = reference_gradients(
            lambda x, *rest: reference(x, layers_of(_activations(depth), rest)),
            (inputs[0], *parameters),
            needed,
            gradient,
        )
        return None, None, None, *gradients


def convolve(
    x: Tensor,
    parameters: Sequence[Any],
    halves: Halved,
    followed: bool,
    sums: Collected | None,
    is_for_weights: bool,
) -> Tensor | None:
    """Gives None if the kernels cannot run here."""
    if x.requires_grad and not is_for_weights:
        halves = halves._replace(gradient_dtype=torch.float32)
    return attempt(_KIND, _Stack.apply, halves, followed, sums, x, *parameters)
