"""Reads the profiles that a config gives, from tables as people download them."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ncl.config.walls import PLACES, VARIANCES, GivenProfiles
from ncl.errors import InputError
from ncl.pipeline.settings import Profiles

# A spreadsheet's `#DIV/0!` or `#N/A` is a bad value, and no comment.
_COMMENT = r"(?:^|\s+)(?!#[A-Z/0]+[!?]|#N/A)(?:[%#!]|//).*"
# In wall units: the mean velocity of any turbulent channel exceeds the first, and no rms the last.
_LEAST_PEAK_VELOCITY, _MOST_RMS = 5, 4.5


def _number(word: str) -> float | None:
    try:
        return float(word.strip("\"' ").replace("\u2212", "-").lower().replace("d", "e"))
    except ValueError:
        return None


def _words(line: str) -> list[str]:
    """Where semicolons or tabs part the columns, a comma is a decimal point."""
    if ";" in line or ("\t" in line and not re.search(r",\s", line)):
        words = line.replace(",", ".").split(";" if ";" in line else "\t")
        return words if any(len(word.split()) < 2 for word in words) else " ".join(words).split()
    return line.split(",") if "," in line else line.split()


def _read_columns(path: Path, numbers: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Lines above the first row of numbers are the header. Below it, all but comments are rows."""
    try:
        lines = path.expanduser().read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    rows: list[list[float]] = []
    width = 0
    for index, line in enumerate(lines, 1):
        words = [word.strip() for word in _words(re.sub(_COMMENT, "", line))]
        values = [_number(word) for word in words if word]
        if not values or (not rows and 2 * values.count(None) >= len(values)):
            continue
        width, place = width or len(words), f"{path}, line {index}"
        if len(words) != width or width < max(numbers.values()):
            wanted = (
                f"the rows above have {width}" if rows else f"{max(numbers.values())} are needed"
            )
            raise InputError(
                f"{place} has {len(words)} columns, and {wanted}. If it is no row of the table, "
                "start it with #."
            )
        rows.append([])
        for number in numbers.values():
            value = _number(words[number - 1])
            if value is None or not math.isfinite(value):
                raise InputError(f"{place}: column {number}, {words[number - 1]!r}, is no number.")
            rows[-1].append(value)
    if not rows:
        raise InputError(f"{path} has no rows of numbers. Save it as plain text, in UTF-8.")
    return dict(zip(numbers, np.transpose(rows), strict=True))


def _columns(table: GivenProfiles) -> dict[str, np.ndarray]:
    if table.path is None:
        return {name: np.array(values) for name, values in table.columns.items()}
    numbers = {name: number for name, number in table.columns.items() if isinstance(number, int)}
    return _read_columns(Path(table.path), numbers)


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


def _curve(name: str, values: np.ndarray) -> np.ndarray:
    if name == "U" and not _LEAST_PEAK_VELOCITY <= values[-1] >= values[0]:
        raise InputError(
            f"U goes from {values[0]:.3g} to {values[-1]:.3g}, away from the wall. "
            "Check its column, and that it is in wall units."
        )
    if name == "uv":
        # Tables give it with either sign, and in the lower half it is negative.
        return -values if values.sum() > 0 else values
    if name != "U" and (values.min() < -1e-6 or not values.any()):
        raise InputError(f"{name} is negative, or zero throughout. Check its column.")
    if name.endswith("_rms") and values.max() > _MOST_RMS:
        raise InputError(
            f"{name} reaches {values.max():.3g}, which no rms does in wall units. "
            f"If it is a variance, call it {name[0] * 2}."
        )
    return values.clip(min=0) ** 0.5 if name in VARIANCES else values


def read_profiles(tables: Sequence[GivenProfiles]) -> Profiles:
    """Tables of one name are the parts of one set of profiles."""
    read = [(table, _columns(table)) for table in tables]
    reynolds, curves = _friction_reynolds(read), {}
    for _, columns in read:
        y = columns["y"] if "y" in columns else columns["y_plus"] / reynolds
        rows = _lower_half(y)
        for name in (name for name in columns if name not in PLACES):
            if (quantity := VARIANCES.get(name, name)) in curves:
                raise InputError(f"{quantity} is given twice.")
            curves[quantity] = (y[rows].tolist(), _curve(name, columns[name][rows]).tolist())
    return Profiles(friction_reynolds=reynolds, curves=dict(sorted(curves.items())))
