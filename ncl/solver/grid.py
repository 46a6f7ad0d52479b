"""The periodic, uniform, staggered grid.

Index convention: cell `i` spans `[i h, (i + 1) h]`. Pressure lies at its centre, and
component `a` of a velocity at index `i` lies on its upper face along axis `a`.
Velocities are `(batch, component, *shape)` and scalars `(batch, *shape)`; no ghost cells.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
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

    def points(self, component: int | None = None) -> tuple[Tensor, ...]:
        """Where a component lies, or else the centres: float64, and broadcasting to `shape`."""
        if component is not None and component not in self.axes:
            raise InputError(f"component must be 0 to {self.dimension - 1}, not {component!r}")

        def along(axis: int) -> Tensor:
            cells = torch.arange(self.shape[axis], dtype=torch.float64)
            line = (cells + (1 if axis == component else 0.5)) * self.spacing[axis]
            return line.view([-1 if other == axis else 1 for other in self.axes])

        return tuple(along(axis) for axis in self.axes)

    def check_velocity(self, u: Tensor) -> None:
        self.check_field(u, "a velocity", rank=1)

    def check_field(self, field: Tensor, name: str, rank: int) -> None:
        expected = (*[self.dimension] * rank, *self.shape)
        if tuple(field.shape[1:]) != expected:
            raise InputError(
                f"{name} on this grid has shape (batch, {str(expected)[1:]}, "
                f"not {tuple(field.shape)}"
            )
        if not field.is_floating_point():
            raise InputError(f"{name} must hold floating-point numbers, not {field.dtype}")
