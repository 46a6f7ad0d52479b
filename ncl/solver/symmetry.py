"""Reflections and axis swaps of a staggered velocity."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import torch
from torch import Tensor

from ncl.solver.equations import NavierStokes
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


def _can_reflect(flow: NavierStokes, axis: int) -> bool:
    """In a channel, the direction of the flow is kept too."""
    if any(rate for other, rate in enumerate(flow.rotation) if other != axis):
        return False
    if flow.grid.body and axis < 2:
        return False
    if axis == 1:
        is_mirrored = not flow.grid.walls or flow.grid.is_mirrored
        return is_mirrored and all(scalar.parity == 1 for scalar in flow.scalars)
    is_level = not any(scalar.gradient_along(axis) for scalar in flow.scalars)
    return is_level and not (flow.grid.walls and axis == 0)


def _can_swap(flow: NavierStokes, a: int, b: int) -> bool:
    def traits(axis: int) -> list[float]:
        slopes = (scalar.gradient_along(axis) for scalar in flow.scalars)
        lifts = (scalar.buoyancy if axis == 1 else 0 for scalar in flow.scalars)
        return [flow.grid.shape[axis], flow.grid.lengths[axis], *slopes, *lifts]

    return traits(a) == traits(b) and not flow.grid.is_bounded and not any(flow.rotation)


def generators(flow: NavierStokes) -> list[Callable[[Tensor], Tensor]]:
    """Maps whose products keep the grid and the equations, apart from the forcing."""
    axes = flow.grid.axes
    swaps = [partial(swap, a=a, b=b) for a, b in combinations(axes, 2) if _can_swap(flow, a, b)]
    return [*(partial(reflect, axis=axis) for axis in axes if _can_reflect(flow, axis)), *swaps]
