"""Triton kernels that keep float16 numbers within their range, for `halves`.

Such a number counts a `unit`, which is a power of two. A scale is a row of `SCALE_LENGTH` numbers.
A gradient's holds its unit and its largest magnitude. A weight's holds its unit and the most by
which its transpose can multiply such a magnitude.
"""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl

from ncl.kernels.layers import layer

# Rows of 16 bytes all have the same alignment, so they share one compiled kernel.
SCALE_LENGTH = tl.constexpr(4)
TANH_UNIT = tl.constexpr(layer.TANH_UNIT)
_SMALLEST_BOUND, _EXPONENT_BITS = tl.constexpr(2.0**-110), tl.constexpr(0x7F800000)


@triton.jit
def _unit_for(bound):
    """No magnitude up to `bound` counts more than 2^15 of this unit."""
    bits = tl.maximum(bound, _SMALLEST_BOUND).to(tl.int32, bitcast=True)
    return (bits & _EXPONENT_BITS).to(tl.float32, bitcast=True) * (2 * TANH_UNIT)


@triton.jit
def units_of(x, out, weight_scale, scales):
    """Gives the units of a layer's weight, of `x` and of `out`. Those in float32 have 1.

    In a backward pass, `scales` has the row of `x` and then that of `out`.
    """
    of_weight, of_x, of_out = 1.0, 1.0, 1.0
    if weight_scale is not None:
        if x.dtype.element_ty == tl.float16:
            of_weight = tl.load(weight_scale)
            of_x = TANH_UNIT if scales is None else tl.load(scales)
        if out.dtype.element_ty == tl.float16:
            if scales is None:
                of_out = TANH_UNIT
            else:
                of_out = _unit_for(tl.load(weight_scale + 1) * tl.load(scales + 1))
    return of_weight, of_x, of_out


@triton.jit
def note_scale(scale, unit, magnitudes):
    """A maximum does not depend on the order of the blocks, so every run gives the same bits."""
    tl.store(scale, unit, mask=tl.program_id(0) == 0)
    # Numbers without a sign have the order of their bits, which one instruction compares.
    bits = tl.max(magnitudes).to(tl.int32, bitcast=True)
    tl.atomic_max((scale + 1).to(tl.pointer_type(tl.int32)), bits, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def measure(gradient, scale, count, BLOCK: tl.constexpr):
    """Fills in the scale of a gradient in float32, which must start as zeros."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    note_scale(scale, 1.0, tl.abs(tl.load(gradient + index, mask=index < count, other=0.0)))


@triton.jit
def _halve(weight, half, scale, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column = tl.arange(0, COLUMNS)[None, :]
    largest, sums = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & (column < columns)
        magnitudes = tl.abs(tl.load(weight + row * columns + column, mask=inside, other=0.0))
        largest, sums = tl.maximum(largest, magnitudes), sums + magnitudes
    unit = _unit_for(tl.max(largest))
    tl.store(scale, unit)
    tl.store(scale + 1, tl.max(tl.sum(sums, 0)))
    for start in range(0, rows * columns, ROWS * COLUMNS):
        index = start + tl.arange(0, ROWS * COLUMNS)
        is_inside = index < rows * columns
        tl.store(half + index, tl.load(weight + index, mask=is_inside) * (1 / unit), mask=is_inside)


@triton.jit
def halve_weights(
    weights,
    halves,
    scales,
    rows,
    columns,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """A block takes one weight, as a matrix whose columns are the channels that come in."""
    for index in tl.static_range(len(weights)):
        if tl.program_id(0) == index:
            scale = scales + index * SCALE_LENGTH
            _halve(weights[index], halves[index], scale, rows[index], columns[index], ROWS, COLUMNS)
