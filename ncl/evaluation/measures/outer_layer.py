"""The errors of a channel's friction and outer flow, and whether its walls need a model."""

import math

from ncl.columns import Measure
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.references import Reference

# In wall units. From a first centre this high, no slip gives far too little friction.
_HIGHEST_FIRST_CENTRE = 10
# A closure that gives this share of the wall's stress acts as a wall model.
_SHARE_OF_A_WALL_MODEL = 0.1


class OuterLayer(Observer):
    def _unresolved_wall(self, reynolds: float) -> float | None:
        """Gives the first centre in wall units, if it is too high and nothing models the wall."""
        found = self.assessment.results["statistics"]
        y_plus = found["y"][0] / found["half_height"] * reynolds
        has_a_model = getattr(self.assessment.equation, "wall_model", None) is not None
        if has_a_model or found["modelled_wall_share"] > _SHARE_OF_A_WALL_MODEL:
            return None
        return y_plus if y_plus > _HIGHEST_FIRST_CENTRE else None

    def results(self) -> Results:
        if "channel" not in self.assessment.features:
            return {"unresolved_wall": None}
        flow, found = self.assessment.flow, self.assessment.results["statistics"]
        reference = next(iter(self.assessment.references.values()), None)
        if not isinstance(reference, Reference) or not found["has_mean_flow"]:
            wall = self._unresolved_wall(found["friction_reynolds"]) if not reference else None
            blanks: Results = {
                "outer_error_samples": {},
                "reference_reynolds": None,
                "over_rows": False,
            }
            return {**blanks, "unresolved_wall": wall}
        errors = reference.outer_errors(found, flow)
        return {
            **{name: error for name, error in errors.items() if not math.isnan(error)},
            "outer_error_samples": reference.outer_error_samples(found, flow),
            "unresolved_wall": self._unresolved_wall(reference.friction_reynolds),
            "reference_reynolds": reference.friction_reynolds,
            "over_rows": reference.over_rows,
        }


MEASURES = [
    Measure(
        "friction_error",
        "channel",
        OuterLayer,
        column=21.1,
        meaning=(
            "The whole stress on the walls over the reference's, less 1. Both are in units of "
            "their own bulk velocity."
        ),
    ),
    Measure(
        "mean_velocity_error",
        "profiles",
        OuterLayer,
        column=21.2,
        meaning=(
            "The relative L2 error of the mean velocity in those units, against the reference's "
            "averages over each row of cells whose centre lies beyond 0.1 h. Around a body it is "
            "the rms difference in U over the reference's stations, in the flow's own units."
        ),
    ),
    Measure(
        "rms_error",
        "channel",
        OuterLayer,
        column=21.3,
        meaning="The mean of the same error for the resolved rms of each component.",
    ),
]
