"""The mean profiles of free runs, and their distance from the references."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.columns import Measure
from ncl.evaluation.assessment import Assessment, Observer, Results
from ncl.evaluation.averaging import TimeAverage
from ncl.solver.equations import NavierStokes

# In wall units. The streaks are strongest here.
_SLICE_HEIGHT = 15


def wall_slice(u: Tensor, flow: NavierStokes, statistics: Mapping[str, Any]) -> Results:
    """Cuts the first field's streamwise fluctuation near the wall, in wall units.

    In free convection it cuts the first buoyant scalar's where that is strongest, in halves of its
    rms there. In 2D it gives the whole field.
    """
    grid, unit, component = flow.grid, statistics["friction_velocity"] or np.nan, 0
    heights = grid.centre_positions(1) * unit / flow.viscosity
    row = int(np.nan_to_num(np.abs(heights - _SLICE_HEIGHT)).argmin())
    if flow.is_free_convection:
        index, scalar = next(pair for pair in enumerate(flow.scalars) if pair[1].buoyancy)
        rms = np.nan_to_num(statistics[f"rms:{scalar.name}"])
        component, row, unit = grid.dimension + index, int(rms.argmax()), rms.max() / 2
        heights = grid.centre_positions(1)
    field = u[0, component].double().cpu().numpy()
    with np.errstate(all="ignore"):
        field = (field - field.mean(tuple(grid.axes[::2]), keepdims=True)) / unit
    return {
        "values": (field[:, row] if grid.dimension == 3 else field).round(2).tolist(),
        "faces": [grid.face_positions(axis).tolist() for axis in (0, grid.dimension - 1)],
        "height": heights[row] if grid.dimension == 3 else None,
    }


class MeanProfiles(Observer):
    def __init__(self, assessment: Assessment) -> None:
        super().__init__(assessment)
        self.average = TimeAverage(
            assessment.equation, assessment.flow, assessment.starts, assessment.period
        )
        self.last_sampled = torch.full_like(assessment.starts[:1], torch.nan)

    def running_free(self, index: int, v: Tensor) -> None:
        self.average(index, v)
        if index == self.average.period.burn_in + self.average.period.samples:
            self.last_sampled.copy_(v[:1])

    def results(self) -> Results:
        flow, references = self.assessment.flow, self.assessment.references
        found = self.average.statistics()
        found["errors"] = {name: other.errors(found, flow) for name, other in references.items()}
        name, ranking = next(iter(found["errors"].items()), (None, [None, None]))
        results = {
            "profile_error": ranking[0],
            "profile_error_weighted": ranking[1],
            "profile_reference": name,
            "profile_error_samples": name and references[name].error_samples(found, flow),
            "flow_state": found["state"],
            "statistics": found,
        }
        if "channel" in self.assessment.features:
            found["slice"] = wall_slice(self.last_sampled, flow, found)
        if found.get("has_mean_flow"):
            results["friction_reynolds"] = found["friction_reynolds"]
            results["friction_reynolds_error"] = found["sampling_errors"]["friction_reynolds"]
        return results


MEASURES = [
    Measure(
        "profile_error",
        "profiles",
        MeanProfiles,
        column=16,
        meaning=(
            "The distance of a free run's profiles from the reference. For the mean velocity, "
            "each rms and uv, it takes the difference over the reference's peak, and averages "
            "its square over the cells. It then adds the five. A scalar adds the same for its "
            "mean, rms and flux, and the squared relative error of its Nusselt number. Free "
            "convection leaves out the mean velocity and uv. Around a body it is the square of "
            "mean_velocity_error over the reference's speed."
        ),
    ),
    Measure(
        "profile_error_weighted",
        "profiles",
        MeanProfiles,
        column=17,
        meaning=(
            "The profile error with each cell weighted by its height. Around a body it adds the "
            "same for every other given curve, the stress on the wall among them."
        ),
    ),
    Measure(
        "profile_reference",
        "profiles",
        MeanProfiles,
        column=18,
        meaning="The name of the profiles that the error is measured against.",
    ),
    Measure(
        "friction_reynolds",
        "channel",
        MeanProfiles,
        column=19,
        meaning="The friction Reynolds number Re_tau of the free run.",
    ),
    Measure(
        "friction_reynolds_error",
        "channel",
        MeanProfiles,
        column=20,
        meaning="One standard error of that, from independent spans of time.",
    ),
    Measure(
        "flow_state",
        "profiles",
        MeanProfiles,
        column=21,
        meaning="Whether the free run is turbulent, laminar, unsettled, short or blown_up.",
    ),
]
