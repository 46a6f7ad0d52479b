"""A gated residual update, with a fused path for float32 on GPUs."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from ncl.kernels.compiler.backends import available, path_name
from ncl.kernels.layers.fallback import attempt

_GAIN, _EPSILON = 0.5, 1e-12


def _reference(x: Tensor, pair: Tensor) -> Tensor:
    p, q = pair.chunk(2, 1)
    gate = functional.rms_norm(q.movedim(1, -1), [q.shape[1]], eps=_EPSILON).movedim(-1, 1)
    return torch.addcmul(x, p, gate, value=_GAIN)


def _launch(field: Tensor, pair: Tensor, backward: bool) -> Tensor:
    from ncl.kernels.layers.gate_kernels import gate

    field, pair = (x.movedim(1, -1).contiguous() for x in (field, pair))
    out, channels = torch.empty_like(pair if backward else field), field.shape[-1]
    pixels, columns = field.numel() // channels, 1 << (channels - 1).bit_length()
    rows = max(1, 512 // columns)
    with torch.cuda.device_of(field):
        gate[(math.ceil(pixels / rows),)](
            field, pair, out, pixels, backward, _GAIN, _EPSILON, channels, rows, columns
        )
    return out.movedim(-1, 1)


class _Gate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, pair: Tensor) -> Tensor:
        ctx.save_for_backward(pair)
        out = attempt("gates", partial(_launch, backward=False), x, pair)
        return _reference(x, pair) if out is None else out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        [pair] = ctx.saved_tensors
        higher_order = torch.is_grad_enabled()
        if not ctx.needs_input_grad[1]:
            return gradient, None
        if not higher_order and available(gradient):
            of_pair = attempt("gradients of gates", partial(_launch, backward=True), gradient, pair)
            if of_pair is not None:
                return gradient, of_pair
        with torch.enable_grad():
            update = _reference(pair.new_zeros(()), pair)
        return gradient, *torch.autograd.grad(update, pair, gradient, create_graph=higher_order)


def add_gated(x: Tensor, pair: Tensor) -> Tensor:
    """`x + p * q / rms(q) / 2`, where `p` and `q` are the halves of the channels of `pair`."""
    fused = x.dtype == pair.dtype == torch.float32 and path_name(pair) == "triton"
    return _Gate.apply(x, pair) if fused else _reference(x, pair)
