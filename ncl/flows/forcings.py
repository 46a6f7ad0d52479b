"""Forcings that keep isotropic turbulence going. Each maps a staggered velocity to a force."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver.grid import Grid, velocity_of
from ncl.solver.spectral.faces import GAINS
from ncl.solver.spectral.forcing import ModalForcing, check_reach
from ncl.solver.spectral.modes import Modes


@dataclass(frozen=True)
class Linear:
    """The force `rate * u`. It commutes with every filter."""

    grid: Grid
    rate: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.rate):
            raise InputError(f"rate must be a finite number, not {self.rate}")

    def __call__(self, u: Tensor) -> Tensor:
        return self.rate * velocity_of(u)

    def on_modes(self, modes: Modes, like: Tensor) -> ModalForcing:
        return ModalForcing((0,) * self.grid.dimension, self.rate)


@dataclass(frozen=True)
class Band:
    """The force `power * u_band / (2 E_band)` on the shells from `lowest` to `highest`.

    Shells are those of a spectrum. `E_band` is that of the flow whose face averages `u` holds,
    so a coarse grid gets the face average of the fine force, and the filtered flow's share of
    the power: 99% of it at 32 cells per side, with the default shells.
    """

    grid: Grid
    power: float
    lowest: int = 1
    highest: int = 2

    def __post_init__(self) -> None:
        self.grid.check_periodic("a band of shells", "PressureGradient or ConstantFlux")
        if not 0 <= self.power < math.inf:
            raise InputError(f"power must be finite and not negative, not {self.power}")
        if not 1 <= self.lowest <= self.highest < math.inf:
            raise InputError(
                f"a band needs 1 <= lowest <= highest, not {self.lowest} and {self.highest}"
            )
        if any(2 * count >= n for count, n in zip(self.reach, self.grid.shape, strict=True)):
            raise InputError(
                f"the grid {self.grid.shape} does not hold shell {self.highest}. "
                "Raise the resolution, or lower the band."
            )

    @property
    def reach(self) -> tuple[int, ...]:
        """The most waves per side along each axis."""
        longest = max(self.grid.lengths)
        return tuple(math.ceil((self.highest + 0.5) * s / longest) - 1 for s in self.grid.lengths)

    def __call__(self, u: Tensor) -> Tensor:
        self.grid.check_state(u)
        # So few waves take part that small matrices cost far less than transforms.
        sizes = zip(self.reach, self.grid.shape, strict=True)
        bases = [constant(_hartley_basis, count, n, like=u) for count, n in sizes]
        low = velocity_of(u)
        for basis in reversed(bases):
            low = (low @ basis.T / basis.shape[1]).movedim(-1, 2)
        low = low * constant(_inside, self, like=u)
        force = low * self._gain(low.square() * constant(_unfiltering, self, like=u))
        for basis in bases:
            force = force.movedim(2, -1) @ basis
        return force

    def on_modes(self, modes: Modes, like: Tensor) -> ModalForcing:
        check_reach(self.reach, modes)
        inside = constant(_inside, self, like=like.real)[..., self.reach[-1] :]
        weights = inside * modes.multiplicity(like)[: self.reach[-1] + 1]

        def gain(low: Tensor) -> Tensor:
            return self._gain(torch.view_as_real(velocity_of(low)).square().sum(-1) * weights)

        return ModalForcing(
            self.reach,
            varying=lambda low: velocity_of(low) * (inside * gain(low)),
            rate=lambda low: 2 * gain(low).max()[None],
        )

    def _gain(self, squares: Tensor) -> Tensor:
        """The force over the band's velocity, or nothing where the band is at rest."""
        total = squares.sum(tuple(range(1, squares.ndim)), keepdim=True)
        return self.power / torch.where(total > 0, total, math.inf)


def _hartley_basis(reach: int, points: int) -> np.ndarray:
    """Real and orthogonal; a wave and its opposite span their cosine and sine."""
    phase = 2 * np.pi * np.outer(np.arange(-reach, reach + 1), np.arange(points)) / points
    return np.cos(phase) + np.sin(phase)


def _waves(band: Band) -> tuple[np.ndarray, ...]:
    return np.ix_(*(np.arange(-count, count + 1) for count in band.reach))


def _inside(band: Band) -> np.ndarray:
    lengths = band.grid.lengths
    scaled = (w * max(lengths) / side for w, side in zip(_waves(band), lengths, strict=True))
    shell = np.floor(np.sqrt(sum(w**2 for w in scaled)) + 0.5)
    return ((band.lowest <= shell) & (shell <= band.highest)).astype(float)


def _unfiltering(band: Band) -> np.ndarray:
    """A mode's energy over that of its face average, per component."""
    grid = band.grid
    component = np.arange(grid.dimension).reshape(-1, *[1] * grid.dimension)
    gains = (GAINS["face"](w / grid.shape[a], component == a) for a, w in enumerate(_waves(band)))
    return np.asarray(math.prod(gains)) ** -2.0
