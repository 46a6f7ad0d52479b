"""Finds snapshots that were never written, wholly or in part. Most formats read those as zeros."""

import numpy as np
import torch

from ncl.data.importing.inference import divergence_of
from ncl.data.importing.reading import LARGEST_DIVERGENCE, Reading
from ncl.errors import InputError
from ncl.solver.grid import scalars_of, velocity_of


def _has_hole(component: np.ndarray) -> bool:
    """A flow is zero at points and along lines, but not over a part of the box."""
    zeros = component == 0
    if zeros.all() or not zeros.any():
        return False
    for axis in range(zeros.ndim):
        zeros &= np.roll(zeros, 1, axis)
    return bool(zeros.any())


class Screen:
    """Sees the snapshots of one trajectory in turn. What may be a true flow is only warned of."""

    def __init__(self, may_start_at_rest: bool, is_divergence_free: bool) -> None:
        self._may_rest, self._is_divergence_free = may_start_at_rest, is_divergence_free
        self._spreads, self._was_filled = np.zeros(0), torch.tensor(False)
        self._doubts: dict[str, list[str]] = {}

    def check(self, reading: Reading, label: str, values: np.ndarray, u: torch.Tensor) -> None:
        """`values` are the velocity as the file has it, and `u` is the whole state as ncl does."""
        suspicion = reading.recording.suspicion()
        spreads, before = np.ptp(values.reshape(len(values), -1), axis=1), self._spreads
        is_comparable = len(before) == len(spreads)
        is_lost = is_comparable and ((spreads == 0) & (before > 1e-3 * before.max())).any()
        is_filled = scalars_of(u)[0].flatten(1).any(1)
        if is_lost or (self._was_filled & ~is_filled).any():
            raise InputError(
                f"{label} is blank in a field that was not, so it was never written. "
                f"Cut the file off before it.{suspicion}"
            )
        if doubt := self._doubt(reading, values, u, bool(suspicion)):
            if suspicion:
                raise InputError(f"{label} {doubt}.{suspicion}")
            self._doubts.setdefault(doubt, []).append(label)
        self._spreads, self._may_rest = spreads, False
        self._was_filled = is_filled

    def _doubt(self, reading: Reading, values: np.ndarray, u: torch.Tensor, has_gaps: bool) -> str:
        if not values.any():
            return "" if self._may_rest else "is zero everywhere"
        # Whole numbers round small values to zero.
        is_exact = reading.recording.arrays[0].data.dtype.kind == "f"
        # The rows on a wall are rightly zero.
        cuts = [
            slice(None) if reading.grid.is_periodic(a) else slice(1, -1) for a in reading.grid.axes
        ]
        inside = values[:, *cuts]
        if (is_exact or has_gaps) and any(map(_has_hole, inside)):
            return "is zero over a part of the box"
        is_checked = self._is_divergence_free and reading.is_velocity
        if is_checked and divergence_of(velocity_of(u), reading.grid) > 10 * LARGEST_DIVERGENCE:
            return "is not divergence-free"
        return ""

    def warnings(self) -> list[str]:
        text = "{} {} ({} in all). It may not have been written in full."
        return [text.format(at[0], doubt, len(at)) for doubt, at in self._doubts.items()]
