"""Sparse linear maps between lines of cells, each as one kernel on a GPU.

A field `(batch, ...)` is read as `(batch, line, z)`. Torch needs a dozen kernels for the gradient
of a gather, and a small grid spends its time on their number alone.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.constants import constant

_BLOCK = 128


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Each entry adds its weight times the line `column` to the line `row`.

    It reads that line `shift` cells further along the periodic z, by -1, 0 or 1. All broadcast.
    """

    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    shifts: np.ndarray | int = 0

    @cached_property
    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self.shape[::-1], self.columns, self.rows, self.weights, -self.shifts)

    @cached_property
    def by_row(self) -> dict[str, np.ndarray]:
        """Gives the rows that have entries, and pads those to `(row, entry)`.

        So each row gathers its own sum, and no two threads add to one place.
        """
        rows, *entries = np.broadcast_arrays(self.rows, self.columns, self.weights, self.shifts)
        is_used = entries[1] != 0
        order = np.argsort(rows[is_used], kind="stable")
        used, firsts, place = np.unique(
            rows[is_used][order], return_index=True, return_inverse=True
        )
        slot, found = np.arange(len(place)) - firsts[place], {"rows": used}
        for name, values in zip(("columns", "weights", "shifts"), entries, strict=True):
            own = values[is_used][order]
            # A padding repeats its row's first line, so that it brings in no other's infinity.
            padding = own[firsts] * (name != "weights")
            found[name] = padding[:, None].repeat(slot.max(initial=0) + 1, 1)
            found[name][place, slot] = own
        return found


def _table(matrix: SparseMatrix, name: str) -> np.ndarray:
    return matrix.by_row[name]


def _tables(matrix: SparseMatrix, like: Tensor) -> list[Tensor]:
    return [constant(_table, matrix, name, like=like) for name in matrix.by_row]


def _depth(matrix: SparseMatrix, x: Tensor) -> int:
    return math.prod(x.shape[1:]) // matrix.shape[1]


def _add_by_torch(out: Tensor, matrix: SparseMatrix, x: Tensor) -> Tensor:
    (rows, columns, weights, shifts), depth = _tables(matrix, x), _depth(matrix, x)
    lines = x.reshape(len(x), matrix.shape[1], depth)[:, columns]
    if np.any(matrix.shifts):
        places = (torch.arange(depth, device=x.device) + shifts[..., None]) % depth
        lines = lines.gather(3, places.expand(lines.shape))
    sums = (lines * weights[..., None]).sum(2)
    out.view(len(x), matrix.shape[0], depth).index_add_(1, rows, sums)
    return out


class _AddProduct(Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, matrix: SparseMatrix, x: Tensor) -> Tensor:
        from ncl.kernels.sparse_kernels import add_rows

        ctx.mark_dirty(out)
        ctx.matrix, ctx.shape, depth = matrix, x.shape, _depth(matrix, x)
        count, entries = matrix.by_row["columns"].shape
        with torch.cuda.device_of(x):
            add_rows[(len(x) * math.ceil(count * depth / _BLOCK),)](
                *(out, x.contiguous(), *_tables(matrix, x)),
                *(count, depth, *matrix.shape, entries, _BLOCK),
                num_warps=_BLOCK // 32,
            )
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if not ctx.needs_input_grad[2]:
            return gradient, None, None
        return gradient, None, product(ctx.matrix.transposed, gradient).view(ctx.shape)


def add_product(out: Tensor, matrix: SparseMatrix, x: Tensor) -> Tensor:
    """Adds in place to the contiguous `out`, and returns it. It differentiates to any order."""
    if path_name(x) == "triton":
        return _AddProduct.apply(out, matrix, x)
    return _add_by_torch(out, matrix, x)


def product(matrix: SparseMatrix, x: Tensor) -> Tensor:
    """Gives `(batch, row, z)`."""
    return add_product(x.new_zeros(len(x), matrix.shape[0], _depth(matrix, x)), matrix, x)
