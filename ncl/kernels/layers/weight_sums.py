"""The gradients of a stack's weights, summed over all its uses in a backward pass.

Nothing in that pass waits for them, so the fields of many small uses go into one large kernel.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from ncl.kernels.constants import constant
from ncl.kernels.layers import convolution_cpu
from ncl.kernels.layers.fallback import attempt, launcher
from ncl.kernels.layers.layer import Layer, gradient_places

# Each layer's sums start on a multiple of this, which lets the kernel store several at once.
_ALIGNMENT = 16
# Each use adds two arguments to a GPU's kernel. A Hopper card has three processors for each.
_MOST_USES = 44


def _pixels(x: Tensor) -> int:
    return x.numel() // x.shape[1]


def _starts(layouts: Sequence[tuple[torch.Size, bool]]) -> list[int]:
    sizes = (math.prod(shape) + is_biased * shape[0] * shape[1] for shape, is_biased in layouts)
    return [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]


def _all_places(*layouts: tuple[torch.Size, bool]) -> np.ndarray:
    starts = zip(layouts, _starts(layouts), strict=False)
    return np.concatenate([start + gradient_places(*layout) for layout, start in starts])


class _Sums:
    def __init__(self, parameters: Sequence[Any]) -> None:
        self._layers = list(map(Layer, parameters[::2], parameters[1::2]))
        self._sizes = [0 if tensor is None else tensor.numel() for tensor in parameters]
        self._layouts = [(layer.weight.shape, layer.bias is not None) for layer in self._layers]
        self._starts = _starts(self._layouts)
        self._waiting: dict[int, list[tuple[Tensor, Tensor, Tensor | None]]] = {}
        self._begun: set[int] = set()

    def add(self, index: int, x: Tensor, gradient: Tensor, scale: Tensor | None = None) -> None:
        """A layer's input, the gradient of its convolution, and in `halves` that one's scale."""
        if index in self._waiting:
            earlier, _, its_scale = self._waiting[index][0]
            if earlier.shape != x.shape or (its_scale is None) != (scale is None):
                self._sum(index)
        waiting = self._waiting.setdefault(index, [])
        waiting.append((x.detach(), gradient, scale))
        # Those that wait hold on to their memory.
        is_enough = len(waiting) * _pixels(x) >= launcher("convolution", x).ENOUGH_PIXELS
        if is_enough or len(waiting) == _MOST_USES:
            self._sum(index)

    def _sum(self, index: int) -> None:
        inputs, gradients, scales = zip(*self._waiting.pop(index), strict=True)
        launch = launcher("convolution", inputs[0])
        if not self._begun:
            splits = launch.gradient_splits(sum(map(_pixels, inputs)), self._starts[-1])
            self._partial = inputs[0].new_empty(splits, self._starts[-1], dtype=torch.float32)
        layer, adds = self._layers[index], index in self._begun
        partial = self._partial[:, self._starts[index] : self._starts[index + 1]]
        arguments = (inputs, gradients, layer, partial, adds, None if scales[0] is None else scales)
        if attempt("gradients of weights", launch.sum_products, *arguments) is None:
            convolution_cpu.sum_products(*arguments)
        self._begun.add(index)

    def totals(self) -> list[Tensor | None]:
        """Flat, for each weight and bias."""
        for index in list(self._waiting):
            self._sum(index)
        sums = self._partial.sum(0)[constant(_all_places, *self._layouts, like=self._partial)]
        parts = sums.to(self._layers[0].weight.dtype).split(self._sizes)
        return [part if i // 2 in self._begun else None for i, part in enumerate(parts)]


class Collected:
    """Each backward pass has its own sums, since one for the input alone never asks for them."""

    def __init__(self, parameters: Sequence[Tensor | None]) -> None:
        self._parameters = [p if p is None else p.detach() for p in parameters]
        self._passes: dict[int, _Sums] = {}

    def of_this_pass(self) -> _Sums:
        if (number := torch._C._current_graph_task_id()) not in self._passes:
            self._passes[number] = _Sums(self._parameters)
        return self._passes[number]

    def added_to(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        """`gradients` are those of the uses that plain torch has passed back through."""
        found = list(gradients)
        if sums := self._passes.pop(torch._C._current_graph_task_id(), None):
            for i, (total, p) in enumerate(zip(sums.totals(), self._parameters, strict=True)):
                if total is not None and p is not None:
                    other = found[i]
                    found[i] = total.view_as(p) if other is None else total.view_as(p) + other
        return found


class _Collect(Function):
    """The identity. Autograd comes back to it after every use of its results."""

    @staticmethod
    def forward(ctx: Any, collected: Collected, *parameters: Tensor | None) -> Any:
        ctx.collected = collected
        ctx.set_materialize_grads(False)
        return tuple(p if p is None else p.view_as(p) for p in parameters)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, *ctx.collected.added_to(gradients)


def collecting(
    parameters: Sequence[Tensor | None],
) -> tuple[Sequence[Tensor | None], Collected | None]:
    """Each layer's weight and bias, and where their uses leave what their gradients need."""
    if not (torch.is_grad_enabled() and any(p is not None and p.requires_grad for p in parameters)):
        return parameters, None
    collected = Collected(parameters)
    return _Collect.apply(collected, *parameters), collected
