"""Makes the reference of a flow past a body from columns of numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from ncl.config.channel import VARIANCES, WALL_STRESS, GivenProfiles
from ncl.errors import InputError
from ncl.jobs.common import GivenStations


def check_column(name: str, values: np.ndarray) -> None:
    is_size = name in VARIANCES or name in VARIANCES.values()
    if is_size and values.min() < -1e-3 * values.max():
        raise InputError(f"{name} is negative. Check its column.")


def stations_of(
    tables: Sequence[GivenProfiles], values: Sequence[Mapping[str, np.ndarray]]
) -> GivenStations:
    points: dict[str, list[tuple[float, float, float]]] = {}
    for table, columns in zip(tables, values, strict=True):
        for name in (name for name in columns if name not in ("x", "y")):
            check_column(name, columns[name])
            own = columns[name].clip(min=0) ** 0.5 if name in VARIANCES else columns[name]
            x = columns["x"] if "x" in columns else np.full(len(own), table.station)
            y = 0 * own if name == WALL_STRESS else columns["y"]
            rows = np.stack([x, y, own], 1).tolist()
            points.setdefault(VARIANCES.get(name, name), []).extend(map(tuple, rows))
    if points.keys() == {WALL_STRESS}:
        raise InputError("the stress on the wall is not enough. Give a velocity at a station too.")
    curves = {}
    for name, found in sorted(points.items()):
        # A table may be padded with copies of a row.
        x, y, own = np.transpose(sorted(set(found)))
        if (twice := (np.diff(x) == 0) & (np.diff(y) == 0)).any():
            place = f"x = {x[twice.argmax()]:g}"
            raise InputError(f"{name} has two values at one point of {place}. Remove one.")
        curves[name] = (x.tolist(), y.tolist(), own.tolist())
    return GivenStations(curves=curves)
