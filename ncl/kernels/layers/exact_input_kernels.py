"""Triton kernels between a field of `CHANNELS` planes and one with `OTHERS` values in each cell."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl

from ncl.kernels.layers.convolution_kernels import place_of


@triton.jit
def _in_planes(pixel, channel, CELLS: tl.constexpr, CHANNELS: tl.constexpr):
    """However many channels the field has, it is in the solver's layout."""
    return place_of(pixel, channel, CELLS, CHANNELS, CHANNELS + 1)


@triton.jit(do_not_specialize=["pixels"])
def split_cells(
    x, out, pixels, CELLS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Writes each cell's values in bfloat16, then what that rounding dropped, then zeros."""
    pixel = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    place = _in_planes(pixel, column % CHANNELS, CELLS, CHANNELS)
    values = tl.load(x + place, mask=(pixel < pixels) & (column < 2 * CHANNELS), other=0.0)
    leading = values.to(tl.bfloat16).to(tl.float32)
    parts = tl.where(column < CHANNELS, leading, values - leading)
    tl.store(out + (pixel * OTHERS + column), parts, mask=(pixel < pixels) & (column < OTHERS))


@triton.jit(do_not_specialize=["pixels"])
def rests_of_cells(
    x, out, pixels, CELLS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The transpose of `split_cells`, in which the rounded values count as constants."""
    pixel = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    channel = tl.arange(0, COLUMNS // 2)[None, :]
    inside = (pixel < pixels) & (channel < CHANNELS)
    values = tl.load(x + (pixel * OTHERS + CHANNELS + channel), mask=inside)
    tl.store(out + _in_planes(pixel, channel, CELLS, CHANNELS), values, inside)
