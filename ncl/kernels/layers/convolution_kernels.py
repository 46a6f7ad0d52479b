"""Triton kernels for periodic convolutions, as matrix products over patches gathered on the fly.

The depth index of a patch runs over taps, then channels. A plane is a box with `N0 == 1`, and
`PLANES` counts the taps along that axis. `CHANNELS` are those of `x`, and `OTHERS` those of the
other field. Sums are in float32. Only a stack of `halves` has a `weight_scale` and `scales`.
"""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl

from ncl.kernels.layers.half_kernels import SCALE_LENGTH, TANH_UNIT, note_scale, units_of
from ncl.kernels.layers.layer import GATE_EPSILON, GATE_GAIN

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
    x, pixel, wanted, depth, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    TAPS0: tl.constexpr, TAPS1: tl.constexpr, TAPS2: tl.constexpr, CHANNELS: tl.constexpr,
    WIDE: tl.constexpr, TRANSPOSED: tl.constexpr, beyond=None,
):  # fmt: skip
    """With so many taps along each axis. Past the last tap it reads zeros, or from `beyond`."""
    tap = depth // CHANNELS
    moved = _move(pixel, tap, N2, TAPS2, TRANSPOSED) if TAPS2 > 1 else 0
    if TAPS1 > 1:
        moved += _move(pixel // N2, tap // TAPS2, N1, TAPS1, TRANSPOSED) * N2
    if TAPS0 > 1:
        plane: tl.constexpr = N1 * N2
        moved += _move(pixel // plane, tap // (TAPS1 * TAPS2), N0, TAPS0, TRANSPOSED) * plane
    if CHANNELS >= WIDE:
        moved *= CHANNELS
    place = place_of(pixel[:, None], (depth % CHANNELS)[None, :], N0 * N1 * N2, CHANNELS, WIDE)
    is_tap = (depth < TAPS0 * TAPS1 * TAPS2 * CHANNELS)[None, :]
    if beyond is None:
        patches = tl.load(x + (place + moved), mask=wanted[:, None] & is_tap, other=0.0)
    else:
        places = tl.where(is_tap, x + (place + moved), beyond + (depth % 8)[None, :])
        patches = tl.load(places, mask=wanted[:, None], other=0.0)
    return patches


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
def _columns(other, OTHERS: tl.constexpr, PAIRED: tl.constexpr):
    """The channel of each column. A gate's pairs lie side by side, and so in one thread."""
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
def _bias(extra, other, TRANSPOSED: tl.constexpr, OTHERS: tl.constexpr):
    bias = tl.zeros(other.shape, tl.float32)
    if extra is not None and not TRANSPOSED:
        bias = tl.load(extra + other, mask=other < OTHERS, other=0.0).to(tl.float32)
    return bias[None, :]


@triton.jit
def _activated(
    extra, pixel, wanted, other, ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr,
    CELLS: tl.constexpr, OTHERS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """Gives what a transpose takes its slopes from. It arrives while the products run."""
    values = 0.0
    if TRANSPOSED and ACTIVATION != "identity":
        place = place_of(pixel[:, None], other[None, :], CELLS, OTHERS, WIDE)
        values = tl.load(extra + place, mask=wanted[:, None] & (other < OTHERS)[None, :], other=0.0)
    return values


@triton.jit
def _finish(
    total, pixel, wanted, other, bias, activated, skip, out, pair, units, ACTIVATION: tl.constexpr,
    TRANSPOSED: tl.constexpr, CELLS: tl.constexpr, OTHERS: tl.constexpr, WIDE: tl.constexpr,
    SCALED: tl.constexpr,
):  # fmt: skip
    """Stores a tile of results, and gives their magnitudes."""
    if SCALED:
        total = total * units[0] * units[1]
    place = place_of(pixel[:, None], other[None, :], CELLS, OTHERS, WIDE)
    inside = wanted[:, None] & (other < OTHERS)[None, :]
    if TRANSPOSED:
        if skip is not None:
            total += tl.load(skip + place, mask=inside, other=0.0)
        if ACTIVATION == "tanh":
            value = activated.to(tl.float32)
            if SCALED:
                value *= TANH_UNIT
            total *= 1 - value * value
        elif ACTIVATION == "relu":
            total = tl.where(activated > 0, total, 0.0)
    else:
        total += bias
        if ACTIVATION == "rough_tanh":
            total = tl.inline_asm_elementwise(
                "tanh.approx.f32 $0, $1;", "=r,r", [total], tl.float32, is_pure=True, pack=1
            )
        elif ACTIVATION == "tanh":
            # The series keeps the relative accuracy that the quotient loses near zero.
            square = total * total
            series = total * (1 + square * (square * (2 / 15 - square * (17 / 315)) - 1 / 3))
            total = tl.where(square < 0.03, series, 1 - 2 / (tl.exp(2 * total) + 1))
        elif ACTIVATION == "relu":
            total = tl.where(total < 0, 0.0, total)
    if ACTIVATION == "gated":
        _store_gated(total, pixel, wanted, skip, out, pair, OTHERS)
    else:
        tl.store(out + place, total * (1 / units[2]) if SCALED else total, mask=inside)
    return tl.where(inside, tl.abs(total), 0.0)


@triton.jit
def correlate(
    x, weight, extra, skip, out, pair, weight_scale, scales,
    ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr,
    pixels, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, PLANES: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """A layer, where `extra` is its bias; or its transpose, where `extra` was its input.

    The transpose also passes back through the activation that produced that input. `skip` is
    what bypasses a gate, and `pair` keeps what enters one.
    """
    block = tl.program_id(0).to(tl.int64 if HUGE else tl.int32)
    pixel = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    column = tl.program_id(1) * BLOCK_OTHERS + tl.arange(0, BLOCK_OTHERS)
    other = _columns(column, OTHERS, ACTIVATION == "gated")
    total = tl.zeros((BLOCK_PIXELS, BLOCK_OTHERS), tl.float32)
    bias, units = _bias(extra, other, TRANSPOSED, OTHERS), units_of(x, out, weight_scale, scales)
    activated = _activated(
        extra, pixel, pixel < pixels, other, ACTIVATION, TRANSPOSED, N0 * N1 * N2, OTHERS, WIDE
    )
    taps: tl.constexpr = PLANES * WIDTH * WIDTH
    for start in range(0, taps * CHANNELS, BLOCK_DEPTH):
        depth = tl.multiple_of(start, BLOCK_DEPTH) + tl.arange(0, BLOCK_DEPTH)
        patches = _patches(
            x, pixel, pixel < pixels, depth, N0, N1, N2, PLANES, WIDTH, WIDTH, CHANNELS, WIDE,
            TRANSPOSED,
        )  # fmt: skip
        where, valid = _weight_place(depth, other, taps, CHANNELS, OTHERS, TRANSPOSED)
        weights = tl.load(weight + where, mask=valid, other=0.0)
        total = tl.dot(patches, weights, total, input_precision=PRECISION)
    magnitudes = _finish(
        total, pixel, pixel < pixels, other, bias, activated, skip, out, pair, units,
        ACTIVATION, TRANSPOSED, N0 * N1 * N2, OTHERS, WIDE, weight_scale is not None,
    )  # fmt: skip
    if scales is not None:
        note_scale(scales + SCALE_LENGTH, units[2], magnitudes)


@triton.jit
def _row_weights(
    weight, depth, row, other, WIDTH: tl.constexpr, PLANES: tl.constexpr, CHANNELS: tl.constexpr,
    OTHERS: tl.constexpr, TRANSPOSED: tl.constexpr,
):  # fmt: skip
    """Each column has its channel and its `row` of taps, counted from the first that is read."""
    taps: tl.constexpr = PLANES * WIDTH * WIDTH
    tap = depth // (WIDTH * CHANNELS) * (WIDTH * WIDTH) + depth // CHANNELS % WIDTH
    whole = (taps - 1 - tap if TRANSPOSED else tap) * CHANNELS + depth % CHANNELS
    where, _ = _weight_place(whole, other, taps, CHANNELS, OTHERS, TRANSPOSED)
    where += row * (-WIDTH * OTHERS if TRANSPOSED else WIDTH * CHANNELS)
    valid = (depth < PLANES * WIDTH * CHANNELS)[:, None] & (other < OTHERS)[None, :]
    return tl.load(weight + where, mask=valid, other=0.0)


@triton.jit
def _march_weights(
    weight, depth, ACTIVATION: tl.constexpr, WIDTH: tl.constexpr, PLANES: tl.constexpr,
    CHANNELS: tl.constexpr, OTHERS: tl.constexpr, BLOCK_OTHERS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):  # fmt: skip
    """Of the first row of taps, and of the other two or four side by side."""
    column = tl.arange(0, (WIDTH - 1) * BLOCK_OTHERS)
    rows = (1 + column // BLOCK_OTHERS)[None, :]
    first = _columns(tl.arange(0, BLOCK_OTHERS), OTHERS, ACTIVATION == "gated")
    later = _columns(column % BLOCK_OTHERS, OTHERS, ACTIVATION == "gated")
    return (
        _row_weights(weight, depth, 0, first, WIDTH, PLANES, CHANNELS, OTHERS, TRANSPOSED),
        _row_weights(weight, depth, rows, later, WIDTH, PLANES, CHANNELS, OTHERS, TRANSPOSED),
    )


@triton.jit
def _halves(x):
    return tl.split(tl.permute(tl.reshape(x, (x.shape[0], 2, x.shape[1] // 2)), (0, 2, 1)))


@triton.jit(do_not_specialize=["rows"])
def march(
    x, weight, extra, skip, out, pair, weight_scale, scales,
    ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr,
    pixels, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, PLANES: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr, rows,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, LAST_DEPTH: tl.constexpr,
    BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """As `correlate` for a width of 3 or 5, with fewer loads and the weights kept at hand.

    A block walks along the second-last axis, and each row that it reads serves `WIDTH` results.
    A row's depth is one tile or two.
    """
    block = tl.program_id(0).to(tl.int64 if HUGE else tl.int32)
    lane = block * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    top, inside = lane // N2 * (N1 * N2) + lane % N2, lane < pixels // N1
    other = _columns(tl.arange(0, BLOCK_OTHERS), OTHERS, ACTIVATION == "gated")
    depth = tl.arange(0, BLOCK_DEPTH)
    weights = _march_weights(
        weight, depth, ACTIVATION, WIDTH, PLANES, CHANNELS, OTHERS, BLOCK_OTHERS, TRANSPOSED
    )
    if LAST_DEPTH:
        last = tl.arange(BLOCK_DEPTH, BLOCK_DEPTH + LAST_DEPTH)
        last_weights = _march_weights(
            weight, last, ACTIVATION, WIDTH, PLANES, CHANNELS, OTHERS, BLOCK_OTHERS, TRANSPOSED
        )

    bias, units = _bias(extra, other, TRANSPOSED, OTHERS), units_of(x, out, weight_scale, scales)
    largest = tl.zeros((BLOCK_PIXELS, BLOCK_OTHERS), tl.float32)
    first = tl.program_id(1).to(block.dtype) * rows
    unfinished = ()
    for _ in tl.static_range(WIDTH - 1):
        unfinished += (tl.zeros((BLOCK_PIXELS, BLOCK_OTHERS), tl.float32),)
    for step in range(rows + WIDTH - 1):
        done = first + step - (WIDTH - 1)
        pixel, wanted = top + done * N2, inside & (done >= first) & (done < N1)
        activated = _activated(
            extra, pixel, wanted, other, ACTIVATION, TRANSPOSED, N0 * N1 * N2, OTHERS, WIDE
        )
        row = x + (first + step + WIDTH * N1 - WIDTH // 2) % N1 * (N2 * CHANNELS)
        values = _patches(
            row, top, inside, depth, N0, N1, N2, PLANES, 1, WIDTH, CHANNELS, WIDE, False
        )
        begun = tl.dot(values, weights[0], input_precision=PRECISION)
        joint = tl.dot(values, weights[1], input_precision=PRECISION)
        if LAST_DEPTH:
            values = _patches(
                row, top, inside, last, N0, N1, N2, PLANES, 1, WIDTH, CHANNELS, WIDE, False
            )
            begun = tl.dot(values, last_weights[0], begun, input_precision=PRECISION)
            joint = tl.dot(values, last_weights[1], joint, input_precision=PRECISION)
        parts = _halves(joint)
        if WIDTH == 5:
            parts = _halves(parts[0]) + _halves(parts[1])
        total = unfinished[WIDTH - 2] + parts[WIDTH - 2]
        # Reading the product makes Triton wait for it. If it were in flight as the sums move up,
        # ptxas would run all products one at a time.
        moved_up = (tl.fma(begun, 1.0, 0.0),)
        for index in tl.static_range(WIDTH - 2):
            moved_up += (unfinished[index] + parts[index],)
        unfinished = moved_up
        magnitudes = _finish(
            total, pixel, wanted, other, bias, activated, skip, out, pair, units,
            ACTIVATION, TRANSPOSED, N0 * N1 * N2, OTHERS, WIDE, weight_scale is not None,
        )  # fmt: skip
        if scales is not None:
            largest = tl.maximum(largest, magnitudes)
    if scales is not None:
        note_scale(scales + SCALE_LENGTH, units[2], largest)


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
def _chosen(fields, index):
    field = fields[0]
    for other in tl.static_range(1, len(fields)):
        field = tl.where(index == other, fields[other], field)
    return field


@triton.jit(do_not_specialize=["adds"])
def weight_gradient(
    inputs, gradients, scales, partial, stride, adds, ones,
    pixels, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    WIDTH: tl.constexpr, PLANES: tl.constexpr, CHANNELS: tl.constexpr, OTHERS: tl.constexpr,
    WIDE: tl.constexpr, HUGE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr, BLOCK_OTHERS: tl.constexpr,
):  # fmt: skip
    """Sums the products over a share of the pixels, and writes or `adds` them to `partial`.

    `inputs` and `gradients` hold a field for each use of the layer, so that none need be copied.
    In a stack of `halves`, `scales` holds that of each gradient.
    The splits form teams, which share out the uses, and a team's members share out the pixels.

    The gradient is shifted along the second-last axis and the input along the others, which takes
    far fewer loads than shifting one of them along all. For a bias, one more row of depth reads
    eight `ones`, and so sums the gradient in the same product. Setting that row afterwards would
    take the tile through the registers, and a fifth more time.
    """
    depth = tl.program_id(0) * BLOCK_DEPTH + tl.arange(0, BLOCK_DEPTH)
    column = tl.program_id(1) * BLOCK_OTHERS + tl.arange(0, BLOCK_OTHERS)
    split, teams = tl.program_id(2), tl.minimum(len(inputs), tl.num_programs(2))
    members = tl.num_programs(2) // teams
    first_use = tl.where(split < teams * members, split // members, len(inputs))
    member = (split % members).to(tl.int64 if HUGE else tl.int32)
    turns = tl.cdiv(pixels, members * BLOCK_PIXELS)
    deepest: tl.constexpr = PLANES * WIDTH * CHANNELS
    place = partial + split.to(tl.int64) * stride + (depth[:, None] * (WIDTH * OTHERS) + column)
    valid = (depth < deepest + (ones is not None))[:, None] & (column < WIDTH * OTHERS)[None, :]
    total = tl.load(place, mask=valid & (adds != 0), other=0.0)
    for use in range(first_use, len(inputs), teams):
        x, gradient = _chosen(inputs, use), _chosen(gradients, use)
        part = total if scales is None else tl.zeros(total.shape, tl.float32)
        for turn in range(turns):
            pixel = (member * turns + turn) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
            wanted = pixel < pixels
            patches = _patches(
                x, pixel, wanted, depth, N0, N1, N2, PLANES, 1, WIDTH, CHANNELS, WIDE, False, ones
            )
            pushes = _patches(
                gradient, pixel, wanted, column, N0, N1, N2, 1, WIDTH, 1, OTHERS, WIDE, True
            )
            if patches.dtype != pushes.dtype:
                patches, pushes = patches.to(tl.float32), pushes.to(tl.float32)
            part = tl.dot(tl.trans(patches), pushes, part, input_precision=PRECISION)
        if scales is None:
            total = part
        else:
            if x.dtype.element_ty == tl.float16:
                part *= tl.where(depth == deepest, 1.0, TANH_UNIT)[:, None]
            total += part * tl.load(_chosen(scales, use))
    tl.store(place, total, mask=valid)
