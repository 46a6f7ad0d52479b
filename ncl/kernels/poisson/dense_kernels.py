"""The Triton kernels for `dense`. A block writes one strip of one plane."""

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


@triton.jit
def transform_planes(
    source, first, second, out, PLANES: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr,
    FROM_PLANE: tl.constexpr, FROM_ROW: tl.constexpr, TO_PLANE: tl.constexpr, TO_ROW: tl.constexpr,
    WAVES: tl.constexpr, DEPTH: tl.constexpr, SIDE1: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes so many `WAVES` of `first @ plane @ second`. It reads `DEPTH` rows at a time."""
    strips: tl.constexpr = (N0 + WAVES - 1) // WAVES
    plane = tl.program_id(0) // strips
    start = (plane // PLANES).to(tl.int64) * (PLANES * N0 * N1)
    source += start + plane % PLANES * FROM_PLANE
    out += start + plane % PLANES * TO_PLANE
    wave = (tl.program_id(0) % strips * WAVES + tl.arange(0, WAVES))[:, None]
    column = tl.arange(0, SIDE1)[None, :]
    strip = tl.zeros((WAVES, SIDE1), tl.float32)
    for done in range(0, N0, DEPTH):
        row = done + tl.arange(0, DEPTH)
        is_known = (wave < N0) & (row[None, :] < N0)
        left = tl.load(first + wave * N0 + row[None, :], mask=is_known, other=0.0)
        inside = (row[:, None] < N0) & (column < N1)
        values = tl.load(source + row[:, None] * FROM_ROW + column, mask=inside, other=0.0)
        strip = tl.dot(left, values, strip, input_precision=PRECISION)
    strip = tl.dot(strip, _load(second, N1, N1, SIDE1, SIDE1), input_precision=PRECISION)
    tl.store(out + wave * TO_ROW + column, strip, mask=(wave < N0) & (column < N1))
