"""Triton kernels for periodic convolutions, as matrix products over patches gathered on the fly.

The depth index of a patch runs over taps, then channels. A plane is a box with `N0 == 1`.
`OTHERS` counts the channels of the field that is not shifted.
"""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit
def _place(pixel, channel, CELLS: tl.constexpr, CHANNELS: tl.constexpr, WIDE: tl.constexpr):
    if CHANNELS >= WIDE:
        place = pixel * CHANNELS + channel
    else:
        place = (pixel // CELLS * CHANNELS + channel) * CELLS + pixel % CELLS
    return place


@triton.jit
def _move(index, tap, N: tl.constexpr, WIDTH: tl.constexpr, TRANSPOSED: tl.constexpr):
    """How far the neighbour at each tap lies from each index, around a periodic axis."""
    if TRANSPOSED:
        offset = WIDTH // 2 - tap % WIDTH
    else:
        offset = tap % WIDTH - WIDTH // 2
    forward = ((offset + WIDTH * N) % N)[None, :]
    return tl.where(forward >= (N - index % N)[:, None], forward - N, forward)


@triton.jit
def _patches(
    x, pixel, depth, PIXELS: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, CHANNELS: tl.constexpr, WIDE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):  # fmt: skip
    tap = depth // CHANNELS
    moved = _move(pixel, tap, N2, WIDTH, TRANSPOSED)
    moved += _move(pixel // N2, tap // WIDTH, N1, WIDTH, TRANSPOSED) * N2
    if N0 > 1:
        moved += _move(pixel // (N1 * N2), tap // (WIDTH * WIDTH), N0, WIDTH, TRANSPOSED) * (
            N1 * N2
        )
    if CHANNELS >= WIDE:
        moved *= CHANNELS
    place = _place(pixel[:, None], (depth % CHANNELS)[None, :], N0 * N1 * N2, CHANNELS, WIDE)
    inside = (pixel < PIXELS)[:, None] & (depth < TAPS * CHANNELS)[None, :]
    return tl.load(x + (place + moved), mask=inside, other=0.0)


@triton.jit
def _weight_place(
    depth, other, TAPS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):  # fmt: skip
    if TRANSPOSED:
        place = ((depth % CHANNELS * TAPS + depth // CHANNELS) * OTHERS)[:, None] + other[None, :]
    else:
        place = depth[:, None] + other[None, :] * (TAPS * CHANNELS)
    return place, (depth < TAPS * CHANNELS)[:, None] & (other < OTHERS)[None, :]


@triton.jit
def correlate(
    x, weight, extra, out, ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr,
    PIXELS: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """A layer, where `extra` is its bias; or its transpose, where `extra` was its input.

    The transpose also passes back through the activation that produced that input.
    """
    block = tl.program_id(0).to(tl.int64 if HUGE else tl.int32)
    pixel = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    other = tl.program_id(1) * BLOCK_OTHERS + tl.arange(0, BLOCK_OTHERS)
    total = tl.zeros((BLOCK_PIXELS, BLOCK_OTHERS), tl.float32)
    for start in range(0, TAPS * CHANNELS, BLOCK_DEPTH):
        depth = tl.multiple_of(start, BLOCK_DEPTH) + tl.arange(0, BLOCK_DEPTH)
        patches = _patches(
            x, pixel, depth, PIXELS, N0, N1, N2, WIDTH, TAPS, CHANNELS, WIDE, TRANSPOSED
        )
        where, valid = _weight_place(depth, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)
        weights = tl.load(weight + where, mask=valid, other=0.0)
        total = tl.dot(patches, weights, total, input_precision=PRECISION)

    place = _place(pixel[:, None], other[None, :], N0 * N1 * N2, OTHERS, WIDE)
    inside = (pixel < PIXELS)[:, None] & (other < OTHERS)[None, :]
    if TRANSPOSED:
        if ACTIVATION == "tanh":
            value = tl.load(extra + place, mask=inside, other=0.0)
            total *= 1 - value * value
        elif ACTIVATION == "relu":
            total = tl.where(tl.load(extra + place, mask=inside, other=0.0) > 0, total, 0.0)
    else:
        if extra is not None:
            total += tl.load(extra + other, mask=other < OTHERS, other=0.0)[None, :]
        if ACTIVATION == "tanh":
            # The series keeps the relative accuracy that the quotient loses near zero.
            square = total * total
            series = total * (1 + square * (square * (2 / 15 - square * (17 / 315)) - 1 / 3))
            total = tl.where(square < 0.03, series, 1 - 2 / (tl.exp(2 * total) + 1))
        elif ACTIVATION == "relu":
            total = tl.where(total < 0, 0.0, total)
    tl.store(out + place, total, mask=inside)


@triton.jit
def weight_gradient(
    x, y, partial, STRIDE: tl.constexpr, SPLITS: tl.constexpr, BIASED: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PIXELS: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """The products of the patches of `x` with `y`, and the sum of `y`, over a share of pixels."""
    depth = tl.program_id(0) * BLOCK_DEPTH + tl.arange(0, BLOCK_DEPTH)
    other = tl.program_id(1) * BLOCK_OTHERS + tl.arange(0, BLOCK_OTHERS)
    split = tl.program_id(2).to(tl.int64 if HUGE else tl.int32)
    turns: tl.constexpr = (PIXELS + SPLITS * BLOCK_PIXELS - 1) // (SPLITS * BLOCK_PIXELS)
    total = tl.zeros((BLOCK_DEPTH, BLOCK_OTHERS), tl.float32)
    for turn in range(turns):
        pixel = (split * turns + turn) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
        patches = _patches(
            x, pixel, depth, PIXELS, N0, N1, N2, WIDTH, TAPS, CHANNELS, WIDE, TRANSPOSED
        )
        if BIASED:
            # One more row of depth, all ones, sums `y` in the same product.
            patches = tl.where((depth == TAPS * CHANNELS)[None, :], 1.0, patches)
        place = _place(pixel[:, None], other[None, :], N0 * N1 * N2, OTHERS, WIDE)
        inside = (pixel < PIXELS)[:, None] & (other < OTHERS)[None, :]
        values = tl.load(y + place, mask=inside, other=0.0)
        total = tl.dot(tl.trans(patches), values, total, input_precision=PRECISION)

    where, valid = _weight_place(depth, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)
    if BIASED:
        is_bias = (depth == TAPS * CHANNELS)[:, None]
        where = tl.where(is_bias, TAPS * CHANNELS * OTHERS + other[None, :], where)
        valid |= is_bias & (other < OTHERS)[None, :]
    tl.store(partial + tl.program_id(2).to(tl.int64) * STRIDE + where, total, mask=valid)
