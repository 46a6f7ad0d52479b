"""A product of two fields, cell by cell, with a fused path. It follows torch's autocast."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ncl.kernels.layers.convolution import convolve
from ncl.kernels.layers.fallback import (
    attempt,
    has_kernels,
    is_fusable,
    launcher,
    reference_gradients,
)
from ncl.kernels.layers.layer import Layer
from ncl.kernels.layers.precision import working_dtype

# The kernels hold all of a cell's channels in one tile.
_WIDEST = 128


def _reference(weight: Tensor, hidden: Tensor, factors: Tensor) -> Tensor:
    pointwise = weight.reshape(-1, *[1] * (hidden.ndim - 2), hidden.shape[1])
    coefficients = convolve(hidden, [Layer(pointwise)])
    return (coefficients.unflatten(1, weight.shape[:2]) * factors[:, None]).sum(2)


class _Bilinear(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        launch = launcher("bilinear", inputs[0])
        ctx.save_for_backward(*inputs)
        out = attempt("bilinear layers", launch.forward, *inputs)
        return _reference(*inputs) if out is None else out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        launch = launcher("bilinear", gradient)
        inputs, needed, found = ctx.saved_tensors, ctx.needs_input_grad, None
        if not torch.is_grad_enabled() and has_kernels(gradient):
            arguments = (*inputs, gradient, needed)
            found = attempt("gradients of bilinear layers", launch.backward, *arguments)
        return tuple(found or reference_gradients(_reference, inputs, needed, gradient))


def bilinear(weight: Tensor, hidden: Tensor, factors: Tensor) -> Tensor:
    """`sum(weight[o, f, h] * factors[:, f] * hidden[:, h])` over `f` and `h`.

    The factors and the result keep their precision under autocast.
    """
    shapes = [(hidden.shape[0], n, *hidden.shape[2:]) for n in weight.shape[1:]]
    fits = shapes == [factors.shape, hidden.shape] and max(weight.shape) <= _WIDEST
    if not (fits and is_fusable(hidden, [weight, factors])):
        return _reference(weight, hidden, factors)
    dtype = working_dtype(hidden)
    return _Bilinear.apply(weight.to(dtype), hidden.to(dtype), factors)
