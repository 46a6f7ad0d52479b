"""The statistics of a flow past a body, with their sampling errors."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from torch import Tensor

from ncl.evaluation.sampling import BLOCKS, drift, span_count, standard_error, turbulent_state
from ncl.solver import bodies, mean_fields, rows
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.surface import surface

# A flow whose drag varies by less than this share is steady.
_STEADY = 1e-4
# The report's own stations, the heights in each, and the most points along a side of a picture.
_STATIONS, _HEIGHTS, _PICTURE = 8, 64, 160
PROFILES = ("U", "V", "u_rms", "v_rms", "w_rms", "uv")


def bubble(x: np.ndarray, stress: np.ndarray, period: float | None) -> tuple[float, float]:
    """Gives the start and the end of the stretch along which the stress is negative.

    That is the stretch whose negative points outnumber the others by most, so that a small eddy
    within a bubble does not cut it in two.

    With a `period`, the last point meets the first. The points are even, but for the gaps between
    bodies. A stretch counts only if its start is found, and an end that is not found is NaN.
    """
    x, stress = x.astype(float), stress.astype(float)
    count = len(x)
    if period:
        x, stress = np.concatenate([x, x + period]), np.tile(stress, 2)
    gaps = [0, *np.flatnonzero(np.diff(x) > 1.5 * np.diff(x).min(initial=np.inf)) + 1, len(x)]
    x, stress = (np.insert(values, gaps, np.nan) for values in (x, stress))
    changes = np.flatnonzero(np.diff(stress < 0)).reshape(-1, 2) + 1
    changes = changes[stress[changes[:, 0] - 1] >= 0]
    if not len(changes):
        return math.nan, math.nan

    def crossing(after: int) -> float:
        share = stress[after - 1] / (stress[after - 1] - stress[after])
        place = x[after - 1] + share * (x[after] - x[after - 1])
        return float(place % period if period else place)

    def excess(first: int, end: int) -> tuple[float, int]:
        """Of two stretches with one excess, the shorter counts."""
        if end - first > count or np.isnan(stress[first:end]).any():
            return -math.inf, 0
        return 2 * int(np.sum(stress[first:end] < 0)) - (end - first), first - end

    stretches = [(first, end) for first, end in product(*changes.T) if first < end]
    first, end = max(stretches, key=lambda stretch: excess(*stretch))
    return crossing(first), crossing(end)


def _means(moments: Tensor, grid: Grid) -> dict[str, np.ndarray]:
    found = {k: v.numpy() for k, v in mean_fields.mean_loads(moments, grid)._asdict().items()}
    (x, _), _, is_closed = surface(grid)
    period = grid.lengths[0] if is_closed else None
    if found["drag"] + found["wall_drag"] >= 0:
        ends = bubble(x, found["wall_stress"], period)
    else:
        # The flow runs against x, so the bubble is found in its mirror image.
        length = grid.lengths[0]
        start, end = bubble(length - x[::-1], -found["wall_stress"][::-1], period)
        ends = length - start, length - end
    return found | dict(zip(("separation", "reattachment"), map(np.array, ends), strict=True))


def _verdict(
    drags: np.ndarray, blocks: Sequence[Mapping[str, np.ndarray]], passes: float
) -> tuple[str, str | None]:
    late = drags[len(drags) // 2 :]
    if len(late) > 2 and (late.std(0) <= _STEADY * np.abs(late.mean(0))).any():
        return "laminar", "became steady."
    change = drift(blocks, "drag", "drag") if len(blocks) == BLOCKS else None
    return turbulent_state(change, len(blocks), passes, "passes through the box,")


def mean_speed(moments: Tensor, grid: Grid) -> float:
    """Gives the rms of the velocity over the fluid, the fluctuations included."""
    found = mean_fields.fields(moments, grid)
    squares = sum(found[name].square() for name in found if name != "uv")
    volumes = bodies.wet_cells(grid) * rows.heights(grid)
    return math.sqrt(np.average(np.asarray(squares), weights=volumes))


@np.errstate(all="ignore")
def statistics(
    moments: Tensor, flow: NavierStokes, duration: float, unfiltered: Tensor | None = None
) -> dict[str, Any]:
    """Turns moments `(time, run, 1, place)` into what `channel.statistics` gives for a channel.

    `spans` and `blocks` keep the moments of those, for a reference to read. A filter hides the
    loads on the body, so they are taken from the `unfiltered` moments, if there are any.
    """
    grid, moments = flow.grid, moments.cpu()
    if unfiltered is not None:
        count, moments = mean_fields.load_count(grid), moments.clone()
        moments[..., :count] = unfiltered[..., :count]
    whole = moments.flatten(0, 1)
    passes = duration * mean_speed(whole, grid) / grid.lengths[0]
    parts = [part.mean((0, 1))[None] for part in moments.tensor_split(min(BLOCKS, len(moments)))]
    blocks, drags = [_means(part, grid) for part in parts], moments[:, :, 0, 0].numpy()
    is_finite = all(part.isfinite().all() for part in parts)
    state, doubt = _verdict(drags, blocks, passes) if is_finite else ("blown_up", None)
    count = span_count(drags[..., None], passes)
    spans = [span.mean(0)[None] for run in moments.unbind(1) for span in run.tensor_split(count)]
    means, samples = _means(whole, grid), [_means(span, grid) for span in spans]
    return {
        **{name: values.tolist() for name, values in means.items()},
        "samples": {name: [sample[name].tolist() for sample in samples] for name in means},
        "sampling_errors": {name: standard_error(samples, name).tolist() for name in means},
        "surface": surface(grid).points.tolist(),
        "moments": whole.mean(0)[None],
        "spans": spans,
        "blocks": parts,
        "turnovers": passes,
        "state": state,
        "doubt": doubt,
    }


def _profiles(moments: Tensor, grid: Grid, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """Gives each as `(station, height)`, with NaN in the body."""
    points = np.stack(np.meshgrid(x, y, indexing="ij"))
    found, profiles = mean_fields.fields(moments, grid), {}
    is_fluid = bodies.body_of(grid).distance_at(*points) > 0
    for name in PROFILES:
        columns, own_rows, weights = mean_fields.interpolation(grid, name, points.reshape(2, -1))
        values = (found[name].numpy()[columns, own_rows] * weights).sum(0)
        profiles[name] = np.where(is_fluid, values.reshape(is_fluid.shape), np.nan)
    return profiles


def _streamlines(moments: Tensor, grid: Grid) -> dict[str, Any]:
    """Gives the stream function of the mean flow at the corners, and the distance to the body."""
    found = {name: field.numpy() for name, field in mean_fields.fields(moments, grid).items()}
    stream = np.pad((found["U"] * rows.heights(grid)).cumsum(1), [(0, 0), (1, 0)])
    if grid.is_periodic(1):
        stream -= (found["V"][:, -1].cumsum() * grid.spacing[0])[:, None]
    first = stream[-1] + grid.is_periodic(1) * found["V"][:, -1].sum() * grid.spacing[0]
    kept = [np.unique(np.linspace(0, n, min(n, _PICTURE) + 1).astype(int)) for n in grid.shape[:2]]
    x, y = (grid.face_positions(axis)[index] for axis, index in enumerate(kept))
    stream = np.vstack([first, stream])[np.ix_(*kept)]
    distance = bodies.body_of(grid).distance_at(x[:, None], y[None])
    # The stream function is constant in the body, and that level bounds the bubble.
    level = stream.flat[distance.argmin()]
    return {
        "x": x.tolist(),
        "y": y.tolist(),
        "stream": np.float32(stream - level).tolist(),
        "distance": distance.round(4).tolist(),
    }


@np.errstate(all="ignore")
def for_the_report(
    found: Mapping[str, Any], grid: Grid, stations: Sequence[float]
) -> dict[str, Any]:
    """Puts profiles at the stations, and the streamlines, in the place of the bulky moments."""
    length, height = grid.lengths[:2]
    x = np.array(stations) if len(stations) else (np.arange(_STATIONS) + 0.5) * length / _STATIONS
    y = (np.arange(_HEIGHTS) + 0.5) * height / _HEIGHTS
    samples = [_profiles(span, grid, x, y) for span in found["spans"]]
    return {
        **{key: found[key] for key in found.keys() - {"moments", "spans", "blocks"}},
        **{
            name: values.tolist()
            for name, values in _profiles(found["moments"], grid, x, y).items()
        },
        "samples": found["samples"] | {n: [each[n].tolist() for each in samples] for n in PROFILES},
        "sampling_errors": found["sampling_errors"]
        | {name: standard_error(samples, name).tolist() for name in PROFILES},
        "stations": x.tolist(),
        "y": y.tolist(),
        "streamlines": _streamlines(found["moments"], grid),
    }
