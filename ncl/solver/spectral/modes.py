"""The Fourier modes that a grid holds, and the finer points on which they are multiplied.

A block of modes is `(batch, component, *waves)`, complex. Its waves per side run from `-reach`
to `reach`, but from 0 along the last axis: the others are their conjugates.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ncl.kernels.constants import constant
from ncl.solver.grid import Grid, velocity_of


@dataclass(frozen=True)
class Modes:
    grid: Grid

    @property
    def reach(self) -> tuple[int, ...]:
        """Every wave that is longer than two cells."""
        return tuple((n - 1) // 2 for n in self.grid.shape)

    @property
    def points(self) -> tuple[int, ...]:
        """The three-halves rule: no product aliases on more than three points per wave."""
        # Here, since this import is a tenth of the start of every other job.
        from scipy.fft import next_fast_len

        return tuple(2 * next_fast_len(3 * count // 2 + 1, real=True) for count in self.reach)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(2 * count + 1 for count in self.reach[:-1]), self.reach[-1] + 1)

    @property
    def units(self) -> tuple[float, ...]:
        """The wavenumber of one wave per side."""
        return tuple(2 * np.pi / side for side in self.grid.lengths)

    @property
    def cutoffs(self) -> tuple[float, ...]:
        """The highest wavenumber along each axis."""
        return tuple(count * unit for count, unit in zip(self.reach, self.units, strict=True))

    def waves(self, axis: int) -> np.ndarray:
        """The waves per side along one axis, shaped to broadcast against a block."""
        waves = np.arange(self.reach[axis] + 1 - self.shape[axis], self.reach[axis] + 1)
        return waves.reshape(-1, *[1] * (self.grid.dimension - 1 - axis))

    def wavenumbers(self, like: Tensor) -> list[Tensor]:
        return [constant(_wavenumbers, self, axis, like=like.real) for axis in self.grid.axes]

    def squared_wavenumbers(self, like: Tensor) -> Tensor:
        return constant(_squared_wavenumbers, self, like=like.real)

    def multiplicity(self, like: Tensor) -> Tensor:
        """Two for a mode that stands for its conjugate too, and otherwise one."""
        return constant(_multiplicity, self, like=like.real)

    def mean_of(self, block: Tensor) -> Tensor:
        """Views the mode without waves, as `(batch, component)`."""
        for count in (*self.reach[:-1], 0):
            block = block.select(2, count)
        return block

    def mean_square(self, block: Tensor, weight: Tensor | float = 1.0) -> Tensor:
        """The mean of `|u|^2` over the box, per member, with each mode's part weighted."""
        power = torch.view_as_real(velocity_of(block)).square().sum((1, -1))
        return (power * (weight * self.multiplicity(block))).flatten(1).sum(1)

    def project(self, block: Tensor) -> Tensor:
        """The divergence-free part, and any scalars as they are."""
        wavenumbers = self.wavenumbers(block)
        divergence = sum(k * block[:, axis] for axis, k in enumerate(wavenumbers))
        pressure = divergence * constant(_inverse_squares, self, like=block.real)
        gradient = torch.stack([k * pressure for k in wavenumbers], 1)
        return block - with_components(gradient, block.shape[1])

    def analyse(self, field: Tensor) -> Tensor:
        """The kept modes of values at the points `i L / n`."""
        axes = tuple(range(2, field.ndim))
        block = torch.fft.rfftn(field, dim=axes, norm="forward")[..., : self.shape[-1]]
        for dim, count in zip(axes[:-1], self.reach, strict=False):
            negative = block.narrow(dim, block.shape[dim] - count, count)
            block = torch.cat([negative, block.narrow(dim, 0, count + 1)], dim)
        return self.make_real(block)

    def make_real(self, block: Tensor) -> Tensor:
        """Make exact conjugates, in place, of the pairs of which the block holds both.

        No transform sees their mismatch, so nothing would stop a forcing from amplifying it.
        """
        plane = block[..., 0]
        plane.copy_((plane + plane.flip(tuple(range(2, plane.ndim))).conj()) / 2)
        return block

    def synthesise(self, block: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The exact values at the points `i L / n` of a grid of any shape."""
        axes = tuple(range(2, block.ndim))
        for dim, count, n in zip(axes[:-1], self.reach, shape, strict=False):
            block = _fold(block, dim, n).roll(-count, dim)
        if 2 * self.reach[-1] < shape[-1]:
            return torch.fft.irfftn(block, shape, axes, norm="forward")
        block = _fold(block * self.multiplicity(block), axes[-1], shape[-1])
        return torch.fft.ifftn(block, dim=axes, norm="forward").real.contiguous()


def with_components(block: Tensor, count: int) -> Tensor:
    """Appends components of zeros, so that a force on the velocity fits a whole state."""
    missing = count - block.shape[1]
    return functional.pad(block, [0, 0] * (block.ndim - 2) + [0, missing]) if missing else block


def _fold(block: Tensor, dim: int, points: int) -> Tensor:
    """Add up the waves that so many points cannot tell apart."""
    padding = [0, 0] * (block.ndim - 1 - dim) + [0, -block.shape[dim] % points]
    padded = functional.pad(block, padding)
    return padded if padded.shape[dim] == points else padded.unflatten(dim, (-1, points)).sum(dim)


def _wavenumbers(modes: Modes, axis: int) -> np.ndarray:
    return modes.waves(axis) * modes.units[axis]


def _squared_wavenumbers(modes: Modes) -> np.ndarray:
    return np.asarray(sum(_wavenumbers(modes, axis) ** 2 for axis in modes.grid.axes))


def _inverse_squares(modes: Modes) -> np.ndarray:
    squares = _squared_wavenumbers(modes)
    return 1 / np.where(squares > 0, squares, np.inf)


def _multiplicity(modes: Modes) -> np.ndarray:
    return np.where(modes.waves(modes.grid.dimension - 1) > 0, 2.0, 1.0)
