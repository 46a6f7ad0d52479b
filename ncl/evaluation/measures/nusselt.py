"""The heat that a free run carries, and the strength of its scalar's fluctuations."""

import numpy as np

from ncl.columns import Measure
from ncl.evaluation.assessment import Observer, Results


class HeatTransfer(Observer):
    def results(self) -> Results:
        found, scalars = self.assessment.results["statistics"], self.assessment.flow.scalars
        name = next((scalar for scalar in scalars if scalar.has_nusselt_number), scalars[0]).name
        return {
            "nusselt": found.get(f"nusselt:{name}"),
            "nusselt_error": found["sampling_errors"].get(f"nusselt:{name}"),
            "peak_scalar_rms": float(np.max(found[f"rms:{name}"])),
        }


MEASURES = [
    Measure(
        "nusselt",
        "scalar_profiles",
        HeatTransfer,
        column=21.4,
        meaning=(
            "The whole flux through the walls over that of conduction, for the first scalar that "
            "has such a flux. It is taken on the full gap."
        ),
    ),
    Measure(
        "nusselt_error",
        "scalar_profiles",
        HeatTransfer,
        column=21.5,
        meaning="One standard error of that, from independent spans of time.",
    ),
    Measure(
        "peak_scalar_rms",
        "scalar_profiles",
        HeatTransfer,
        column=21.6,
        meaning="The largest rms of that scalar in any row.",
    ),
]
