"""The times of a trajectory, and which of its snapshots are left once restarts are resolved."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xarray.coding.times import decode_cf_datetime

from ncl.data.importing import units
from ncl.data.importing.arrays import Array, as_written
from ncl.data.importing.reading import Reading
from ncl.errors import InputError

# How far a restart may lie from the snapshot that it repeats, as a share of the field.
_RESTART_ERROR = 1e-3
# A time that went through single precision comes back this far off.
_ROUND_OFF = 2e-7


def _seconds_between(first: Array, second: Array) -> float:
    """From the date that one clock counts from to that of another."""
    dates = [clock.units.partition(" since ")[2] for clock in (first, second)]
    if dates[0] == dates[1]:
        return 0
    calendar = first.attributes.get("calendar", "standard")
    try:
        starts = [decode_cf_datetime(0, f"seconds since {date}", calendar) for date in dates]
        return float(np.asarray(starts[1] - starts[0], "m8[ns]") / np.timedelta64(1, "s"))
    except (ValueError, TypeError, ImportError):
        raise InputError(f"the dates {dates} cannot be put on one clock.") from None


def _stamps(reading: Reading, sample: int, first: Array, is_alone: bool) -> list[Any]:
    clock, system, count = reading.recording.clock, reading.recording.system, reading.size("time")
    if not clock:
        return []
    is_table = clock.shape == (reading.size("sample"), count)
    stated = clock.read((sample,) if is_table else ()).ravel()
    if len(stated) != count:
        raise InputError(f"it has {len(stated)} times for {count} snapshots. Check --axes.")
    if reading.snapshots == 1 and is_alone:
        return list(stated)
    factor, start = system.factor(clock.units, units.TIME), _seconds_between(first, clock)
    if factor != 1 or start:
        stated = as_written(stated) * factor.numerator / factor.denominator
        stated += start / float(system.time)
    return [stated.dtype.type(0), *stated] if reading.recording.initial else list(stated)


def stated_times(readings: Sequence[Reading], sample: int, is_needed: bool) -> np.ndarray:
    """Those that the files state, in the unit of the store and on the first file's clock."""
    clocks = [reading.recording.clock for reading in readings if reading.recording.clock]
    try:
        stamps = [_stamps(r, sample, clocks[0], len(readings) == 1) for r in readings if clocks]
    except InputError as error:
        if is_needed:
            raise InputError(f"{error} Give --save-interval to set the times.") from None
        return np.zeros(0)
    return as_written(np.array([stamp for part in stamps for stamp in part]))


def _is_restart(snapshot: Callable[[int], np.ndarray], old: int, new: int, count: int) -> bool:
    """Times that were merely rounded to the same number are no restart."""
    before, after = snapshot(old), snapshot(new)
    allowed = _RESTART_ERROR * np.linalg.norm(before)
    if new + 1 < count or old:
        neighbour = snapshot(new + 1 if new + 1 < count else old - 1)
        allowed = min(allowed, np.linalg.norm(neighbour - after) / 2)
    return bool(np.linalg.norm(after - before) <= allowed)


def surviving(times: np.ndarray, snapshot: Callable[[int], np.ndarray] | None) -> list[int]:
    """A restart goes back to an earlier snapshot, and replaces it and all that followed.

    Without `snapshot`, which reads one by its index, no time may repeat.
    """
    if not np.isfinite(times).all():
        first = np.argmin(np.isfinite(times))
        raise InputError(f"the time of snapshot {first} is not finite, or was never written.")
    steps = np.diff(times)
    slack = 1e-3 * np.median(steps[steps > 0]) if (steps > 0).any() else 0
    kept: list[int] = []
    for index, time in enumerate(times):
        if kept and time <= times[kept[-1]] + min(slack, _ROUND_OFF * abs(time)):
            place = int(np.argmin(np.abs(times[kept] - time)))
            repeats = abs(times[kept[place]] - time) <= slack and times[-1] >= times.max() - slack
            if not (repeats and snapshot and _is_restart(snapshot, kept[place], index, len(times))):
                raise InputError(
                    f"its times are out of order: snapshot {index} has t = {time:g} after "
                    f"t = {times[index - 1]:g}. It was never written, or the files are in the "
                    "wrong order. A restart must repeat an earlier snapshot and reach the last."
                )
            del kept[place:]
        kept.append(index)
    return kept
