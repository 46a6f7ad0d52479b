"""Triton kernels of the bilinear layer. From `*_WIDE` channels on, a field has them last."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl

from ncl.kernels.layers.convolution_kernels import place_of


@triton.jit
def _tile(
    pixel, PIXELS: tl.constexpr, CELLS: tl.constexpr, CHANNELS: tl.constexpr, WIDE: tl.constexpr,
    SIDE: tl.constexpr,
):  # fmt: skip
    channel = tl.arange(0, SIDE)[None, :]
    place = place_of(pixel[:, None], channel, CELLS, CHANNELS, WIDE)
    return place, (pixel < PIXELS)[:, None] & (channel < CHANNELS)


@triton.jit
def product(
    weight, left, factors, out,
    OUT_STRIDE: tl.constexpr, FACTOR_STRIDE: tl.constexpr, LEFT_STRIDE: tl.constexpr,
    PIXELS: tl.constexpr, CELLS: tl.constexpr, FACTORS: tl.constexpr,
    LEFTS: tl.constexpr, LEFT_WIDE: tl.constexpr, LEFT_SIDE: tl.constexpr,
    OUTS: tl.constexpr, OUT_WIDE: tl.constexpr, OUT_SIDE: tl.constexpr,
    HUGE: tl.constexpr, PRECISION: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
):  # fmt: skip
    """The layer. With its weight's axes swapped, it gives the gradient of either field."""
    block = tl.program_id(0).to(tl.int64 if HUGE else tl.int32)
    pixel = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    place, inside = _tile(pixel, PIXELS, CELLS, LEFTS, LEFT_WIDE, LEFT_SIDE)
    values = tl.load(left + place, mask=inside, other=0.0).to(weight.dtype.element_ty)
    row, column = tl.arange(0, LEFT_SIDE)[:, None], tl.arange(0, OUT_SIDE)[None, :]
    where, valid = row * LEFT_STRIDE + column * OUT_STRIDE, (row < LEFTS) & (column < OUTS)
    total = tl.zeros((BLOCK_PIXELS, OUT_SIDE), tl.float32)
    first = pixel // CELLS * FACTORS
    for index in tl.static_range(FACTORS):
        weights = tl.load(weight + index * FACTOR_STRIDE + where, mask=valid, other=0.0)
        factor = tl.load(factors + ((first + index) * CELLS + pixel % CELLS), mask=pixel < PIXELS)
        total += tl.dot(values, weights, input_precision=PRECISION) * factor[:, None]
    place, inside = _tile(pixel, PIXELS, CELLS, OUTS, OUT_WIDE, OUT_SIDE)
    tl.store(out + place, total, mask=inside)


@triton.jit
def weight_gradient(
    partial, left, factors, out, SPLITS: tl.constexpr,
    PIXELS: tl.constexpr, CELLS: tl.constexpr, FACTORS: tl.constexpr,
    LEFTS: tl.constexpr, LEFT_WIDE: tl.constexpr, LEFT_SIDE: tl.constexpr,
    OUTS: tl.constexpr, OUT_WIDE: tl.constexpr, OUT_SIDE: tl.constexpr,
    HUGE: tl.constexpr, PRECISION: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
):  # fmt: skip
    """For one factor and a share of the pixels, where `out` is the gradient of the result."""
    index, split = tl.program_id(0), tl.program_id(1).to(tl.int64 if HUGE else tl.int32)
    turns: tl.constexpr = (PIXELS + SPLITS * BLOCK_PIXELS - 1) // (SPLITS * BLOCK_PIXELS)
    total = tl.zeros((OUT_SIDE, LEFT_SIDE), tl.float32)
    for turn in range(turns):
        pixel = (split * turns + turn) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
        place, inside = _tile(pixel, PIXELS, CELLS, LEFTS, LEFT_WIDE, LEFT_SIDE)
        values = tl.load(left + place, mask=inside, other=0.0)
        place, inside = _tile(pixel, PIXELS, CELLS, OUTS, OUT_WIDE, OUT_SIDE)
        pushes = tl.load(out + place, mask=inside, other=0.0)
        at = (pixel // CELLS * FACTORS + index) * CELLS + pixel % CELLS
        pushes *= tl.load(factors + at, mask=pixel < PIXELS, other=0.0)[:, None]
        total = tl.dot(tl.trans(pushes.to(values.dtype)), values, total, input_precision=PRECISION)
    row, column = tl.arange(0, OUT_SIDE)[:, None], tl.arange(0, LEFT_SIDE)[None, :]
    where = ((split * OUTS + row) * FACTORS + index) * LEFTS + column
    tl.store(partial + where, total, mask=(row < OUTS) & (column < LEFTS))
