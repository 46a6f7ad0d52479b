"""The Triton kernel of the gated residual update, on fields with their channels last."""

# mypy: ignore-errors
# Triton compiles this function from its source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["pixels"])
def gate(
    field, pair, out, pixels, BACKWARD: tl.constexpr, GAIN: tl.constexpr, EPSILON: tl.constexpr,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The updated `field`; or the gradient of `pair`, where `field` is that of the update."""
    pixel = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    channel = tl.arange(0, COLUMNS)[None, :]
    inside = (pixel < pixels) & (channel < CHANNELS)
    single, double = pixel * CHANNELS + channel, pixel * (2 * CHANNELS) + channel
    x = tl.load(field + single, mask=inside, other=0.0)
    p = tl.load(pair + double, mask=inside, other=0.0)
    q = tl.load(pair + double + CHANNELS, mask=inside, other=0.0)
    scale = tl.rsqrt(tl.sum(q * q, 1) / CHANNELS + EPSILON)[:, None]
    q *= scale
    if BACKWARD:
        pull = GAIN * x * p
        along = (tl.sum(pull * q, 1) / CHANNELS)[:, None]
        tl.store(out + double, GAIN * x * q, mask=inside)
        tl.store(out + double + CHANNELS, scale * (pull - along * q), mask=inside)
    else:
        tl.store(out + single, x + GAIN * p * q, mask=inside)
