"""Layouts, tile sizes and launches for the fused periodic convolutions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from ncl.kernels.layers.convolution_kernels import correlate, weight_gradient
from ncl.kernels.layers.precision import rounds_for_tensor_cores

# Fields with fewer channels keep the solver's layout; wider ones have their channels last.
_WIDE = 4


class Tile(NamedTuple):
    pixels: int
    depth: int
    warps: int
    stages: int


# Tiles are fixed, from sweeps on a Hopper GPU: tuning at run time would change the rounding.
_GRADIENT_TILE = Tile(32, 64, 4, 1)


def _is_hopper(x: Tensor) -> bool:
    # AMD's gfx9 cards report a capability of 9 as well.
    return not torch.version.hip and torch.cuda.get_device_capability(x.device)[0] == 9


def _precision() -> str:
    # Most AMD targets have no such format, and refuse to compile it.
    return "tf32" if rounds_for_tensor_cores() and not torch.version.hip else "ieee"


def _correlation_tile(pixels: int, channels: int) -> Tile:
    if pixels > 2**16:
        return Tile(256, 32, 8, 3) if channels >= _WIDE else Tile(128, 32, 4, 1)
    return Tile(64, 64, 4, 3 if pixels <= 2**13 and channels >= _WIDE else 1)


def _gradient_splits(pixels: int, parameters: int) -> int:
    """How many partial sums the weight gradients are spread over."""
    return max(1, min(math.ceil(pixels / 128), 320, 2**24 // parameters))


def _laid_out(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.shape[1] >= _WIDE else x.contiguous()


def _empty(like: Tensor, channels: int) -> Tensor:
    batch, _, *grid = like.shape
    if channels >= _WIDE:
        return like.new_empty(batch, *grid, channels).movedim(-1, 1)
    return like.new_empty(batch, channels, *grid)


def _geometry(patched: Tensor, other_channels: int, weight: Tensor, tile: Tile) -> dict[str, Any]:
    batch, channels, *grid = patched.shape
    n0, n1, n2 = [1, *grid][-3:]
    pixels = batch * n0 * n1 * n2
    return {
        "PIXELS": pixels,
        "N0": n0,
        "N1": n1,
        "N2": n2,
        "WIDTH": weight.shape[1],
        "TAPS": weight.shape[1] ** len(grid),
        "CHANNELS": channels,
        "OTHERS": other_channels,
        "WIDE": _WIDE,
        "HUGE": (pixels + 2**16) * max(channels, other_channels) >= 2**31,
        "PRECISION": _precision(),
        "BLOCK_PIXELS": tile.pixels,
        "BLOCK_DEPTH": tile.depth,
        "BLOCK_OTHERS": min(64, max(16, triton.next_power_of_2(other_channels))),
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }


def _correlate(
    x: Tensor, weight: Tensor, extra: Tensor | None, activation: str, transposed: bool
) -> Tensor:
    channels = weight.shape[-1 if transposed else 0]
    out, pixels = _empty(x, channels), x.numel() // x.shape[1]
    tile = _correlation_tile(pixels, x.shape[1])
    if x.is_cuda and not _is_hopper(x):
        # Other cards have as little as 64 kB of shared memory to pipeline in.
        tile = tile._replace(stages=1)
    geometry = _geometry(x, channels, weight, tile)
    blocks = (math.ceil(pixels / tile.pixels), math.ceil(channels / geometry["BLOCK_OTHERS"]))
    with torch.cuda.device_of(x):
        correlate[blocks](x, weight.contiguous(), extra, out, activation, transposed, **geometry)
    return out


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    return _correlate(_laid_out(x), weight, bias, activation, transposed=False)


def _sum_products(
    x: Tensor, gradient: Tensor, weight: Tensor, biased: bool, partial: Tensor
) -> None:
    """Write partial sums of the weight's gradient, followed by the bias's, into `partial`."""
    # Either factor can be the shifted one, and the one with fewer channels is cheaper to shift.
    transposed = not biased and gradient.shape[1] < x.shape[1]
    patched, other = (gradient, x) if transposed else (x, gradient)
    tile = _GRADIENT_TILE
    geometry = _geometry(patched, other.shape[1], weight, tile)
    blocks = (
        math.ceil((geometry["TAPS"] * patched.shape[1] + biased) / tile.depth),
        math.ceil(other.shape[1] / geometry["BLOCK_OTHERS"]),
        len(partial),
    )
    with torch.cuda.device_of(x):
        weight_gradient[blocks](
            patched, other, partial, partial.stride(0), len(partial), biased, transposed, **geometry
        )


def backward(
    fields: Sequence[Tensor],
    layers: Sequence[tuple[Tensor, Tensor | None, str]],
    gradient: Tensor,
    of_input: bool,
    of_parameters: bool,
) -> list[Tensor | None]:
    """Gradients of the input, then of each layer's weight and bias, given each layer's input."""
    sizes = [0 if tensor is None else tensor.numel() for layer in layers for tensor in layer[:2]]
    gradient = _laid_out(gradient)
    # Partial sums in a fixed order, unlike atomic adds, give the same bits every time.
    splits = _gradient_splits(gradient.numel() // gradient.shape[1], sum(sizes))
    partial = gradient.new_empty(splits, sum(sizes))
    for index, (weight, bias, _) in reversed(list(enumerate(layers))):
        x = _laid_out(fields[index])
        if of_parameters:
            _sum_products(
                x, gradient, weight, bias is not None, partial[:, sum(sizes[: 2 * index]) :]
            )
        if index or of_input:
            activation = layers[index - 1][2] if index else "identity"
            gradient = _correlate(gradient, weight, x, activation, transposed=True)
    parameters = [tensor if of_parameters else None for layer in layers for tensor in layer[:2]]
    sums = zip(parameters, partial.sum(0).split(sizes), strict=True)
    return [gradient if of_input else None, *(p if p is None else s.view_as(p) for p, s in sums)]
