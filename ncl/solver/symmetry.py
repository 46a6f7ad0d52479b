"""Reflections and axis swaps of a staggered velocity."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import torch
from torch import Tensor

from ncl.solver.grid import Grid
from ncl.solver.operators import shift


def reflect(u: Tensor, axis: int) -> Tensor:
    """Mirror the box along an axis."""
    components = list(u.flip(axis + 2).unbind(1))
    # Flipping turns upper faces into lower ones, which are their neighbours' upper faces.
    components[axis] = -shift(components[axis], axis, 1)
    return torch.stack(components, 1)


def swap(u: Tensor, a: int, b: int) -> Tensor:
    components = list(u.transpose(a + 2, b + 2).unbind(1))
    components[a], components[b] = components[b], components[a]
    return torch.stack(components, 1)


def generators(grid: Grid) -> list[Callable[[Tensor], Tensor]]:
    """Maps whose products are all the rotations and reflections that keep the grid.

    In a channel they also keep the direction of the flow, x.
    """
    if grid.walls:
        return [partial(reflect, axis=a) for a in grid.axes[1:] if a == 2 or grid.is_mirrored]
    axes = list(zip(grid.shape, grid.lengths, strict=True))
    swaps = [partial(swap, a=a, b=b) for a, b in combinations(grid.axes, 2) if axes[a] == axes[b]]
    return [*(partial(reflect, axis=axis) for axis in grid.axes), *swaps]
