"""Settles how to read a recording, and refuses flows that ncl does not describe."""

from collections.abc import Sequence

import numpy as np
import torch

from ncl.errors import InputError
from ncl.exchange import seams, walls
from ncl.exchange.axes import SMALLEST_SIDE, SPACE, UNUSED, fitted, listed, possible_axes
from ncl.exchange.reading import NOT_FINITE, Reading
from ncl.exchange.recordings import WALLS_HINT, Recording
from ncl.exchange.staggering import COLLOCATED, STAGGERINGS
from ncl.solver import operators
from ncl.solver.grid import Grid

# Of |div u| / |grad u|. Swapped axes give about one, and the right reading gives round-off.
LARGEST_DIVERGENCE = 0.01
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


def _check_ends(reading: Reading) -> None:
    for axis, name in enumerate(reading.space, 2):
        if not reading.is_periodic(name):
            walls.check_at_rest(reading.probes[reading.inside], reading.staggering)
            continue
        rows = reading.probes[reading.inside].swapaxes(0, axis).astype(float)
        if reading.recording.ghosts:
            ghost = reading.probes[(*reading.inside[:axis], slice(1), *reading.inside[axis + 1 :])]
            ends = not np.allclose(ghost.swapaxes(0, axis), rows[-1:], atol=1e-4 * rows.std())
        else:
            ends = seams.is_broken(rows, reading.is_velocity)
        if ends:
            raise InputError(
                f"the field stops or breaks at the ends of {name}: it has walls, or is part of a "
                f"larger box. {WALLS_HINT} Other axes must be periodic."
            )


def _layouts(recording: Recording, labels: Sequence[str]) -> list[tuple[str, ...]]:
    if recording.kind == "vorticity":
        return []
    times = int(np.prod(recording.clock.shape)) if recording.clock else 0
    return list(possible_axes(recording.arrays[0].shape, len(recording.arrays), labels, times))


def _check_axes(reading: Reading) -> None:
    recording, text = reading.recording, ",".join(listed(reading.axes))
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
    if recording.walls and not reading.is_velocity:
        raise InputError("a vorticity needs a periodic box. With walls, import the velocity.")
    if 0 in shape or min(map(reading.size, reading.space)) < SMALLEST_SIDE:
        raise InputError(f"with the axes {text}, the shape {shape} is too small for a flow.")


def _collocated(recording: Recording) -> str:
    """Nodes and centres have the same divergence, so only coordinates can tell them apart."""
    stated = recording.coordinates.get("y")
    line = stated.read().ravel()[:2] if stated else np.zeros(0)
    step = abs(float(line[1]) - float(line[0])) if len(line) > 1 else 0
    return "centres" if step and abs(line[0] % step / step - 0.5) < 0.1 else "nodes"


def settle(
    recording: Recording,
    axes: tuple[str, ...] | None,
    staggering: str | None,
    lengths: Sequence[float] | None,
    verify: bool,
) -> Reading:
    """Flags come before the file's own labels. The divergence decides what both leave open."""
    shape, labels = recording.arrays[0].shape, recording.labels
    if axes:
        axes = fitted(axes, shape, labels)
    elif all(labels):
        axes = labels
    staggering, layouts = staggering or recording.staggering, _layouts(recording, labels)
    if not axes and not (layouts and verify):
        names = ", ".join(name or "?" for name in recording.arrays[0].dimensions)
        known = f"the axes ({names}), not all known by name" if any(labels) else "no axis names"
        raise InputError(
            f"{recording.name} of shape {shape} has {known}, and its "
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
    collocated = ["centres", "nodes"] if recording.walls else [_collocated(recording)]
    places = ["upper", "lower", *collocated]
    allowed = [
        Reading(recording, layout, place, lengths)
        for layout in ([axes] if axes else layouts)
        for place in ([staggering] if staggering else places)
    ]
    best = _least_divergent(allowed)
    if divergence_share(best) <= LARGEST_DIVERGENCE:
        return _accepted(best if staggering or recording.walls else _as_located(best))
    layouts = _layouts(recording, [label if label == UNUSED else "" for label in labels])
    others = [Reading(recording, a, place, lengths) for a in layouts for place in places]
    other = _least_divergent([best, *others])
    found = (
        f"read as {','.join(listed(best.axes))} {STAGGERINGS[best.staggering]}, |div u| / |grad u|"
    )
    if divergence_share(other) <= LARGEST_DIVERGENCE:
        raise InputError(
            f"{found} is {divergence_share(best):.2g}. It is divergence-free with "
            f"--axes {','.join(listed(other.axes))} --staggering {other.staggering}."
        )
    # If even the kind of field is a guess, a seam may only be a misread axis of time.
    if axes or recording.kind:
        _check_ends(best)
    if recording.walls:
        raise InputError(
            f"{found} is {divergence_share(best):.2g}, and no order of axes or staggering mends "
            "that. Check --lengths, and --stretching or the y coordinates."
        )
    raise InputError(
        f"{found} is {divergence_share(best):.2g}, and no order of axes or staggering mends that. "
        "Either the flow is compressible or has walls (--walls), or --lengths is wrong, or it is "
        "a volume average (--filter volume), or it is a vorticity (--axes without component)."
    )


def _as_located(best: Reading) -> Reading:
    """A shear flow is divergence-free wherever its values lie, so its coordinates decide."""
    if best.staggering in COLLOCATED or any(best.line(axis) is None for axis in best.space):
        return best
    located = Reading(best.recording, best.axes, _collocated(best.recording), best.stated_lengths)
    return located if divergence_share(located) < _ROUND_OFF and best.probes.any() else best


def _least_divergent(readings: list[Reading]) -> Reading:
    return min(
        [reading for reading in readings if reading.fits_its_box] or readings, key=divergence_share
    )


def _accepted(reading: Reading) -> Reading:
    if np.isfinite(reading.probes).all():
        _check_ends(reading)
    return reading
