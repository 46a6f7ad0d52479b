"""The Triton kernel for `dense`. A block writes one strip of columns of one plane."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit
def _tile(N0: tl.constexpr, N1: tl.constexpr, SIDE0: tl.constexpr, SIDE1: tl.constexpr, first=0):
    row, column = tl.arange(0, SIDE0)[:, None], first + tl.arange(0, SIDE1)[None, :]
    return row * N1 + column, (row < N0) & (column < N1)


@triton.jit
def _load(
    values, N0: tl.constexpr, N1: tl.constexpr, SIDE0: tl.constexpr, SIDE1: tl.constexpr, first=0
):  # fmt: skip
    place, inside = _tile(N0, N1, SIDE0, SIDE1, first)
    return tl.load(values + place, mask=inside, other=0.0)


@triton.jit
def solve(
    source, first, second, factors, out, N0: tl.constexpr, N1: tl.constexpr,
    SIDE0: tl.constexpr, SIDE1: tl.constexpr, STRIP: tl.constexpr,
    DIVIDES: tl.constexpr, WHOLE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Transforms the rows, solves each column if it `DIVIDES`, and goes back if it is `WHOLE`."""
    start = tl.program_id(0).to(tl.int64) * (N0 * N1)
    column = 0 if WHOLE else tl.program_id(1) * STRIP
    right = _load(second, N1, N1, SIDE1, STRIP, column)
    plane = _load(source + start, N0, N1, SIDE0, SIDE1)
    if DIVIDES:
        left = _load(first, N0, N0, SIDE0, SIDE0)
        scale = _load(factors, N0, N1, SIDE0, STRIP, column)
    strip = tl.dot(plane, right, input_precision=PRECISION)
    if DIVIDES:
        strip = tl.dot(left, strip, input_precision=PRECISION) * scale
        strip = tl.dot(left, strip, input_precision=PRECISION)
    if WHOLE:
        strip = tl.dot(strip, right, input_precision=PRECISION)
    place, inside = _tile(N0, N1, SIDE0, STRIP, column)
    tl.store(out + start + place, strip, mask=inside)
