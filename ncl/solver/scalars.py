"""A scalar that the flow carries, and what its walls, source and mean gradient do to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ncl.errors import InputError
from ncl.solver import checks, rows
from ncl.solver.grid import Grid

# For the lower and the upper wall. None stands for a wall that states nothing of this kind.
PerWall: TypeAlias = tuple[float | None, float | None]


def _per_wall(name: str, stated: Any) -> PerWall:
    values = stated.tolist() if hasattr(stated, "tolist") else stated
    if values is None:
        return None, None
    if not isinstance(values, Sequence) or len(values) != 2:
        raise InputError(f"{name} must be a pair, for the lower and the upper wall, not {stated!r}")
    lower, upper = (None if value is None else checks.number(name, value) for value in values)
    return lower, upper


@dataclass(frozen=True, init=False)
class Scalar:
    """A field `T` at the cells' centres, such as a temperature or a concentration.

    It obeys `dT/dt = -div(u T) + diffusivity * laplacian(T) + source - u . mean_gradient`, and
    pushes the fluid along y with the force `buoyancy * T`. `diffusivity` is in length² / time. With
    a `mean_gradient`, which has one number for each axis, `T` is the departure from that slope. A
    positive one along y and a positive `buoyancy` make a stable stratification.

    `walls` gives the values on the lower and the upper wall. `wall_fluxes` gives instead the flux
    into the fluid, in the scalar's unit times length / time. Either may hold None for one wall,
    and a wall that has neither lets nothing through. `solid` is the value on the grid's body, which
    without one lets nothing through either.
    """

    name: str
    diffusivity: float
    walls: PerWall
    buoyancy: float
    wall_fluxes: PerWall
    source: float
    mean_gradient: tuple[float, ...]
    solid: float | None

    def __init__(
        self,
        name: str,
        diffusivity: float,
        walls: Sequence[float | None] | None = None,
        buoyancy: float = 0.0,
        *,
        wall_fluxes: Sequence[float | None] | None = None,
        source: float = 0.0,
        mean_gradient: Sequence[float] = (),
        solid: float | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f'the name of a Scalar must be a word such as "T", not {name!r}')
        subject = f"of the scalar {name}"
        vars(self).update(
            name=name,
            diffusivity=checks.number(f"the diffusivity {subject}", diffusivity),
            walls=_per_wall(f"the walls {subject}", walls),
            buoyancy=checks.number(f"the buoyancy {subject}", buoyancy),
            wall_fluxes=_per_wall(f"the wall_fluxes {subject}", wall_fluxes),
            source=checks.number(f"the source {subject}", source),
            mean_gradient=checks.numbers(f"the mean_gradient {subject}", mean_gradient),
            solid=None if solid is None else checks.number(f"the solid {subject}", solid),
        )
        if self.diffusivity < 0:
            raise InputError(f"the diffusivity {subject} must not be negative, not {diffusivity}")
        if any(None not in pair for pair in zip(self.walls, self.wall_fluxes, strict=True)):
            raise InputError(f"a wall {subject} has both a value and a flux. Set one to None.")

    def check_fits(self, grid: Grid) -> None:
        if any(value is not None for value in (*self.walls, *self.wall_fluxes)):
            grid.check_walls(f"the scalar {self.name} states its walls, and so")
        if self.solid is not None and not grid.body:
            raise InputError(
                f"the scalar {self.name} states its value on a solid, and there is none"
            )
        if len(self.mean_gradient) not in (0, grid.dimension):
            raise InputError(
                f"the mean_gradient of the scalar {self.name} needs {grid.dimension} numbers, "
                f"one for each axis, not {len(self.mean_gradient)}"
            )

    def gradient_along(self, axis: int) -> float:
        return self.mean_gradient[axis] if self.mean_gradient else 0.0

    @property
    def is_held(self) -> np.ndarray:
        """For each wall, whether it has a fixed value."""
        return np.array([value is not None for value in self.walls])

    @property
    def wall_values(self) -> np.ndarray:
        """They are 0 on a wall that holds none."""
        return np.array([value or 0.0 for value in self.walls])

    @property
    def inflows(self) -> np.ndarray:
        """The fluxes that the walls state, with 0 for one that states none."""
        return np.array([flux or 0.0 for flux in self.wall_fluxes])

    def conductances(self, grid: Grid) -> np.ndarray:
        """Gives each wall's flux, per difference between its value and that half a cell away."""
        return np.asarray(self.diffusivity * self.is_held * np.abs(rows.wall_slopes(grid)[[0, -1]]))

    @property
    def middle(self) -> float:
        """The mean of the values that the walls hold, or 0."""
        return float(self.wall_values.sum() / max(1, self.is_held.sum()))

    @property
    def has_equal_walls(self) -> bool:
        return self.walls[0] == self.walls[1] and self.inflows[0] == self.inflows[1]

    @property
    def has_nusselt_number(self) -> bool:
        is_exchanged = self.is_held.any() or self.inflows.any()
        return bool(is_exchanged and self.diffusivity and not self.gradient_along(1))

    @property
    def parity(self) -> int:
        """Tells whether the mirror image in y obeys the same equation.

        It is 1 if it does as it is, -1 if it does with the opposite sign about the middle value,
        as in Rayleigh-Bénard convection, and 0 if it does not.
        """
        if self.is_held[0] != self.is_held[1]:
            return 0
        if self.has_equal_walls and not (self.buoyancy or self.gradient_along(1)):
            return 1
        is_fed = self.source or any(self.mean_gradient[::2])
        return -1 if not (self.inflows.sum() or is_fed) else 0


def _beside_walls(per_wall: np.ndarray, grid: Grid) -> np.ndarray:
    """Spreads a flux through each wall over the row of cells beside it."""
    lower, upper = per_wall
    return np.concatenate([[lower], np.zeros(grid.shape[1] - 2), [upper]]) / rows.heights(grid)


@dataclass(frozen=True)
class WallLoss:
    """The table of the rate at which the walls drain each row, per value in it."""

    scalar: Scalar

    def __call__(self, grid: Grid) -> np.ndarray:
        return _beside_walls(self.scalar.conductances(grid), grid)


@dataclass(frozen=True)
class WallGain:
    """The table of what the walls add to each row, whatever its value."""

    scalar: Scalar

    def __call__(self, grid: Grid) -> np.ndarray:
        scalar = self.scalar
        return _beside_walls(scalar.conductances(grid) * scalar.wall_values + scalar.inflows, grid)
