"""The range of flows that weights were trained on, and how far another flow lies from it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ncl.closures.local_stencil import cell_sides
from ncl.closures.walls import cube_sides
from ncl.flows.forcings import Band
from ncl.solver.equations import NavierStokes

# A flow is far outside the range if it lies beyond it by these factors.
_MARGINS = {"aspect_ratio": 2, "cell_reynolds": 5}
_WORDS = {
    "aspect_ratio": "a ratio of longest to shortest side",
    "cell_reynolds": "a Reynolds number",
}
# A turbulent channel's bulk velocity is about so many friction velocities.
_BULK_PER_FRICTION = 20


def _kinds(flow: NavierStokes) -> list[str]:
    traits = {
        "no walls": not flow.grid.is_bounded,
        "walls": flow.grid.walls,
        "a solid": flow.grid.body is not None,
        "buoyancy": any(scalar.buoyancy for scalar in flow.scalars),
        "rotation": any(flow.rotation),
    }
    return [name for name, is_there in traits.items() if is_there]


def _speed(flow: NavierStokes) -> float:
    """Estimates the velocity from what drives the flow. It is 0 if that says nothing."""
    drive, height = flow.drive, flow.grid.lengths[1]
    if isinstance(flow.forcing, Band):
        return float(flow.forcing.power * height) ** (1 / 3)
    lift = sum(abs(s.buoyancy * np.diff(s.wall_values).item()) for s in flow.scalars)
    pushed = math.sqrt((abs(float(drive.amplitude)) / max(1, drive.wavenumber) + lift) * height)
    driven = _BULK_PER_FRICTION * math.sqrt(abs(drive.mean) * height / 2)
    return max(abs(drive.bulk_velocity or 0), pushed, driven)


def _measures(flow: NavierStokes) -> dict[str, float]:
    """Gives the largest over the rows of each measure that is known."""
    sides = cell_sides(flow.grid)
    found = {"aspect_ratio": float((sides.max(0) / sides.min(0)).max())}
    if (speed := _speed(flow)) and flow.viscosity:
        found["cell_reynolds"] = float(speed * cube_sides(flow.grid).max() / float(flow.viscosity))
    return found


def _range_of(flow: NavierStokes) -> dict[str, Any]:
    measures = {name: [float(f"{value:.3g}")] for name, value in _measures(flow).items()}
    return {"kinds": _kinds(flow), **measures}


def trained_range(flows: Sequence[NavierStokes], *earlier: Mapping[str, Any]) -> dict[str, Any]:
    """It also spans the `earlier` ranges, of the weights that a training started from."""
    ranges = [*map(_range_of, flows), *earlier]

    def stated(name: str) -> list[Any]:
        return [value for each in ranges for value in each.get(name, [])]

    found: dict[str, Any] = {"kinds": sorted(set(stated("kinds")))}
    for name in _MARGINS:
        if values := stated(name):
            found[name] = [min(values), max(values)]
    return found


def departures(flow: NavierStokes, trained: Mapping[str, Any]) -> Iterator[str]:
    """Yields a clause for each way in which a flow lies far outside a `trained_range`."""
    for kind in _kinds(flow):
        if kind not in trained["kinds"]:
            yield f"it has {kind}, unlike any flow of the training"
    for name, value in _measures(flow).items():
        low, high = trained.get(name, (0, math.inf))
        if not low / _MARGINS[name] <= value <= high * _MARGINS[name]:
            span = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
            yield f"its cells have {_WORDS[name]} of {value:.3g}, against {span} in training"
