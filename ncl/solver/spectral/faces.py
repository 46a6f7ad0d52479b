"""Between Fourier modes and staggered fields: each filter is a gain and a phase per axis."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver.spectral.modes import Modes

# Of the waves per cell along one axis, and of whether that axis is normal to the face.
GAINS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "none": lambda waves, normal: np.ones_like(waves),
    "face": lambda waves, normal: np.where(normal, 1, np.sinc(waves)),
    "volume": lambda waves, normal: np.sinc(waves),
    "gaussian": lambda waves, normal: np.exp(-((2 * np.pi * waves) ** 2) / 24),
    "spectral": lambda waves, normal: np.abs(waves) < 0.5,
}


def _factors(
    modes: Modes, kind: str, components: int, axis: int, cells: int, inverse: bool
) -> np.ndarray:
    """No axis is normal to a scalar, so its face average is the mean over the cell."""
    waves, dimension = modes.waves(axis) / cells, modes.grid.dimension
    normal = (np.arange(components) == axis).reshape(-1, *[1] * dimension)
    factors = GAINS[kind](waves, normal) * np.exp(2j * np.pi * waves * np.where(normal, 1, 0.5))
    if kind == "gaussian":
        # The cells would take these waves for a part of a scalar's mean.
        factors[dimension:] *= (waves % 1 != 0) | (waves == 0)
    factors = 1 / factors if inverse else factors
    return np.stack([factors.real, factors.imag], -1)


def _transfer(
    block: Tensor, modes: Modes, kind: str, shape: Sequence[int], inverse: bool
) -> Tensor:
    if kind not in GAINS:
        raise InputError(f"the filter must be one of {', '.join(GAINS)}, not {kind!r}")
    for axis, cells in enumerate(shape):
        factors = constant(
            _factors, modes, kind, block.shape[1], axis, cells, inverse, like=block.real
        )
        block = block * torch.view_as_complex(factors)
    return block


def to_faces(block: Tensor, modes: Modes, shape: Sequence[int], kind: str = "none") -> Tensor:
    """The filtered field on a staggered grid of any shape; `none` gives the values there."""
    if len(shape) != modes.grid.dimension or min(shape) < 1:
        raise InputError(f"a flow on {modes.grid.shape} cannot be filtered to {tuple(shape)}")
    return modes.synthesise(_transfer(block, modes, kind, shape, inverse=False), tuple(shape))


def from_faces(field: Tensor, modes: Modes, kind: str = "none") -> Tensor:
    """The kept modes of a field on the modes' own grid, with the filter that made it undone."""
    block = _transfer(modes.analyse(field), modes, kind, modes.grid.shape, inverse=True)
    return modes.make_real(block.contiguous())
