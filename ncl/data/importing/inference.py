"""Settles how to read a recording, and refuses flows that ncl does not describe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ncl.config.importing import ImportSettings
from ncl.data.importing.axes import SMALLEST_SIDE, UNUSED, fitted, listed, possible_axes
from ncl.data.importing.carried import is_convection_of_the_well
from ncl.data.importing.channel_reading import ChannelReading
from ncl.data.importing.gathering import Stack
from ncl.data.importing.reading import LARGEST_DIVERGENCE, NOT_FINITE, Reading, collocated
from ncl.data.importing.recordings import Recording
from ncl.data.importing.staggering import COLLOCATED, STAGGERINGS
from ncl.errors import InputError
from ncl.solver import operators
from ncl.solver.grid import Grid

_ROUND_OFF = 1e-5


def divergence_of(velocity: torch.Tensor, grid: Grid) -> float:
    u = velocity.unbind(1)
    if grid.walls:
        # The mean shear would dwarf any divergence. A parallel flow keeps a little of it.
        planes = [1 + axis for axis in grid.axes[::2]]
        u = tuple(c if a == 1 else c - 0.999 * c.mean(planes, True) for a, c in enumerate(u))
    slopes = [entry.norm() for row in operators.velocity_gradient(u, grid) for entry in row]
    divergence = operators.divergence(u, grid).norm()
    return float(divergence / torch.stack(slopes).double().norm().clamp_min(1e-300))


def divergence_share(reading: Reading) -> float:
    if not np.isfinite(reading.probes).all():
        raise InputError(f"its middle or last snapshot holds {NOT_FINITE}")
    u = torch.cat([reading.on_faces(values) for values in reading.probes])
    return divergence_of(u.double(), reading.grid)


def _misfit(reading: Reading) -> float:
    """The divergence, which tells nothing below round-off, or a rank for a box that is unfit."""
    try:
        _ = reading.grid
    except InputError:
        return reading.misfit_without_box
    # Undoing an average is exact, so it must beat plain point values clearly.
    handicap = 10 if reading.staggering == "averaged" else 1
    return max(handicap * divergence_share(reading), _ROUND_OFF)


def _layouts(recording: Recording, labels: Sequence[str]) -> list[tuple[str, ...]]:
    times = int(np.prod(recording.clock.shape)) if recording.clock else 0
    return list(possible_axes(recording.arrays[0].shape, len(recording.arrays), labels, times))


def _check_axes(reading: Reading) -> None:
    recording, text = reading.recording, ",".join(listed(reading.axes))
    shape = recording.arrays[0].shape
    if len(reading.axes) != len(shape):
        raise InputError(f"the axes {text} do not fit {recording.name} of shape {shape}.")
    components = len(recording.arrays) * reading.size("component")
    is_vorticity = not reading.is_velocity and reading.space == ["x", "y"]
    if not (is_vorticity or len(reading.space) == components > 1):
        what = f"a velocity of {components} components" if reading.is_velocity else "a vorticity"
        raise InputError(f"with the axes {text}, {recording.name} of shape {shape} is not {what}.")
    if recording.kind not in ("", "velocity" if reading.is_velocity else "vorticity"):
        raise InputError(
            f"{recording.name} is named as a {recording.kind}, which does not fit the axes {text}. "
            "If it is meant, name it with --variable."
        )
    if reading.flags.has_walls and not reading.is_velocity:
        raise InputError("a vorticity needs a periodic box. With walls, import the velocity.")
    if min(map(reading.size, reading.space)) < SMALLEST_SIDE:
        raise InputError(f"with the axes {text}, the shape {shape} is too small for a flow.")


def _stated_axes(recording: Recording, axes: Sequence[str]) -> tuple[str, ...]:
    array, labels = recording.arrays[0], recording.labels
    if not axes:
        return labels if all(labels) else ()
    if isinstance(array.data, Stack) and len(axes) == len(array.shape) - 1:
        axes = ["sample" if "time" in axes else "time", *axes]
    return fitted(axes, array.shape, labels)


def _contradiction(best: Reading) -> InputError:
    """Names what is wrong, where even the best of the allowed readings is not divergence-free."""
    recording = best.recording
    found = f"read as {','.join(listed(best.axes))} {STAGGERINGS[best.staggering]}"
    found += f", |div u| / |grad u| is {divergence_share(best):.2g}"
    layouts = _layouts(recording, [label if label == UNUSED else "" for label in recording.labels])
    places = best.staggerings(recording)
    others = [replace(best, axes=axes, staggering=place) for axes in layouts for place in places]
    if _misfit(other := min([best, *others], key=_misfit)) <= LARGEST_DIVERGENCE:
        words = f"--axes {','.join(listed(other.axes))} --staggering {other.staggering}"
        return InputError(f"{found}. It is divergence-free with {words}.")
    # If even the kind of field is a guess, a seam may only be a misread axis of time.
    if best.flags.axes or recording.kind:
        best.check_ends()
    causes = best.causes_of_divergence
    return InputError(f"{found}, and no order of axes or staggering mends that. {causes}")


def _least_divergent(readings: list[Reading]) -> Reading:
    """Of the readings that are divergence-free, the best one whose ends are as ncl needs them."""
    misfits = {reading: _misfit(reading) for reading in readings}
    refusals = []
    for reading in sorted(readings, key=misfits.__getitem__):
        if misfits[reading] <= LARGEST_DIVERGENCE:
            try:
                reading.check_ends()
                return reading
            except InputError as error:
                refusals.append(error)
    raise refusals[0] if refusals else _contradiction(min(readings, key=misfits.__getitem__))


def settle(recording: Recording, flags: ImportSettings) -> Reading:
    """Flags come before the file's own labels. The divergence decides what both leave open."""
    axes, staggering = _stated_axes(recording, flags.axes), flags.staggering or recording.staggering
    layouts = [axes] if axes else _layouts(recording, recording.labels)
    is_averaged = flags.filter == "volume"
    if not axes and (not layouts or is_averaged or recording.kind == "vorticity"):
        raise InputError(
            f"neither names nor the divergence tell the axes of {recording.name}, of shape "
            f"{recording.arrays[0].shape}. Give --axes, such as time,x,y for a vorticity or "
            "time,component,x,y for a velocity."
        )
    kind = ChannelReading if flags.has_walls else Reading
    stated = kind(recording, layouts[0], staggering or collocated(recording), flags)
    _check_axes(stated)
    if stated.is_velocity and not is_averaged:
        places = [staggering] if staggering else kind.staggerings(recording)
        if staggering == "centres":
            places.append("averaged")
        readings = [kind(recording, a, p, flags) for a in layouts for p in places]
        # Its files state even rows, both where they have those and where they do not.
        if is_convection_of_the_well(recording.said):
            readings.append(kind(recording, layouts[0], "centres", flags, on_gauss_points=True))
        return _least_divergent(readings)
    if stated.is_velocity and not staggering:
        raise InputError("the divergence cannot tell where the values lie. Give --staggering.")
    if not stated.is_velocity and stated.staggering not in COLLOCATED:
        raise InputError("a vorticity lies at nodes or centres. Change --staggering.")
    stated.check_ends()
    return stated
