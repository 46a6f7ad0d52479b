"""A network's input as its rounded part and the rest, laid out for a GPU's convolutions at once."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ncl.kernels.compiler.backends import backend_name
from ncl.kernels.layers.fallback import attempt, has_kernels, launcher
from ncl.kernels.layers.layer import WIDE
from ncl.kernels.layers.precision import leading_and_rest, working_dtype

_TILE = 2048


def _launch(kernel: Any, x: Tensor, out: Tensor) -> Tensor:
    (channels, others), cells = sorted([x.shape[1], out.shape[1]]), x[0, 0].numel()
    columns = 1 << (others - 1).bit_length()
    rows, pixels = max(1, _TILE // columns), len(x) * cells
    with torch.cuda.device_of(x):
        kernel[(math.ceil(pixels / rows),)](x, out, pixels, cells, channels, others, rows, columns)
    return out


class _Split(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
        from ncl.kernels.layers.exact_input_kernels import split_cells

        launch, ctx.shape, width = launcher("convolution", x), x.shape, 2 * x.shape[1]
        out = launch.new_field(x, width + -width % launch.channels_per_load(dtype), dtype)
        return _launch(split_cells, x.contiguous(), out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        from ncl.kernels.layers.exact_input_kernels import rests_of_cells

        if torch.is_grad_enabled() or not has_kernels(gradient):
            return gradient.narrow(1, ctx.shape[1], ctx.shape[1]), None
        cells = launcher("convolution", gradient).laid_out(gradient)
        return _launch(rests_of_cells, cells, cells.new_empty(ctx.shape, dtype=torch.float32)), None


def split(x: Tensor) -> Tensor:
    """Gives `leading_and_rest` of a float32 field, which may be rounded and padded with zeros."""
    has_kernel = backend_name(x) == "triton" and 2 * x.shape[1] >= WIDE
    found = attempt("exact inputs", _Split.apply, x, working_dtype(x)) if has_kernel else None
    return leading_and_rest(x) if found is None else found
