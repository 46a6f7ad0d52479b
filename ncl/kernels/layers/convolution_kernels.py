"""Triton kernels for periodic convolutions, as matrix products over patches gathered on the fly.

The depth index of a patch runs over taps, then channels. A plane is a box with `N0 == 1`.
`OTHERS` counts the channels of the field that is not shifted. Sums are in float32.
"""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl

from ncl.kernels.layers.convolution import GATE_EPSILON, GATE_GAIN

_GAIN, _EPSILON = tl.constexpr(GATE_GAIN), tl.constexpr(GATE_EPSILON)


@triton.jit
def place_of(pixel, channel, CELLS: tl.constexpr, CHANNELS: tl.constexpr, WIDE: tl.constexpr):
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
    place = place_of(pixel[:, None], (depth % CHANNELS)[None, :], N0 * N1 * N2, CHANNELS, WIDE)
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
def _columns(block, OTHERS: tl.constexpr, BLOCK_OTHERS: tl.constexpr, PAIRED: tl.constexpr):
    """The channel of each column. A gate's pairs lie side by side, and so in one thread."""
    other = block * BLOCK_OTHERS + tl.arange(0, BLOCK_OTHERS)
    if PAIRED:
        other = tl.where(other < OTHERS, other // 2 + other % 2 * (OTHERS // 2), OTHERS)
    return other


@triton.jit
def _store_gated(total, pixel, wanted, skip, out, pair, OTHERS: tl.constexpr):
    half: tl.constexpr = OTHERS // 2
    columns: tl.constexpr = total.shape[1] // 2
    p, q = tl.split(tl.reshape(total, (total.shape[0], columns, 2)))
    channel = tl.arange(0, columns)[None, :]
    inside = wanted[:, None] & (channel < half)
    if pair is not None:
        tl.store(pair + (pixel[:, None] * OTHERS + channel), p, mask=inside)
        tl.store(pair + (pixel[:, None] * OTHERS + channel + half), q, mask=inside)
    scale = _GAIN * tl.rsqrt(tl.sum(q * q, 1) / half + _EPSILON)
    place = pixel[:, None] * half + channel
    x = tl.load(skip + place, mask=inside, other=0.0)
    tl.store(out + place, x + p * q * scale[:, None], mask=inside)


@triton.jit
def _finish(
    total, pixel, wanted, other, extra, skip, out, pair, ACTIVATION: tl.constexpr,
    TRANSPOSED: tl.constexpr, CELLS: tl.constexpr, OTHERS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    place = place_of(pixel[:, None], other[None, :], CELLS, OTHERS, WIDE)
    inside = wanted[:, None] & (other < OTHERS)[None, :]
    if TRANSPOSED:
        if skip is not None:
            total += tl.load(skip + place, mask=inside, other=0.0)
        if ACTIVATION == "tanh":
            value = tl.load(extra + place, mask=inside, other=0.0).to(tl.float32)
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
    if ACTIVATION == "gated":
        _store_gated(total, pixel, wanted, skip, out, pair, OTHERS)
    else:
        tl.store(out + place, total, mask=inside)


@triton.jit
def correlate(
    x, weight, extra, skip, out, pair, ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr,
    PIXELS: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """A layer, where `extra` is its bias; or its transpose, where `extra` was its input.

    The transpose also passes back through the activation that produced that input. `skip` is
    what bypasses a gate, and `pair` keeps what enters one.
    """
    block = tl.program_id(0).to(tl.int64 if HUGE else tl.int32)
    pixel = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    other = _columns(tl.program_id(1), OTHERS, BLOCK_OTHERS, ACTIVATION == "gated")
    total = tl.zeros((BLOCK_PIXELS, BLOCK_OTHERS), tl.float32)
    for start in range(0, TAPS * CHANNELS, BLOCK_DEPTH):
        depth = tl.multiple_of(start, BLOCK_DEPTH) + tl.arange(0, BLOCK_DEPTH)
        patches = _patches(
            x, pixel, depth, PIXELS, N0, N1, N2, WIDTH, TAPS, CHANNELS, WIDE, TRANSPOSED
        )
        where, valid = _weight_place(depth, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)
        weights = tl.load(weight + where, mask=valid, other=0.0)
        total = tl.dot(patches, weights, total, input_precision=PRECISION)
    _finish(
        total, pixel, pixel < PIXELS, other, extra, skip, out, pair,
        ACTIVATION, TRANSPOSED, N0 * N1 * N2, OTHERS, WIDE,
    )  # fmt: skip


@triton.jit
def _row_weights(
    weight, depth, other, TAPS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):  # fmt: skip
    """For the results ahead of a row, level with it and behind it."""
    found = ()
    for row in tl.static_range(3):
        tap = depth // CHANNELS // 3 * 9 + 3 * row + depth // CHANNELS % 3
        whole = (TAPS - 1 - tap if TRANSPOSED else tap) * CHANNELS + depth % CHANNELS
        where, _ = _weight_place(whole, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)
        valid = (depth < TAPS // 3 * CHANNELS)[:, None] & (other < OTHERS)[None, :]
        found += (tl.load(weight + where, mask=valid, other=0.0),)
    return found


@triton.jit
def _add_row(
    sums, row, weights, lane, depth, PIXELS: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr,
    N2: tl.constexpr, TAPS: tl.constexpr, CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    tap = depth // CHANNELS
    pixel = (lane // N2 * (N1 * N2) + lane % N2)[:, None] + _move(lane, tap, N2, 3, False)
    if N0 > 1:
        pixel += _move(lane // N2, tap // 3, N0, 3, False) * (N1 * N2)
    inside = (lane < PIXELS // N1)[:, None] & (depth < TAPS // 3 * CHANNELS)[None, :]
    values = tl.load(row + (pixel * CHANNELS + (depth % CHANNELS)[None, :]), mask=inside, other=0.0)
    return (
        tl.dot(values, weights[0], sums[0], input_precision=PRECISION),
        tl.dot(values, weights[1], sums[1], input_precision=PRECISION),
        tl.dot(values, weights[2], sums[2], input_precision=PRECISION),
    )


@triton.jit
def march(
    x, weight, extra, skip, out, pair, ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr,
    PIXELS: tl.constexpr, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr, ROWS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, LAST_DEPTH: tl.constexpr,
    BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """As `correlate` for a width of 3, with a third of its loads and the weights kept at hand.

    A block walks along the second-last axis, and each row that it reads serves three results.
    A row's depth is one tile or two.
    """
    block = tl.program_id(0).to(tl.int64 if HUGE else tl.int32)
    lane = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    other = _columns(0, OTHERS, BLOCK_OTHERS, ACTIVATION == "gated")
    depth = tl.arange(0, BLOCK_DEPTH)
    weights = _row_weights(weight, depth, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)
    if LAST_DEPTH:
        last = tl.arange(BLOCK_DEPTH, BLOCK_DEPTH + LAST_DEPTH)
        last_weights = _row_weights(weight, last, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)

    first = tl.program_id(1).to(block.dtype) * ROWS
    zeros = tl.zeros((BLOCK_PIXELS, BLOCK_OTHERS), tl.float32)
    level, behind = zeros, zeros
    for step in range(ROWS + 2):
        row, sums = x + (first + step + N1 - 1) % N1 * (N2 * CHANNELS), (zeros, level, behind)
        if LAST_DEPTH:
            sums = _add_row(
                sums, row, last_weights, lane, last, PIXELS, N0, N1, N2, TAPS, CHANNELS, PRECISION
            )
        level, behind, total = _add_row(
            sums, row, weights, lane, depth, PIXELS, N0, N1, N2, TAPS, CHANNELS, PRECISION
        )
        # Reading the sums makes Triton wait for them. If a product were in flight as they move up,
        # ptxas would run all products one at a time.
        level, behind = level + 0.0, behind + 0.0
        done = first + step - 2
        wanted = (lane < PIXELS // N1) & (step >= 2) & (done < N1)
        _finish(
            total, (lane // N2 * N1 + done) * N2 + lane % N2, wanted, other,
            extra, skip, out, pair, ACTIVATION, TRANSPOSED, N0 * N1 * N2, OTHERS, WIDE,
        )  # fmt: skip


@triton.jit(do_not_specialize=["pixels"])
def gate_gradient(
    gradient, pair, out, pixels, CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """That of `pair`, from that of the gate's result."""
    pixel = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    channel = tl.arange(0, COLUMNS)[None, :]
    inside = (pixel < pixels) & (channel < CHANNELS)
    single, double = pixel * CHANNELS + channel, pixel * (2 * CHANNELS) + channel
    push = _GAIN * tl.load(gradient + single, mask=inside, other=0.0).to(tl.float32)
    p = tl.load(pair + double, mask=inside, other=0.0).to(tl.float32)
    q = tl.load(pair + double + CHANNELS, mask=inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(q * q, 1) / CHANNELS + _EPSILON)[:, None]
    q *= scale
    pull = push * p
    along = (tl.sum(pull * q, 1) / CHANNELS)[:, None]
    tl.store(out + double, push * q, mask=inside)
    tl.store(out + double + CHANNELS, scale * (pull - along * q), mask=inside)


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
            ones = tl.full(patches.shape, 1, patches.dtype)
            patches = tl.where((depth == TAPS * CHANNELS)[None, :], ones, patches)
        place = place_of(pixel[:, None], other[None, :], N0 * N1 * N2, OTHERS, WIDE)
        inside = (pixel < PIXELS)[:, None] & (other < OTHERS)[None, :]
        values = tl.load(y + place, mask=inside, other=0.0)
        total = tl.dot(tl.trans(patches), values, total, input_precision=PRECISION)

    where, valid = _weight_place(depth, other, TAPS, CHANNELS, OTHERS, TRANSPOSED)
    if BIASED:
        is_bias = (depth == TAPS * CHANNELS)[:, None]
        where = tl.where(is_bias, TAPS * CHANNELS * OTHERS + other[None, :], where)
        valid |= is_bias & (other < OTHERS)[None, :]
    tl.store(partial + tl.program_id(2).to(tl.int64) * STRIDE + where, total, mask=valid)
