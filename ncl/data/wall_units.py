"""Checks that columns of numbers can be a turbulent channel's, and makes profiles of them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ncl.config.channel import PLACES, VARIANCES, GivenProfiles
from ncl.errors import InputError
from ncl.jobs.common import Profiles

# In wall units, a quantity's peak lies between these in any turbulent channel.
_PEAKS, _PEAKS_OF_RMS = {"y_plus": (2.01, np.inf), "U": (5, 100), "uv": (0, 1.5)}, (0, 4.5)


def _friction_reynolds(tables: Sequence[tuple[GivenProfiles, Mapping[str, np.ndarray]]]) -> float:
    found = [table.friction_reynolds for table, _ in tables if table.friction_reynolds]
    for _, columns in tables:
        if columns.keys() >= {*PLACES} and columns["y"].max() > 0:
            found.append(float(columns["y_plus"][columns["y"].argmax()] / columns["y"].max()))
    if not found:
        raise InputError("give friction_reynolds, or the columns of both y and y_plus.")
    if max(found) > 1.02 * min(found) or min(found) <= 1:
        raise InputError(
            f"the friction Reynolds number comes to {' and '.join(f'{n:.4g}' for n in found)}. "
            "Check friction_reynolds, and the columns y and y_plus."
        )
    return found[0]


def _lower_half(y: np.ndarray) -> np.ndarray:
    """The rows from the wall to the middle, in that order."""
    rows = np.argsort(y, kind="stable")
    rows = rows[y[rows] <= 1.001]
    if y.min() < -1e-6 or y.max() > 2.01 or len(rows) < 2:
        raise InputError(
            f"y / h runs from {y.min():.4g} to {y.max():.4g}. It must be the distance from a wall, "
            "in half heights, at two or more places up to 1. Check y, y_plus and friction_reynolds."
        )
    if (np.diff(y[rows]) == 0).any():
        raise InputError(f"y / h = {y[rows][np.diff(y[rows]).argmin()]:.4g} has two rows.")
    return rows


def check_column(name: str, values: np.ndarray) -> None:
    """Refuses values that this quantity takes in no channel, whatever the order of the rows."""
    if name == "y":
        _lower_half(values)
        return
    if name not in _PEAKS and (values.min() < -1e-6 or not values.any()):
        raise InputError(f"{name} is negative, or zero throughout. Check its column.")
    peak, (lowest, highest) = np.abs(values).max(), _PEAKS.get(name, _PEAKS_OF_RMS)
    if not lowest <= (peak**0.5 if name in VARIANCES else peak) <= highest:
        remedy = f" If it is a variance, call it {name[0] * 2}." if name.endswith("_rms") else ""
        raise InputError(
            f"{name} peaks at {peak:.3g}, as it does in no turbulent channel. "
            f"Check its column, and that it is in wall units.{remedy}"
        )


def _curve(name: str, y_plus: np.ndarray, values: np.ndarray) -> np.ndarray:
    check_column(name, values)
    if name == "U" and values[-1] < max(values[0], _PEAKS["U"][0]):
        raise InputError(
            f"U goes from {values[0]:.3g} to {values[-1]:.3g}, away from the wall. "
            "Check its column."
        )
    # U is y+ at the wall, and less further out. The margin is for measurements.
    if name == "U" and (strays := values > 1.5 * y_plus + 5).any():
        raise InputError(
            f"U is {values[strays][0]:.3g} at y+ = {y_plus[strays][0]:.3g}, but cannot exceed y+. "
            "Check that row, and write numbers without a thousands separator."
        )
    if name == "uv":
        # Tables give it with either sign, and in the lower half it is negative.
        return -values if values.sum() > 0 else values
    return values.clip(min=0) ** 0.5 if name in VARIANCES else values


def profiles_of(
    tables: Sequence[GivenProfiles], values: Sequence[Mapping[str, np.ndarray]]
) -> Profiles:
    read = list(zip(tables, values, strict=True))
    reynolds, curves = _friction_reynolds(read), {}
    for _, columns in read:
        y = columns["y"] if "y" in columns else columns["y_plus"] / reynolds
        rows = _lower_half(y)
        for name in (name for name in columns if name not in PLACES):
            if (quantity := VARIANCES.get(name, name)) in curves:
                raise InputError(f"{quantity} is given twice.")
            curve = _curve(name, reynolds * y[rows], columns[name][rows])
            curves[quantity] = (y[rows].tolist(), curve.tolist())
    return Profiles(friction_reynolds=reynolds, curves=dict(sorted(curves.items())))
