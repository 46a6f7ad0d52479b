"""The built-in forcings. Each declares a `Drive`, which is all that the solvers read of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ncl.errors import InputError
from ncl.solver import checks
from ncl.solver.grid import Grid


class Drive(NamedTuple):
    """The force `mean + amplitude * sin(2 pi wavenumber y / L_y)` along x, and `-drag * u`.

    With a `bulk_velocity`, the mean is whatever holds the flow at that.
    """

    mean: float = 0.0
    amplitude: float = 0.0
    wavenumber: int = 0
    drag: float = 0.0
    bulk_velocity: float | None = None

    def profile(self, grid: Grid) -> np.ndarray:
        """Returns the steady force along x, which broadcasts against that component."""
        rows = grid.shape[1]
        centres = np.arange(rows) + 0.5
        if grid.walls:
            centres = grid.centre_positions(1) / grid.spacing[1]
        values = self.mean + self.amplitude * np.sin(2 * np.pi * self.wavenumber * centres / rows)
        return values.reshape(1, 1, 1, rows, *[1] * (grid.dimension - 2))

    def rate(self, width: float) -> float:
        """Returns how often the drive alone would carry fluid across a cell, from rest."""
        if self.bulk_velocity is not None:
            return abs(self.bulk_velocity) / width
        return ((abs(self.mean) + abs(self.amplitude)) / width) ** 0.5


@dataclass(frozen=True)
class Kolmogorov:
    """The force `amplitude * sin(2 pi wavenumber y / L_y)` along x, plus the drag `-drag * u`.

    `amplitude` is in length / time², and `drag` in 1 / time and not negative. `wavenumber` is the
    whole number of waves across y, and at most half the cells there.
    """

    amplitude: float = 5.0
    wavenumber: int = 4
    drag: float = 0.0
    # Filtered data may lie on a grid too coarse for the wave, where their own force aliases too.
    may_alias: bool = field(default=False, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        checks.check_coefficient("the amplitude of a Kolmogorov", self.amplitude)
        checks.check_coefficient("the drag of a Kolmogorov", self.drag)
        # A drag that is being learned may pass below zero.
        if not torch.is_tensor(self.drag) and self.drag < 0:
            raise InputError(f"the drag of a Kolmogorov must not be negative, not {self.drag}")
        if not checks.is_whole(self.wavenumber) or (self.drives and self.wavenumber < 1):
            raise InputError(
                "the wavenumber of a Kolmogorov counts the waves across the box, so it must be "
                f"a positive whole number, not {self.wavenumber!r}"
            )
        object.__setattr__(self, "wavenumber", int(self.wavenumber))

    def check_fits(self, grid: Grid) -> None:
        if self.drives and not self.may_alias and 2 * self.wavenumber > grid.shape[1]:
            raise InputError(
                f"the wavenumber of a Kolmogorov: {grid.shape[1]} cells along y cannot hold "
                f"{self.wavenumber} waves. Lower it, or raise the resolution."
            )

    @property
    def drives(self) -> bool:
        """Whether it is more than a drag, as it may become if its amplitude is learned."""
        return torch.is_tensor(self.amplitude) or self.amplitude != 0

    @property
    def drive(self) -> Drive:
        return Drive(amplitude=self.amplitude, wavenumber=self.wavenumber, drag=self.drag)


@dataclass(frozen=True)
class PressureGradient:
    """A uniform `force` along x, in length / time².

    It is minus the gradient of the mean pressure, per density.
    """

    force: float

    def __post_init__(self) -> None:
        checks.check_number("the force of a PressureGradient", self.force)

    @property
    def drive(self) -> Drive:
        return Drive(mean=float(self.force))


@dataclass(frozen=True)
class ConstantFlux:
    """Whatever uniform force along x holds the mean velocity at `bulk_velocity`.

    `advance` first shifts its start to that velocity. The equation's force then has no mean along
    x, with a closure too, and its projection stays linear. The mean is over the whole box, with
    zeros in any body. So it is the flux through any plane across x, over the area of that plane.
    """

    bulk_velocity: float

    def __post_init__(self) -> None:
        checks.check_number("the bulk velocity of a ConstantFlux", self.bulk_velocity)

    @property
    def drive(self) -> Drive:
        return Drive(bulk_velocity=self.bulk_velocity)


BuiltInForcing = Kolmogorov | PressureGradient | ConstantFlux
