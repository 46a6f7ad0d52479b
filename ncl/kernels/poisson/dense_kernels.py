"""The Triton kernel for `dense`. A block owns one plane."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit
def _tile(N0: tl.constexpr, N1: tl.constexpr, SIDE0: tl.constexpr, SIDE1: tl.constexpr):
    row, column = tl.arange(0, SIDE0)[:, None], tl.arange(0, SIDE1)[None, :]
    return row * N1 + column, (row < N0) & (column < N1)


@triton.jit
def _matrix(values, N: tl.constexpr, SIDE: tl.constexpr):
    place, inside = _tile(N, N, SIDE, SIDE)
    return tl.load(values + place, mask=inside, other=0.0)


@triton.jit
def solve(
    source, first, second, factors, out, N0: tl.constexpr, N1: tl.constexpr,
    SIDE0: tl.constexpr, SIDE1: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    left, right = _matrix(first, N0, SIDE0), _matrix(second, N1, SIDE1)
    place, inside = _tile(N0, N1, SIDE0, SIDE1)
    start = tl.program_id(0).to(tl.int64) * (N0 * N1)
    scale = tl.load(factors + place, mask=inside, other=0.0)
    plane = tl.load(source + start + place, mask=inside, other=0.0)
    plane = tl.dot(left, plane, input_precision=PRECISION)
    plane = tl.dot(plane, right, input_precision=PRECISION) * scale
    plane = tl.dot(plane, right, input_precision=PRECISION)
    plane = tl.dot(left, plane, input_precision=PRECISION)
    tl.store(out + start + place, plane, mask=inside)
