"""The bilinear layer on a CPU, in blocks of cells that stay in the first cache."""

import ctypes
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ncl.kernels.compiler import c_backend

_SOURCE = """
#define BLOCK 64
#define EACH_CELL for (int i = 0; i < BLOCK; i++)

/* A field's strides are by member, channel and cell. Past its end, a block holds zeros. */
static void load(float block[][BLOCK], int channels, const float *field, const long long *strides,
                 long long member, long long first, int count) {
    field += member * strides[0] + first * strides[2];
    for (int c = 0; c < channels; c++) {
        for (int i = 0; i < count; i++) block[c][i] = field[c * strides[1] + i * strides[2]];
        for (int i = count; i < BLOCK; i++) block[c][i] = 0;
    }
}

void product(const long long *sizes, const long long *strides, int threads, const float *weight,
             const float *left, const float *factors, float *out) {
    const long long batch = sizes[0], cells = sizes[1];
    const int outputs = sizes[2], terms = sizes[3], lefts = sizes[4];
    #pragma omp parallel for collapse(2) num_threads(threads) if(threads > 1)
    for (long long member = 0; member < batch; member++)
    for (long long first = 0; first < cells; first += BLOCK) {
        const int count = cells - first < BLOCK ? cells - first : BLOCK;
        _Alignas(64) float of_left[lefts][BLOCK], of_factors[terms][BLOCK];
        load(of_left, lefts, left, strides, member, first, count);
        load(of_factors, terms, factors, strides + 3, member, first, count);
        for (int o = 0; o < outputs; o++) {
            float total[BLOCK] = {0};
            for (int f = 0; f < terms; f++) {
                const float *row = weight + (o * terms + f) * lefts;
                float sum[BLOCK] = {0};
                for (int h = 0; h < lefts; h++) {
                    #pragma omp simd
                    EACH_CELL sum[i] += row[h] * of_left[h][i];
                }
                #pragma omp simd
                EACH_CELL total[i] += sum[i] * of_factors[f][i];
            }
            float *to = out + (member * outputs + o) * cells + first;
            for (int i = 0; i < count; i++) to[i] = total[i];
        }
    }
}
"""
# Of the products that the weight's gradient sums, so many are formed at a time.
_NUMBERS = 2**18


def _product(weight: Tensor, left: Tensor, factors: Tensor) -> Tensor:
    out = torch.empty(len(left), len(weight), *left.shape[2:], dtype=torch.float32, device="cpu")
    fields = [field.float().flatten(2) for field in (left, factors)]
    sizes = (len(left), math.prod(left.shape[2:]), *weight.shape)
    tensors = [weight.float().contiguous(), *fields, out]
    c_backend.library(_SOURCE).product(
        (ctypes.c_longlong * 5)(*sizes),
        (ctypes.c_longlong * 6)(*fields[0].stride(), *fields[1].stride()),
        c_backend.threads_for(out),
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors),
    )
    return out


def forward(weight: Tensor, hidden: Tensor, factors: Tensor) -> Tensor:
    return _product(weight, hidden, factors)


def _of_weight(weight: Tensor, hidden: Tensor, factors: Tensor, gradient: Tensor) -> Tensor:
    total, cells = torch.zeros_like(weight, dtype=torch.float32), _NUMBERS // weight[..., 0].numel()
    fields = (
        x.float().transpose(0, 1).flatten(1).split(cells, 1) for x in (hidden, factors, gradient)
    )
    for of_hidden, of_factors, of_gradient in zip(*fields, strict=True):
        total += (of_gradient[:, None] * of_factors) @ of_hidden.T
    return total.to(weight.dtype)


def backward(
    weight: Tensor, hidden: Tensor, factors: Tensor, gradient: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    makers = (
        lambda: _of_weight(weight, hidden, factors, gradient),
        lambda: torch.empty_like(hidden).copy_(_product(weight.transpose(0, 2), gradient, factors)),
        lambda: _product(weight.transpose(0, 1), hidden, gradient),
    )
    return [make() if need else None for make, need in zip(makers, needed, strict=True)]
