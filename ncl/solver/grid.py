"""The staggered grid: periodic and uniform, except that y may have walls and be stretched.

It may hold a solid body, which closes some of its faces.

Index convention: cell `i` spans `[i h, (i + 1) h]`. Pressure lies at its centre, and
component `a` of a velocity at index `i` lies on its upper face along axis `a`.
Velocities are `(batch, component, *shape)` and scalars `(batch, *shape)`; no ghost cells.
A state is a velocity with any scalars as further components.
With walls, the last row of the second component lies on the upper wall, and is 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver.checks import cell_counts, check_floating
from ncl.solver.outline import Body, Solid

# Relative to the box's height, faces this close are the same. They may have been through float32.
SAME_FACE = 1e-6


def _checked_lengths(lengths: Any, dimension: int) -> tuple[float, ...]:
    wanted = f"lengths must be one positive number per axis, not {lengths!r}"
    try:
        sides = np.array(lengths.tolist() if isinstance(lengths, Tensor) else lengths, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(wanted) from error
    if sides.shape not in ((), (dimension,)) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(wanted)
    return tuple(np.broadcast_to(sides, dimension).tolist())


def _checked_faces(faces: Any, cells: int, height: float) -> tuple[float, ...]:
    wanted = f"faces must be {cells + 1} increasing numbers from 0 to the box's height, {height:g}"
    try:
        y = np.array(faces.tolist() if isinstance(faces, Tensor) else faces, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}, not {faces!r}") from error
    if y.shape != (cells + 1,):
        raise InputError(f"{wanted}, not an array of shape {y.shape}")
    if not np.abs(y[[0, -1]] - [0, height]).max() <= SAME_FACE * height:
        raise InputError(f"{wanted}, but they run from {y[0]:g} to {y[-1]:g}")
    y[[0, -1]] = 0, height
    if not (rises := np.diff(y) > 0).all():
        raise InputError(f"{wanted}, but {y[rises.argmin() + 1]:g} follows {y[rises.argmin()]:g}")
    return tuple(y.tolist())


@dataclass(frozen=True, init=False, repr=False)
class Grid:
    """A staggered grid of cells in two or three dimensions.

    `shape` counts the cells along each axis, and `lengths` gives the sides of the box, as one
    number or one for each axis. The box is periodic, unless `walls` puts no-slip walls at `y = 0`
    and `y = lengths[1]`. `faces` are then the `shape[1] + 1` increasing positions of the cells'
    faces, from wall to wall. They are even by default.

    `solid` is a function of the tensors `x` and `y` that gives the signed distance to a body, and
    is negative inside. The body has no slip, is constant along z, and should repeat with the box.
    The velocity in it is 0. All five are attributes too.

    Component `a` of a velocity at index `i` lies on the upper face of cell `i` along axis `a`. So
    with walls, the last row of `u[:, 1]` lies on the upper wall, and is 0.
    """

    shape: tuple[int, ...]
    lengths: tuple[float, ...]
    walls: bool = False
    faces: tuple[float, ...] | None = None
    body: Body | None = None
    has_modelled_walls: ClassVar[bool] = False

    def __init__(
        self,
        shape: Sequence[int],
        lengths: float | Sequence[float] = 1.0,
        walls: bool = False,
        faces: Sequence[float] | np.ndarray | Tensor | None = None,
        solid: Solid | None = None,
    ) -> None:
        object.__setattr__(self, "shape", cell_counts(shape))
        object.__setattr__(self, "lengths", _checked_lengths(lengths, self.dimension))
        if walls not in (True, False):
            raise InputError(f"walls must be True or False, not {walls!r}")
        if faces is not None and not walls:
            raise InputError("faces need walls=True, since a periodic axis is uniform")
        if walls:
            if self.shape[1] < 2:
                raise InputError(f"walls need at least two cells between them, not {shape}")
            y = self.face_positions(1) if faces is None else faces
            object.__setattr__(self, "faces", _checked_faces(y, self.shape[1], self.lengths[1]))
            object.__setattr__(self, "walls", True)
        if solid is not None:
            lines = [self.face_positions(axis) for axis in self.axes]
            object.__setattr__(self, "body", Body.on_faces(solid, lines, self.walls))

    def __repr__(self) -> str:
        walls = f", walls=True, faces=(0, {self.faces[1]:g}, ...)" if self.faces else ""
        solid = ", solid=..." if self.body else ""
        return f"Grid(shape={self.shape}, lengths={self.lengths}{walls}{solid})"

    @property
    def solid(self) -> Solid | None:
        return self.body.solid if self.body else None

    @property
    def is_bounded(self) -> bool:
        """Whether the fluid meets any wall, be it a plane one or that of a body."""
        return self.walls or self.body is not None

    @property
    def dimension(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @cached_property
    def with_modelled_walls(self) -> "Grid":
        """The same cells, for a closure that runs beside a wall model."""
        return _ModelledGrid(self.shape, self.lengths, self.walls, self.faces, self.solid)

    @property
    def axes(self) -> range:
        return range(self.dimension)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The side of a cell along each axis. Between walls, that of y is only a mean."""
        return tuple(side / n for side, n in zip(self.lengths, self.shape, strict=True))

    @property
    def diagonal(self) -> float:
        """That of a cell."""
        return math.hypot(*self.spacing)

    @property
    def heights(self) -> Tensor:
        """The heights of the cells along y, as a float64 tensor that broadcasts to `shape`."""
        return self._along(1, np.diff(self.face_positions(1)))

    @property
    def is_mirrored(self) -> bool:
        """Whether the upper half is the mirror image of the lower."""
        y = self.face_positions(1)
        return bool(np.abs(y + y[::-1] - y[-1]).max() <= SAME_FACE * y[-1])

    def only_looks_like(self, other: "Grid") -> bool:
        """Whether the fields of both have one shape, though their cells, walls or bodies differ."""
        if self.shape != other.shape:
            return False
        gaps = (np.abs(self.face_positions(a) - other.face_positions(a)).max() for a in self.axes)
        is_alike = (self.walls, self.body) == (other.walls, other.body)
        return not is_alike or max(gaps) > SAME_FACE * max(self.lengths)

    def is_periodic(self, axis: int) -> bool:
        return not (self.walls and axis == 1)

    def is_homogeneous(self, axis: int) -> bool:
        """Whether the grid is the same all along an axis, so that statistics average over it."""
        return axis == 2 if self.body else self.is_periodic(axis)

    def face_positions(self, axis: int) -> np.ndarray:
        """One more than there are cells, from 0."""
        if self.faces and axis == 1:
            return np.array(self.faces)
        return np.arange(self.shape[axis] + 1) * self.spacing[axis]

    def centre_positions(self, axis: int) -> np.ndarray:
        faces = self.face_positions(axis)
        return (faces[1:] + faces[:-1]) / 2

    def coarsened(self, shape: Sequence[int]) -> "Grid":
        """Returns the grid of the same box whose cells each join equally many of these."""
        shape = cell_counts(shape)
        if len(shape) != self.dimension or np.remainder(self.shape, shape).any():
            raise InputError(f"the coarse grid {shape} does not divide the fine grid {self.shape}")
        faces = self.faces and self.faces[:: self.shape[1] // shape[1]]
        return Grid(shape, self.lengths, self.walls, faces, self.solid)

    def _along(self, axis: int, line: np.ndarray) -> Tensor:
        return torch.tensor(line).view([-1 if other == axis else 1 for other in self.axes])

    def points(self, component: int | None = None) -> tuple[Tensor, ...]:
        """Returns where a component of the velocity lies, or else the cells' centres.

        There is one float64 tensor for each axis, which broadcasts to `shape`.
        """
        if component is not None and component not in self.axes:
            raise InputError(f"component must be 0 to {self.dimension - 1}, not {component!r}")

        def along(axis: int) -> Tensor:
            upper_faces = self.face_positions(axis)[1:]
            return self._along(
                axis, upper_faces if axis == component else self.centre_positions(axis)
            )

        return tuple(along(axis) for axis in self.axes)

    def check_periodic(self, subject: str, remedy: str) -> None:
        if self.walls:
            raise InputError(f"{subject} needs a periodic box. With walls, use {remedy}.")

    def check_walls(self, subject: str) -> None:
        if not self.walls:
            raise InputError(f"{subject} needs a grid with walls")

    def check_bounded(self, subject: str) -> None:
        if not self.is_bounded:
            raise InputError(f"{subject} needs a grid with walls or a solid")

    def check_no_body(self, subject: str, remedy: str) -> None:
        if self.body:
            raise InputError(f"{subject} cannot handle a solid. Use {remedy}.")

    def check_velocity(self, u: Tensor) -> None:
        self.check_field(u, "a velocity", rank=1)

    def check_state(self, u: Tensor, scalars: int | None = None) -> None:
        """Accepts a velocity that is followed by so many scalars, or by any number of them."""
        check_floating("a velocity", u)
        if scalars is None:
            scalars = max(0, u.shape[1] - self.dimension) if u.ndim > 1 else 0
        name = f"a velocity with {scalars} scalar{'s' if scalars > 1 else ''}"
        self._check_shape(u, name if scalars else "a velocity", self.dimension + scalars)

    def check_field(self, field: Tensor, name: str, rank: int) -> None:
        check_floating(name, field)
        self._check_shape(field, name, *[self.dimension] * rank)

    def _check_shape(self, field: Tensor, name: str, *components: int) -> None:
        expected = (*components, *self.shape)
        if tuple(field.shape[1:]) != expected:
            raise InputError(
                f"{name} on this grid has shape (batch, {str(expected)[1:]}, "
                f"not {tuple(field.shape)}"
            )


class _ModelledGrid(Grid):
    """The velocity beside a modelled wall does not fall to zero, so slopes there are one-sided."""

    has_modelled_walls = True


def velocity_of(state: Tensor) -> Tensor:
    """Views the velocity of a state, without its scalars."""
    dimension = state.ndim - 2
    return state if state.shape[1] == dimension else state[:, :dimension]


def scalars_of(state: Tensor) -> Tensor:
    """Views the scalars of a state, as `(batch, scalar, *shape)`."""
    return state[:, state.ndim - 2 :]


def check_grid(grid: object) -> None:
    if not isinstance(grid, Grid):
        raise InputError(f"grid must be a Grid, such as Grid((64, 64)), not {grid!r}")
