"""Settles how to read a recording, and refuses flows that ncl does not describe."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
import torch

from ncl.errors import InputError
from ncl.exchange.reading import Reading
from ncl.exchange.recordings import SPACE, Recording
from ncl.exchange.staggering import COLLOCATED, STAGGERINGS
from ncl.solver import operators

# Of |div u| / |grad u|. Swapped axes give about one, and the right reading gives round-off.
LARGEST_DIVERGENCE = 0.01
_SMALLEST_SIDE = 4
# A seam this much rougher than the rows beside it is a wall, or the edge of a cut-out.
_SEAM_ROUGHNESS = 3


def divergence_share(reading: Reading) -> float:
    if not np.isfinite(reading.probes).all():
        raise InputError("it holds NaN or infinite values.")
    u = torch.cat([reading.on_faces(values) for values in reading.probes]).double().unbind(1)
    slopes = [entry for row in operators.velocity_gradient(u, reading.grid) for entry in row]
    divergence = operators.divergence(u, reading.grid).norm()
    return float(divergence / torch.stack(slopes).norm().clamp_min(1e-300))


def _sizes(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows.reshape(len(rows), -1), axis=1)


def _is_torn(rows: np.ndarray) -> bool:
    roughness = _sizes(np.roll(rows, 1, 0) - 2 * rows + np.roll(rows, -1, 0))
    beside = max(roughness[[1, 2, -3, -2]].max(), roughness.mean() / 10)
    return bool(roughness[[0, -1]].max() > _SEAM_ROUGHNESS * beside)


def _sticks(rows: np.ndarray) -> bool:
    """Whether the whole velocity falls to rest at both ends, as it does at no-slip walls."""
    speeds = _sizes(rows)
    ends, beside = speeds[[0, -1]], speeds[[2, -3]]
    return bool((ends < beside / 2).all() and (beside > speeds.mean() / 10).all())


def _check_periodic(reading: Reading) -> None:
    for axis, name in enumerate(reading.space, 2):
        rows = reading.probes[reading.inside].swapaxes(0, axis).astype(float)
        if reading.recording.ghosts:
            ghost = reading.probes[(*reading.inside[:axis], slice(1), *reading.inside[axis + 1 :])]
            ends = not np.allclose(ghost.swapaxes(0, axis), rows[-1:], atol=1e-4 * rows.std())
        else:
            ends = len(rows) >= 8 and (_is_torn(rows) or (reading.is_velocity and _sticks(rows)))
        if ends:
            raise InputError(
                f"the field stops or breaks at the ends of {name}: it has walls, or is part of a "
                "larger box. ncl is periodic."
            )


def _possible_axes(recording: Recording) -> Iterator[tuple[str, ...]]:
    """Every way to see a velocity in the array, with its axes of space next to each other."""
    shape, separate = recording.arrays[0].shape, len(recording.arrays) > 1
    places = [None] if separate else [i for i, n in enumerate(shape) if n in (2, 3)]
    for place in places:
        size = len(recording.arrays) if place is None else shape[place]
        spare = len(shape) - size - (place is not None)
        others = ["sample", "time"][2 - spare :]
        for start in range(spare, -1, -1) if 0 <= spare <= 2 else ():
            for space in permutations(SPACE[:size]):
                axes = [*others[:start], *space, *others[start:]]
                if place is not None:
                    axes.insert(place, "component")
                if all(n >= _SMALLEST_SIDE for n, a in zip(shape, axes, strict=True) if a in SPACE):
                    yield tuple(axes)


def _check_axes(reading: Reading) -> None:
    recording, text = reading.recording, ",".join(reading.axes)
    shape = recording.arrays[0].shape
    if len(reading.axes) != len(shape):
        raise InputError(f"the axes {text} do not fit {recording.name} of shape {shape}.")
    components = len(recording.arrays) * reading.size("component")
    if reading.space != list(SPACE[: components if reading.is_velocity else 2]):
        what = f"a velocity of {components} components" if reading.is_velocity else "a vorticity"
        raise InputError(f"with the axes {text}, {recording.name} of shape {shape} is not {what}.")
    if recording.kind not in (None, "velocity" if reading.is_velocity else "vorticity"):
        raise InputError(
            f"{recording.name} is named as a {recording.kind}, which does not fit the axes {text}. "
            "If it is meant, name it with --variable."
        )
    if 0 in shape or min(map(reading.size, reading.space)) < _SMALLEST_SIDE:
        raise InputError(f"with the axes {text}, the shape {shape} is too small for a flow.")


def _collocated(recording: Recording) -> str:
    """Nodes and centres have the same divergence, so only coordinates can tell them apart."""
    line = recording.coordinates.get("y", np.zeros(0))
    is_centred = (
        len(line) > 1 and abs(line[0] % (line[1] - line[0]) / (line[1] - line[0]) - 0.5) < 0.1
    )
    return "centres" if is_centred else "nodes"


def _fits(reading: Reading) -> bool:
    return len(reading.stated_lengths or ()) in (0, 1, len(reading.space))


def settle(
    recording: Recording,
    axes: tuple[str, ...] | None,
    staggering: str | None,
    lengths: Sequence[float] | None,
    verify: bool,
) -> Reading:
    """Flags come before the file's own labels. The divergence decides what both leave open."""
    axes, staggering = axes or recording.axes, staggering or recording.staggering
    layouts = [] if recording.kind == "vorticity" else list(_possible_axes(recording))
    if not axes and not (layouts and verify):
        raise InputError(
            f"{recording.name} of shape {recording.arrays[0].shape} has no axis names, and its "
            "divergence cannot tell them. Give --axes, such as time,x,y for a vorticity or "
            "time,component,x,y for a velocity."
        )
    if axes:
        stated = Reading(recording, axes, staggering or _collocated(recording), lengths)
        _check_axes(stated)
        if not stated.is_velocity and stated.staggering not in COLLOCATED:
            raise InputError("a vorticity lies at nodes or centres. Change --staggering.")
        if stated.is_velocity and not verify and not staggering:
            raise InputError("the divergence cannot tell where the values lie. Give --staggering.")
        if not stated.is_velocity or not verify:
            return _accepted(stated)
    places = ["upper", "lower", _collocated(recording)]
    allowed = [
        Reading(recording, layout, place, lengths)
        for layout in ([axes] if axes else layouts)
        for place in ([staggering] if staggering else places)
    ]
    best = _least_divergent(allowed)
    if divergence_share(best) <= LARGEST_DIVERGENCE:
        return _accepted(best)
    others = [Reading(recording, a, place, lengths) for a in layouts for place in places]
    other = _least_divergent([best, *others])
    found = f"read as {','.join(best.axes)} {STAGGERINGS[best.staggering]}, |div u| / |grad u|"
    if divergence_share(other) <= LARGEST_DIVERGENCE:
        raise InputError(
            f"{found} is {divergence_share(best):.2g}. It is divergence-free with "
            f"--axes {','.join(other.axes)} --staggering {other.staggering}."
        )
    # If even the kind of field is a guess, a seam may only be a misread axis of time.
    if axes or recording.kind:
        _check_periodic(best)
    raise InputError(
        f"{found} is {divergence_share(best):.2g}, and no order of axes or staggering mends that. "
        "Either the flow is compressible or has walls, or --lengths is wrong, or it is a volume "
        "average (--filter volume), or it is a vorticity (--axes without component)."
    )


def _least_divergent(readings: list[Reading]) -> Reading:
    return min(
        [reading for reading in readings if _fits(reading)] or readings, key=divergence_share
    )


def _accepted(reading: Reading) -> Reading:
    if np.isfinite(reading.probes).all():
        _check_periodic(reading)
    return reading
