"""Layouts, tile sizes and launches for the fused periodic convolutions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from ncl.kernels.compiler.hopper import is_on_hopper
from ncl.kernels.compiler.triton_dense import tile_side
from ncl.kernels.constants import constant
from ncl.kernels.layers.convolution_kernels import correlate, gate_gradient, march, weight_gradient
from ncl.kernels.layers.layer import WIDE, Layer
from ncl.kernels.layers.precision import dot_precision

# Enough to keep a card busy with the gradient of one weight. Fields that wait for it take memory.
ENOUGH_PIXELS = 2**20
# Of the widest load.
_LOAD_BYTES = 16
# Below this many pixels, a card is short of blocks.
_MANY_PIXELS = 2**16
# Marching pays from so many pixels on, and from a quarter of them with five taps of 16 bits.
_MARCHING_PIXELS = 2**16
# The time of a block that has its processor to itself, over that of one that shares it.
_ALONE = 0.7
# Of a Hopper card, and what a block has of each one's shared memory and registers.
_PROCESSORS, _SHARED_BYTES, _MOST_SUMS = 132, 220 * 1024, 192


class Tile(NamedTuple):
    """Fixed, from sweeps on a Hopper GPU: tuning at run time would change the rounding."""

    pixels: int
    depth: int
    warps: int
    stages: int
    rows: int = 0  # To march along; with none, each block gathers whole patches.
    columns: int = 64


class Fields(NamedTuple):
    """What `correlate` and `march` take after the input and the weight."""

    extra: Tensor | None
    skip: Tensor | None
    out: Tensor
    pair: Tensor | None = None
    weight_scale: Tensor | None = None
    scales: Tensor | None = None


def channels_per_load(dtype: torch.dtype) -> int:
    return _LOAD_BYTES // dtype.itemsize


def _depth_tiles(depth: int) -> tuple[int, int]:
    """Two sides that cover a marching row's depth. The second may be zero."""
    first = tile_side(depth * 2 // 3)
    return first, tile_side(depth - first) if depth > first else 0


def _marching_tile(x: Tensor, width: int, others: int) -> Tile | None:
    depths, sums = _depth_tiles(width ** (x.ndim - 3) * x.shape[1]), width * tile_side(others)
    stages, rows = 3 if x.itemsize == 2 else 2, x.shape[-2]
    resident = min(2, _SHARED_BYTES // (sum(depths) * x.itemsize * (64 * stages + sums)))
    if not resident or sums > _MOST_SUMS:
        return None
    columns = math.ceil(x.numel() / x.shape[1] / rows / 64)

    def steps(length: int) -> float:
        """Each block starts early, and a card that is partly filled takes as long as a full one."""
        blocks = columns * math.ceil(rows / length)
        has_room = resident > 1 and blocks <= _PROCESSORS
        waves = _ALONE if has_room else math.ceil(blocks / (resident * _PROCESSORS))
        return waves * (length + width + 1)

    length = min(range(1, min(rows, 128) + 1), key=steps)
    # Hopper's narrowest product has eight columns.
    return Tile(64, depths[0], 4, stages, length, columns=8 if others <= 8 else 64)


def _correlation_tile(x: Tensor, weight: Tensor, others: int) -> Tile:
    channels, pixels, width = x.shape[1], x.numel() // x.shape[1], weight.shape[1]
    if x.is_cuda and not is_on_hopper(x):
        # Other cards have as little as 64 kB of shared memory to pipeline in.
        return Tile(128 if pixels > _MANY_PIXELS else 64, 32, 4, 1)
    if channels < WIDE:
        return Tile(64, 64, 4, 1)
    least = _MARCHING_PIXELS // 4 if (width, x.itemsize) == (5, 2) else _MARCHING_PIXELS
    pays = pixels >= least and (x.itemsize == 2 or others < WIDE)
    if pays and width in (3, 5) and (tile := _marching_tile(x, width, others)):
        return tile
    if pixels > _MANY_PIXELS:
        return Tile(256, 32, 8, 3)
    if x.itemsize == 2 and width == 5 and pixels < 2**14:
        return Tile(64, 128, 4, 3)
    return Tile(64, 64, 4, 3 if pixels <= 2**13 else 1)


def _gradient_tile(x: Tensor, gradient: Tensor, depth: int, columns: int) -> Tile:
    if x.is_cuda and not is_on_hopper(x):
        return Tile(32, 64, 4, 1)
    depth, columns = (min(128, tile_side(size)) for size in (depth, columns))
    if x.shape[1] < WIDE:
        pixels, warps = (256, 8) if gradient.itemsize == 2 else (64, 4)
        return Tile(pixels, min(32, depth), warps, 1, columns=columns)
    if x.itemsize == 4 or (gradient.itemsize == 4 and columns > 16):
        # Too small for Hopper's own products, which would have to transpose TF32 numbers.
        return Tile(32, min(32, depth), 2, 2, columns=columns)
    if gradient.itemsize == 4:
        return Tile(64, depth, 4, 2, columns=columns)
    if columns <= 16:
        return Tile(128, depth, 8, 3, columns=columns)
    return Tile(64, depth, 8 if depth * columns > 2**13 else 4, 3, columns=columns)


def gradient_splits(pixels: int, parameters: int, most: int = _PROCESSORS) -> int:
    """How many partial sums the weight gradients are spread over."""
    return max(1, min(math.ceil(pixels / 128), most, 2**25 // parameters))


def laid_out(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.shape[1] >= WIDE else x.contiguous()


def new_field(like: Tensor, channels: int, dtype: torch.dtype | None = None) -> Tensor:
    batch, _, *grid = like.shape
    if channels >= WIDE:
        return like.new_empty(batch, *grid, channels, dtype=dtype).movedim(-1, 1)
    return like.new_empty(batch, channels, *grid, dtype=dtype)


def _geometry(patched: Tensor, other_channels: int, weight: Tensor, tile: Tile) -> dict[str, Any]:
    batch, channels, *grid = patched.shape
    n0, n1, n2 = [1, *grid][-3:]
    pixels = batch * n0 * n1 * n2
    return {
        "pixels": pixels,
        "N0": n0,
        "N1": n1,
        "N2": n2,
        "WIDTH": weight.shape[1],
        "PLANES": weight.shape[1] if len(grid) == 3 else 1,
        "CHANNELS": channels,
        "OTHERS": other_channels,
        "WIDE": WIDE,
        "HUGE": (pixels + 2**16) * max(channels, other_channels) >= 2**31,
        "PRECISION": dot_precision(),
        "BLOCK_PIXELS": tile.pixels,
        "BLOCK_DEPTH": tile.depth,
        "BLOCK_OTHERS": min(tile.columns, tile_side(other_channels)),
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }


def correlation(
    x: Tensor, weight: Tensor, fields: Fields, activation: str, transposed: bool
) -> None:
    """Launches a layer or its transpose."""
    others = weight.shape[-1 if transposed else 0]
    tile = _correlation_tile(x, weight, others)
    geometry = _geometry(x, others, weight, tile)
    if activation == "gated":
        geometry["BLOCK_OTHERS"] = tile_side(others)
    if tile.rows:
        kernel, rows, geometry["rows"] = march, geometry["N1"], tile.rows
        _, geometry["LAST_DEPTH"] = _depth_tiles(geometry["PLANES"] * weight.shape[1] * x.shape[1])
        blocks = (math.ceil(geometry["pixels"] / rows / tile.pixels), math.ceil(rows / tile.rows))
    else:
        kernel, columns = correlate, geometry["BLOCK_OTHERS"]
        blocks = (math.ceil(geometry["pixels"] / tile.pixels), math.ceil(others / columns))
    with torch.cuda.device_of(x):
        kernel[blocks](x, weight.contiguous(), *fields, activation, transposed, **geometry)


def forward(x: Tensor, layer: Layer, keeps_pair: bool) -> tuple[Tensor, Tensor | None]:
    """The layer's result, and what entered its gate."""
    x, channels, is_gated = laid_out(x), len(layer.weight), layer.activation == "gated"
    out = new_field(x, channels // 2 if is_gated else channels)
    pair = new_field(x, channels) if keeps_pair else None
    fields = Fields(layer.bias, x if is_gated else None, out, pair)
    activation = layer.activation
    if activation == "tanh" and x.dtype == torch.bfloat16 and is_on_hopper(x):
        # The card's own instruction is good to 11 bits, and the result keeps 8.
        activation = "rough_tanh"
    correlation(x, layer.weight, fields, activation, transposed=False)
    return out, pair


def _through_gate(gradient: Tensor, pair: Tensor) -> Tensor:
    out, channels = new_field(pair, pair.shape[1]), gradient.shape[1]
    pixels, columns = gradient.numel() // channels, triton.next_power_of_2(channels)
    rows = 2048 // pair.itemsize // columns
    with torch.cuda.device_of(pair):
        gate_gradient[(math.ceil(pixels / rows),)](
            gradient, laid_out(pair), out, pixels, channels, rows, columns
        )
    return out


def sum_products(
    inputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
    layer: Layer,
    partial: Tensor,
    adds: bool,
    scales: Sequence[Tensor] | None = None,
) -> Tensor:
    """Writes or adds partial sums of the layer's gradients, laid out as `weight_sums` expects."""
    x, weight, biased = inputs[0], layer.weight, layer.bias is not None
    depth, columns = weight[0, 0].numel() + biased, weight.shape[1] * len(weight)
    tile = _gradient_tile(x, gradients[0], depth, columns)
    geometry = {**_geometry(x, len(weight), weight, tile), "BLOCK_OTHERS": tile.columns}
    blocks = (math.ceil(depth / tile.depth), math.ceil(columns / tile.columns), len(partial))
    ones = constant(np.ones, 8, like=x) if biased else None
    with torch.cuda.device_of(x):
        # Partial sums in a fixed order, unlike atomic adds, give the same bits every time.
        weight_gradient[blocks](
            tuple(map(laid_out, inputs)), tuple(map(laid_out, gradients)), scales,
            partial, partial.stride(0), int(adds), ones, **geometry,
        )  # fmt: skip
    return partial


def backward(
    x: Tensor, pair: Tensor | None, weight: Tensor, gradient: Tensor, before: str | None
) -> tuple[Tensor, Tensor | None]:
    """The gradient of a layer's convolution, from that which comes to its gate or to itself.

    With `before`, the activation that made `x`, it also gives what comes to the layer before.
    """
    gradient, skip = laid_out(gradient), None
    if pair is not None:
        skip, gradient = gradient, _through_gate(gradient, pair)
    if before is None:
        return gradient, None
    activation, out = "identity" if before == "gated" else before, new_field(x, x.shape[1])
    fields = Fields(laid_out(x), skip, out)
    correlation(gradient, weight, fields, activation, transposed=True)
    return gradient, out
