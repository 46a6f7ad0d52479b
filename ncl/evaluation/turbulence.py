"""What an energy spectrum says of a turbulent flow, and of how well it is resolved.

A spectrum holds the energy in each shell. Shell `n` has `n` waves along the box's longest side.
"""

import math
from collections.abc import Sequence

import numpy as np

_TINY = np.finfo(float).tiny
# In so many shells, the modes' mean wavenumber differs visibly from the shell's own.
_COARSE_SHELLS = 32


def _moment(spectrum: np.ndarray, lengths: Sequence[float], order: int) -> float:
    powers, low = np.arange(len(spectrum)) ** float(order), min(len(spectrum), _COARSE_SHELLS)
    steps = [max(lengths) / side for side in lengths]
    waves = np.ix_(*(step * np.arange(-low, low + 1) for step in steps))
    radii = np.sqrt(sum(w**2 for w in waves)).ravel()
    shells = (radii + 0.5).astype(int)
    powers[:low] = np.bincount(shells, radii**order)[:low] / np.bincount(shells)[:low]
    return float((2 * np.pi / max(lengths)) ** order * np.sum(spectrum * powers))


def dissipation(spectrum: np.ndarray, lengths: Sequence[float], viscosity: float) -> float:
    """Returns the rate at which viscosity takes energy, if the modes of a shell share alike."""
    return 2 * viscosity * _moment(spectrum, lengths, 2)


def taylor_reynolds(spectrum: np.ndarray, lengths: Sequence[float], viscosity: float) -> float:
    """Returns `u' lambda / viscosity`, with `lambda = u' / rms(du/dx)` and one component's `u'`."""
    dimension = len(lengths)
    variance = 2 * float(np.sum(spectrum[1:])) / dimension
    # Isotropy: the dissipation is 15 viscosity (du/dx)^2 in 3D, and 8 viscosity (du/dx)^2 in 2D.
    squared_slope = 2 * _moment(spectrum, lengths, 2) / (15 if dimension == 3 else 8)
    return variance / math.sqrt(max(squared_slope, _TINY)) / viscosity if viscosity else math.inf


def k_max_eta(
    spectrum: np.ndarray, lengths: Sequence[float], viscosity: float, highest_shell: int
) -> float:
    """Returns the highest wavenumber times Kolmogorov's length; in 2D, times Kraichnan's."""
    order = 2 if len(lengths) == 3 else 4
    rate = max(2 * _moment(spectrum, lengths, order), _TINY)
    return 2 * np.pi / max(lengths) * highest_shell * (viscosity**2 / rate) ** (1 / (order + 2))


def tail_share(spectrum: np.ndarray, highest_shell: int) -> float:
    """Returns the share of the dissipation above half of the highest wavenumber."""
    rates = spectrum * np.arange(len(spectrum)) ** 2
    return float(rates[highest_shell // 2 + 1 :].sum() / max(rates.sum(), _TINY))
