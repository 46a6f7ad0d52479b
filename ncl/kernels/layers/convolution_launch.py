"""Layouts, tile sizes and launches for the fused periodic convolutions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from ncl.kernels.layers.convolution import WIDE, Layer
from ncl.kernels.layers.convolution_kernels import correlate, gate_gradient, march, weight_gradient
from ncl.kernels.layers.precision import rounds_for_tensor_cores

# Below this many pixels, a card is short of blocks.
_MANY_PIXELS = 2**16
_MARCHING_PIXELS = 2**19
# The weights that a marching block can keep in shared memory.
_MARCHING_BYTES = 2**16


class Tile(NamedTuple):
    pixels: int
    depth: int
    warps: int
    stages: int
    rows: int = 0  # To march along; with none, each block gathers whole patches.


# Tiles are fixed, from sweeps on a Hopper GPU: tuning at run time would change the rounding.
_GRADIENT_TILE = Tile(32, 64, 4, 1)


def _is_hopper(x: Tensor) -> bool:
    # AMD's gfx9 cards report a capability of 9 as well.
    return not torch.version.hip and torch.cuda.get_device_capability(x.device)[0] == 9


def dot_precision() -> str:
    # Most AMD targets have no such format, and refuse to compile it.
    return "tf32" if rounds_for_tensor_cores() and not torch.version.hip else "ieee"


def tile_side(channels: int) -> int:
    return max(16, triton.next_power_of_2(channels))


def _correlation_tile(x: Tensor, weight: Tensor, others: int) -> Tile:
    channels, pixels, is_narrow = x.shape[1], x.numel() // x.shape[1], x.itemsize == 2
    if x.is_cuda and not _is_hopper(x):
        # Other cards have as little as 64 kB of shared memory to pipeline in.
        return Tile(128 if pixels > _MANY_PIXELS else 64, 32, 4, 1)
    depth = 3 ** (x.ndim - 3) * channels
    kept = 3 * depth * tile_side(others) * x.itemsize
    fits = weight.shape[1] == 3 and channels >= WIDE and others <= 64 and kept <= _MARCHING_BYTES
    if is_narrow and fits and pixels >= _MARCHING_PIXELS:
        return Tile(64, tile_side(depth * 2 // 3), 4, 3, min(32, x.shape[-2]))
    if pixels > _MANY_PIXELS:
        return Tile(256, 32, 8, 3) if channels >= WIDE else Tile(128, 32, 4, 1)
    return Tile(64, 64, 4, 3 if pixels <= 2**13 and channels >= WIDE else 1)


def gradient_splits(pixels: int, parameters: int) -> int:
    """How many partial sums the weight gradients are spread over."""
    return max(1, min(math.ceil(pixels / 128), 320, 2**24 // parameters))


def laid_out(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.shape[1] >= WIDE else x.contiguous()


def _empty(like: Tensor, channels: int) -> Tensor:
    batch, _, *grid = like.shape
    if channels >= WIDE:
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
        "WIDE": WIDE,
        "HUGE": (pixels + 2**16) * max(channels, other_channels) >= 2**31,
        "PRECISION": dot_precision(),
        "BLOCK_PIXELS": tile.pixels,
        "BLOCK_DEPTH": tile.depth,
        "BLOCK_OTHERS": min(64, tile_side(other_channels)),
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }


def _correlate(
    x: Tensor, weight: Tensor, fields: Sequence[Tensor | None], activation: str, transposed: bool
) -> None:
    """`fields` are the kernels' `extra`, `skip`, `out` and `pair`."""
    others = weight.shape[-1 if transposed else 0]
    tile = _correlation_tile(x, weight, others)
    geometry = _geometry(x, others, weight, tile)
    if activation == "gated":
        geometry["BLOCK_OTHERS"] = tile_side(others)
    if tile.rows:
        kernel, rows, geometry["ROWS"] = march, geometry["N1"], tile.rows
        remaining = geometry["TAPS"] // 3 * x.shape[1] - tile.depth
        geometry["LAST_DEPTH"] = tile_side(remaining) if remaining > 0 else 0
        blocks = (math.ceil(geometry["PIXELS"] / rows / tile.pixels), math.ceil(rows / tile.rows))
    else:
        kernel, columns = correlate, geometry["BLOCK_OTHERS"]
        blocks = (math.ceil(geometry["PIXELS"] / tile.pixels), math.ceil(others / columns))
    with torch.cuda.device_of(x):
        kernel[blocks](x, weight.contiguous(), *fields, activation, transposed, **geometry)


def forward(x: Tensor, layer: Layer, keeps_pair: bool) -> tuple[Tensor, Tensor | None]:
    """The layer's result, and what entered its gate."""
    x, channels, is_gated = laid_out(x), len(layer.weight), layer.activation == "gated"
    out = _empty(x, channels // 2 if is_gated else channels)
    pair = _empty(x, channels) if keeps_pair else None
    fields = (layer.bias, x if is_gated else None, out, pair)
    _correlate(x, layer.weight, fields, layer.activation, transposed=False)
    return out, pair


def _through_gate(gradient: Tensor, pair: Tensor) -> Tensor:
    out, channels = _empty(pair, pair.shape[1]), gradient.shape[1]
    pixels, columns = gradient.numel() // channels, triton.next_power_of_2(channels)
    rows = 2048 // pair.itemsize // columns
    with torch.cuda.device_of(pair):
        gate_gradient[(math.ceil(pixels / rows),)](
            gradient, laid_out(pair), out, pixels, channels, rows, columns
        )
    return out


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
    pairs: Sequence[Tensor | None],
    layers: Sequence[Layer],
    gradient: Tensor,
    of_input: bool,
    of_parameters: bool,
) -> list[Tensor | None]:
    """Gradients of the input, then of each layer's weight and bias, given each layer's input."""
    sizes = [0 if tensor is None else tensor.numel() for layer in layers for tensor in layer[:2]]
    gradient = laid_out(gradient)
    # Partial sums in a fixed order, unlike atomic adds, give the same bits every time.
    splits = gradient_splits(gradient.numel() // gradient.shape[1], sum(sizes))
    partial = gradient.new_empty(splits, sum(sizes), dtype=torch.float32)
    for index, (weight, bias, _) in reversed(list(enumerate(layers))):
        x, skip = laid_out(fields[index]), None
        if (pair := pairs[index]) is not None:
            skip, gradient = gradient, _through_gate(gradient, pair)
        if of_parameters:
            _sum_products(
                x, gradient, weight, bias is not None, partial[:, sum(sizes[: 2 * index]) :]
            )
        if index or of_input:
            before = layers[index - 1].activation if index else "identity"
            activation, out = "identity" if before == "gated" else before, _empty(x, x.shape[1])
            _correlate(gradient, weight, (x, skip, out, None), activation, transposed=True)
            gradient = out
    parameters = [tensor if of_parameters else None for layer in layers for tensor in layer[:2]]
    sums = zip(parameters, partial.sum(0).to(gradient.dtype).split(sizes), strict=True)
    return [gradient if of_input else None, *(p if p is None else s.view_as(p) for p, s in sums)]
