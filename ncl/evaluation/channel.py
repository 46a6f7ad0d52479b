"""A channel's statistics with their sampling errors, and whether they can be trusted."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.sampling import (
    BLOCKS,
    differs,
    drift,
    span_count,
    standard_error,
    turbulent_state,
)
from ncl.solver.budgets import Budget
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.profiles import folds, friction_reynolds, nusselt_numbers, profiles, wall_stress

# The peak of `-uv` in wall units. Turbulence has about 0.5 even at the lowest Reynolds numbers.
_LAMINAR_STRESS = 0.05
# A convecting flow whose energy varies by less than this share is steady.
_STEADY = 1e-4
_SCALARS = {
    "friction_reynolds": "friction Reynolds number",
    "bulk_velocity": "bulk velocity",
    "centre_velocity": "centre velocity",
}
_TRANSFER = ("wall_flux", "nusselt", "by_flux", "by_scalar_dissipation", "by_dissipation")
# The coarsest cells of a DNS in wall units: along x, along z, at the wall, and anywhere along y.
_RESOLVED = {"along x": 18, "along z": 9, "at the wall": 2.5, "along y": 15}


def _means(moments: Tensor, flow: NavierStokes) -> dict[str, np.ndarray]:
    moments = moments.flatten(0, -3)
    found = profiles(moments, flow) | nusselt_numbers(moments, flow)
    found["friction_reynolds"] = friction_reynolds(moments, flow.grid, flow.viscosity)
    found["bulk_velocity"] = (found["U"] * found["height"]).sum() / found["height"].sum()
    viscous, modelled = wall_stress(moments, flow.grid, flow.viscosity)
    found["modelled_wall_share"] = modelled / (viscous + modelled)
    found["centre_velocity"] = found["U"][-1 if folds(flow) else len(found["U"]) // 2]
    return {name: values.numpy() for name, values in found.items()}


def _velocity_scale(means: dict[str, np.ndarray], flow: NavierStokes) -> float:
    """It is the friction velocity, or in free convection the rms of the vertical velocity."""
    if flow.is_free_convection:
        return math.sqrt(np.average(means["v_rms"] ** 2, weights=means["height"]))
    return float(means["friction_reynolds"]) * flow.viscosity / (flow.grid.lengths[1] / 2)


def _is_laminar(moments: Tensor, flow: NavierStokes) -> bool:
    means = _means(moments, flow)
    velocity = _velocity_scale(means, flow)
    if flow.is_free_convection:
        energies = moments[:, flow.grid.dimension + 1].mean(-1)
        is_steady = len(energies) > 2 and energies.std() <= _STEADY * energies.mean()
        return bool(is_steady or velocity * flow.grid.lengths[1] <= flow.viscosity)
    return bool(np.abs(means["uv"]).max() <= _LAMINAR_STRESS * velocity**2)


def _drift(blocks: Sequence[dict[str, np.ndarray]], flow: NavierStokes) -> str | None:
    watched = {} if flow.is_free_convection else dict(_SCALARS)
    watched |= {name: "Nusselt number" for name in blocks[0] if name.startswith("nusselt:")}
    for name, words in watched.items():
        # A mean velocity that is only round-off does not drift.
        least_size = blocks[-1]["u_rms"].max() if name.endswith("velocity") else 0
        if change := drift(blocks, name, words, least_size):
            return change
    if flow.drive.mean:
        # The bulk velocity creeps for tens of turnovers, which only this balance shows.
        half_height = flow.grid.lengths[1] / 2
        steady = math.sqrt(abs(flow.drive.mean) * half_height**3) / flow.viscosity
        found = np.mean([block["friction_reynolds"] for block in blocks])
        error = float(standard_error(blocks, "friction_reynolds"))
        if differs(found - steady, steady, error):
            return f"its friction Reynolds number is {found:.4g}, and the force needs {steady:.4g}"
    return None


def _verdict(
    blocks: Sequence[dict[str, np.ndarray]], last: Tensor, flow: NavierStokes, turnovers: float
) -> tuple[str, str | None]:
    if any(_is_laminar(run, flow) for run in last.unbind(1)):
        return "laminar", "went laminar."
    change = _drift(blocks, flow) if len(blocks) == BLOCKS else None
    return turbulent_state(change, len(blocks), turnovers, "turnovers")


def _beside_a_wall(moments: Tensor, flow: NavierStokes) -> list[Tensor]:
    """Gives each scalar's mean in the first row, which follows its flux through that wall."""
    step = len(Budget._fields)
    return list(moments[:, :, 2 * flow.grid.dimension + 2 + step :: step, 0].unbind(2))


def _slowest_quantities(moments: Tensor, flow: NavierStokes) -> np.ndarray:
    """Gives them as `(time, run, quantity)`. Independent spans must outlast their memory."""
    velocity, normal_variance = moments[:, :, 0], moments[:, :, flow.grid.dimension + 1]
    friction, centre = velocity[..., [0, -1]].mean(-1), velocity[..., flow.grid.shape[1] // 2]
    slow = [] if flow.is_free_convection else [friction, centre]
    slow += [normal_variance.mean(-1), *_beside_a_wall(moments, flow)]
    return torch.stack(slow, -1).numpy()


@np.errstate(all="ignore")
def statistics(
    moments: Tensor, flow: NavierStokes, duration: float, unfiltered: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Turns the moments of planes, as `(time, run, moment, y)`, into numbers in the flow's units.

    `samples` holds each quantity's means over independent spans, and `sampling_errors` the standard
    errors that follow from those. `scatter` is a rougher and lower measure of the same, which any
    run has. `doubt` completes a sentence about the run, if it is laminar, unsettled or short.
    Without a mean flow, the rms of the vertical velocity stands in for the `friction_velocity`.

    A filter keeps a scalar's flux through the walls, although the filtered rows hide it. So that
    is taken from the statistics of the `unfiltered` runs, if there are any.
    """
    moments = moments.cpu()
    parts = moments.tensor_split(min(BLOCKS, len(moments)))
    means, blocks = _means(moments, flow), [_means(part, flow) for part in parts]
    velocity, half_height = _velocity_scale(means, flow), flow.grid.lengths[1] / 2
    turnovers = duration * velocity / half_height
    is_finite = bool(moments.isfinite().all())
    state, doubt = _verdict(blocks, parts[-1], flow, turnovers) if is_finite else ("blown_up", None)
    count = span_count(_slowest_quantities(moments, flow), turnovers)
    if unfiltered and flow.scalars:
        count = max(1, len(unfiltered["samples"]["U"]) // moments.shape[1])
    samples = [_means(span, flow) for run in moments.unbind(1) for span in run.tensor_split(count)]
    sampled = sorted(means.keys() - {"y", "height"})
    found = {
        **{name: values.tolist() for name, values in means.items()},
        "samples": {name: [sample[name].tolist() for sample in samples] for name in sampled},
        "sampling_errors": {name: standard_error(samples, name).tolist() for name in sampled},
        "scatter": {name: standard_error(blocks, name).tolist() for name in sampled},
        "friction_velocity": velocity,
        "has_mean_flow": not flow.is_free_convection,
        "viscosity": flow.viscosity,
        "scalars": [scalar.name for scalar in flow.scalars],
        "half_height": half_height,
        "turnovers": turnovers,
        "state": state,
        "doubt": doubt,
    }
    return _with_transfer_of(found, unfiltered) if unfiltered else found


def _with_transfer_of(filtered: dict[str, Any], whole: dict[str, Any]) -> dict[str, Any]:
    def joined(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
        return own | {k: v for k, v in other.items() if k.partition(":")[0] in _TRANSFER}

    tables = ("samples", "sampling_errors", "scatter")
    return joined(filtered, whole) | {key: joined(filtered[key], whole[key]) for key in tables}


def stacked(runs: Sequence[np.ndarray]) -> Tensor:
    """Stacks the moments of several trajectories, each cut to the last times that all have."""
    length = min(map(len, runs))
    return torch.from_numpy(np.stack([run[-length:] for run in runs], 1))


def coarse_cells(grid: Grid, reynolds: float) -> list[str]:
    """Describes each size of a cell that is too large for a DNS at this Reynolds number."""
    heights = np.diff(grid.face_positions(1))
    sizes = (grid.spacing[0], sum(grid.spacing[2:]), heights[0], heights.max())
    return [
        f"{plus:.3g} {where} (over {limit})"
        for (where, limit), size in zip(_RESOLVED.items(), sizes, strict=True)
        if (plus := size * reynolds / (grid.lengths[1] / 2)) > limit
    ]
