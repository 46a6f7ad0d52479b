"""The periodic, uniform, staggered grid.

Index convention: cell `i` spans `[i h, (i + 1) h]`. Pressure lies at its centre, and
component `a` of a velocity at index `i` lies on its upper face along axis `a`.
Velocities are `(batch, component, *shape)` and scalars `(batch, *shape)`; no ghost cells.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ncl.errors import InputError


@dataclass(frozen=True, init=False)
class Grid:
    """Cells and box length per axis, in two or three dimensions."""

    shape: tuple[int, ...]
    lengths: tuple[float, ...]

    def __init__(self, shape: Sequence[int], lengths: float | Sequence[float] = 1.0) -> None:
        if len(shape) not in (2, 3) or any(n != int(n) or n < 1 for n in shape):
            raise InputError(f"shape must be two or three positive whole numbers, not {shape}")
        sides = [lengths] * len(shape) if isinstance(lengths, int | float) else lengths
        if len(sides) != len(shape) or not all(0 < side < math.inf for side in sides):
            raise InputError(f"lengths must be one positive number per axis, not {lengths}")
        object.__setattr__(self, "shape", tuple(int(n) for n in shape))
        object.__setattr__(self, "lengths", tuple(float(side) for side in sides))

    @property
    def dimension(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> range:
        return range(self.dimension)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(side / n for side, n in zip(self.lengths, self.shape, strict=True))

    def check_velocity(self, u: Tensor) -> None:
        expected = (self.dimension, *self.shape)
        if tuple(u.shape[1:]) != expected:
            raise InputError(
                f"a velocity on this grid has shape (batch, {str(expected)[1:]}, "
                f"not {tuple(u.shape)}"
            )
        if not u.is_floating_point():
            raise InputError(f"a velocity must hold floating-point numbers, not {u.dtype}")
