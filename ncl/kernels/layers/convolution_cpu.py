"""Periodic convolutions on a CPU: the library's, with channels last, and activations in C.

The library is near the processor's peak. What plain torch loses, it loses around it: in padding,
in the padding's gradient, in the many passes of a gate, and in a slow tanh.
"""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ncl.kernels.compiler import c_backend
from ncl.kernels.constants import constant
from ncl.kernels.layers.layer import (
    ACTIVATIONS,
    GATE_EPSILON,
    GATE_GAIN,
    TANH_UNIT,
    WIDE,
    Layer,
    gradient_places,
)

# Fields that wait for more would leave the cache.
ENOUGH_PIXELS = 2**12

_NUMBERS = {
    torch.float32: """
typedef float number;
#define widened(x) (x)
#define rounded(x) (x)
""",
    torch.bfloat16: """
typedef unsigned short number;
typedef union { float value; unsigned bits; } word;
static inline float widened(number x) { return (word){.bits = (unsigned)x << 16}.value; }
static inline number rounded(float x) {
    unsigned bits = (word){.value = x}.bits;
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
""",
}
_GATES = """
#define EACH_CHANNEL for (int c = 0; c < CHANNELS; c++)

static inline float inverse_rms(const number *q) {
    float sum = 0;
    #pragma omp simd reduction(+ : sum)
    EACH_CHANNEL sum += widened(q[c]) * widened(q[c]);
    return 1 / __builtin_sqrtf(sum / CHANNELS + EPSILON);
}

void gate(long long pixels, int threads, const number *pair, const number *x, number *out) {
    #pragma omp parallel for num_threads(threads) if(threads > 1)
    for (long long at = 0; at < pixels * CHANNELS; at += CHANNELS) {
        const number *p = pair + 2 * at, *q = p + CHANNELS;
        float scale = GAIN * inverse_rms(q);
        #pragma omp simd
        EACH_CHANNEL
            out[at + c] = rounded(widened(x[at + c]) + widened(p[c]) * (widened(q[c]) * scale));
    }
}

void gradient(long long pixels, int threads, const number *pair, const number *g, number *out) {
    #pragma omp parallel for num_threads(threads) if(threads > 1)
    for (long long at = 0; at < pixels * CHANNELS; at += CHANNELS) {
        const number *p = pair + 2 * at, *q = p + CHANNELS;
        float scale = inverse_rms(q), along = 0;
        #pragma omp simd reduction(+ : along)
        EACH_CHANNEL along += widened(g[at + c]) * widened(p[c]) * (widened(q[c]) * scale);
        along /= CHANNELS;
        #pragma omp simd
        EACH_CHANNEL {
            float of_gate = widened(g[at + c]), unit = widened(q[c]) * scale;
            out[2 * at + c] = rounded(GAIN * of_gate * unit);
            out[2 * at + CHANNELS + c] =
                rounded(GAIN * scale * (of_gate * widened(p[c]) - unit * along));
        }
    }
}
"""
# It is t / (t + 2), where t is exp(2 |x|) - 1. That is 2^n (exp(r) - 1) + 2^n - 1 with a small r.
_TANH = """
void tanh_in_place(long long count, int threads, number *x) {
    #pragma omp parallel for simd num_threads(threads) if(parallel: threads > 1)
    for (long long at = 0; at < count; at++) {
        float value = widened(x[at]), twice = 2 * __builtin_fabsf(value);
        int n = (twice < 20 ? twice : 20) * 1.442695f + 0.5f;
        float r = (twice > 20 ? 20 : twice) - n * 0.693359375f + n * 2.1219444e-4f;
        float tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
        float series = r + r * r * (1 / 2.f + r * (1 / 6.f + r * tail));
        float power = (union { int bits; float value; }){.bits = (n + 127) << 23}.value;
        float t = power * series + (power - 1);
        x[at] = rounded(__builtin_copysignf(t / (t + 2), value));
    }
}
"""


def channels_per_load(dtype: torch.dtype) -> int:
    return 1


def _channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def _run(kernel: str, pair: Tensor, field: Tensor, like: Tensor) -> Tensor:
    channels, out = field.shape[1], torch.empty_like(_channels_last(like))
    defined = {"CHANNELS": channels, "GAIN": f"{GATE_GAIN}f", "EPSILON": f"{GATE_EPSILON}f"}
    header = "".join(f"#define {name} {value}\n" for name, value in defined.items())
    tensors = [_channels_last(pair), _channels_last(field), out]
    getattr(c_backend.library(header + _NUMBERS[pair.dtype] + _GATES), kernel)(
        ctypes.c_longlong(field.numel() // channels),
        c_backend.threads_for(field),
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors),
    )
    return out


def _tanh(x: Tensor) -> Tensor:
    """Overwrites a tensor that has no gaps in memory."""
    c_backend.library(_NUMBERS[x.dtype] + _TANH).tanh_in_place(
        ctypes.c_longlong(x.numel()), c_backend.threads_for(x), ctypes.c_void_p(x.data_ptr())
    )
    return x


def _slabs(x: Tensor) -> int:
    """On a CPU torch gives a lone 3D field to a plain loop, six times as slow as for a batch."""
    return 2 if x.is_cpu and x.ndim == 5 and len(x) == 1 and x.shape[2] % 2 == 0 else 1


def _in_members(x: Tensor, count: int) -> Tensor:
    """The same cells, cut or joined along the first axis into so many members."""
    return x.movedim(1, -1).reshape(count, -1, *x.shape[3:], x.shape[1]).movedim(-1, 1)


def _wrapped_cells(shape: Sequence[int], radius: int, slabs: int) -> np.ndarray:
    cells = np.pad(np.arange(math.prod(shape)).reshape(shape), radius, "wrap")
    depth = shape[0] // slabs
    return np.stack([cells[i * depth : (i + 1) * depth + 2 * radius] for i in range(slabs)])


def _padded(x: Tensor, weight: Tensor) -> Tensor:
    cells = constant(_wrapped_cells, x.shape[2:], weight.shape[1] // 2, _slabs(x), like=x)
    picked = x.movedim(1, -1).flatten(1, -2).index_select(1, cells.flatten())
    return picked.unflatten(1, cells.shape).flatten(0, 1).movedim(-1, 1)


def _for_the_library(x: Tensor) -> Tensor:
    """Without instructions for bfloat16, it takes 3 to 100 times as long as for float32."""
    return x if x.is_cuda or torch.cpu.get_capabilities().get("avx512_bf16") else x.float()


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    conv = functional.conv2d if x.ndim == 4 else functional.conv3d
    padded, weight = map(_for_the_library, (_padded(x, weight), weight.movedim(-1, 1)))
    with torch.autocast("cpu", enabled=False):
        out = conv(padded, weight, None if bias is None else _for_the_library(bias)).to(x.dtype)
    return out if _slabs(x) == 1 else _in_members(out, 1)


def forward(x: Tensor, layer: Layer, keeps_pair: bool) -> tuple[Tensor, Tensor | None]:
    """The layer's result, and what entered its gate."""
    convolved = _convolved(x, layer.weight, layer.bias)
    if layer.activation == "gated":
        return _run("gate", convolved, x, like=x), convolved
    if layer.activation == "tanh":
        return _tanh(convolved), None
    return ACTIVATIONS[layer.activation](convolved), None


def backward(
    x: Tensor, pair: Tensor | None, weight: Tensor, gradient: Tensor, before: str | None
) -> tuple[Tensor, Tensor | None]:
    """The gradient of a layer's convolution, from that which comes to its gate or to itself.

    With `before`, the activation that made `x`, it also gives what comes to the layer before.
    """
    inner = gradient if pair is None else _run("gradient", pair, gradient, like=pair)
    if before is None:
        return inner, None
    out = _convolved(inner, weight.flip(tuple(range(1, x.ndim - 1))).transpose(0, -1).contiguous())
    if pair is not None:
        out += gradient
    if before == "tanh":
        return inner, torch.ops.aten.tanh_backward(out, x)
    return inner, out.mul_(x > 0) if before == "relu" else out


def gradient_splits(pixels: int, parameters: int) -> int:
    return 1


def _joined(fields: Sequence[Tensor]) -> Tensor:
    if len(fields) == 1:
        return fields[0]
    # In the order of their memory, which torch copies fastest.
    last = -1 if fields[0].shape[1] >= WIDE else 1
    return torch.cat([field.movedim(1, last) for field in fields]).movedim(last, 1)


def sum_products(
    inputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
    layer: Layer,
    partial: Tensor,
    adds: bool,
    scales: Sequence[Tensor] | None = None,
) -> Tensor:
    """Writes or adds the layer's gradients, as the GPU's kernel does. It works on any device."""
    if scales is not None:
        inputs = [x.float() * TANH_UNIT if x.dtype == torch.float16 else x for x in inputs]
        gradients = [g.float() * scale[0] for g, scale in zip(gradients, scales, strict=True)]
    x, gradient = _joined(inputs), _joined(gradients)
    weight, is_biased = layer.weight, layer.bias is not None
    ones, zeros = ([n] * (x.ndim - 2) for n in (1, 0))
    gradient = _channels_last(gradient) if _slabs(x) == 1 else _in_members(gradient, _slabs(x))
    given = (gradient, _padded(x, weight), weight.movedim(-1, 1))
    _, of_weight, of_bias = torch.ops.aten.convolution_backward(
        *map(_for_the_library, given), [len(weight)],
        ones, zeros, ones, False, zeros, 1, [False, True, is_biased],
    )  # fmt: skip
    flat = of_weight.movedim(1, -1).flatten()
    flat = torch.cat([flat, of_bias]) if is_biased else flat
    places = constant(gradient_places, weight.shape, is_biased, like=partial)
    (partial if adds else partial.zero_())[0, places] += flat
    return partial
