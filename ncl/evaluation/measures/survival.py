"""How long runs last, and the curves of their energy, error and divergence."""

import numpy as np
from torch import Tensor

from ncl.columns import Measure
from ncl.data.snapshots import spread
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.forecast import relative_error
from ncl.evaluation.run import watched_energy
from ncl.evaluation.stability import step_too_long, step_too_long_for
from ncl.evaluation.statistics import on_host
from ncl.solver.diagnostics import energy, relative_divergence

# A run has blown up once its energy is such a multiple of the data's peak. A free run gets more
# room, since a forced flow may gain energy for long after its data have ended.
_BESIDE_DATA, _RUNNING_FREE = 2, 100
_CURVE_POINTS = 500


def survival_time(times: np.ndarray, energies: np.ndarray, limit: float | np.ndarray) -> float:
    """Returns the last time up to which all `(run, time)` energies are finite and under a limit."""
    alive = np.logical_and.accumulate(energies < limit, axis=1)
    return float(np.where(alive, times, 0).max(1).min())


class Survival(Observer):
    def tracked(self, v: Tensor, u: Tensor) -> dict[str, Tensor]:
        return {
            "error": relative_error(v, u, self.grid),
            "divergence": relative_divergence(v, self.grid),
            "energy": watched_energy(v, self.grid),
            "reference_energy": energy(u, self.grid),
        }

    def results(self) -> Results:
        assessment, found, cause = self.assessment, {}, None
        if "data" in assessment.features:
            found = self._of_forecasts()
            is_lost = assessment.results["error_mean"] == np.inf
            if is_lost or found["survival_time"] < found["duration"]:
                cause = step_too_long(assessment.data, assessment.substeps)
        if "free_run" in assessment.features:
            found |= self._of_free_run()
        if "profiles" in assessment.features and not (cause or found["free_run_lasts"]):
            flow, interval = assessment.flow, assessment.period.interval
            cause = step_too_long_for(flow, assessment.starts, interval, assessment.substeps)
        return found | {"warnings": [cause] if cause else []}

    def _of_forecasts(self) -> Results:
        times, peaks = self.assessment.times, self.curves("reference_energy").max(1, keepdims=True)
        shown = spread(np.arange(times.shape[1]), _CURVE_POINTS)
        return {
            "survival_time": survival_time(times, self.curves("energy"), _BESIDE_DATA * peaks),
            "duration": self.assessment.duration,
            "times": times.max(0)[shown].tolist(),
            **{name: self.curves(name).mean(0)[shown].tolist() for name in self.series},
        }

    def _of_free_run(self) -> Results:
        times, energies = self.assessment.free_times, on_host(self.assessment.watch.energies)
        # Without data, the starts stand in for them. A start at rest sets no limit.
        typical = self.curves("reference_energy") if self.series else energies[:, 0]
        limit = _RUNNING_FREE * typical.max() or np.inf
        lasted = survival_time(times, energies, limit)
        if lasted < times[0]:
            # It blew up while it still had data beside it.
            lasted = survival_time(self.assessment.times, self.curves("energy"), limit)
        shown = spread(np.arange(len(times)), _CURVE_POINTS)
        return {
            "free_survival_time": lasted,
            "free_duration": float(times[-1]),
            "free_run_lasts": bool(lasted >= times[-1]),
            "free_times": times[shown].tolist(),
            "free_energy": energies.mean(0)[shown].tolist(),
        }


MEASURES = [
    Measure(
        "survival_time",
        "data",
        Survival,
        "Survival time",
        column=6,
        shown=7,
        meaning=(
            "How long the worst run along a whole test trajectory stays finite and under "
            "twice the data's peak energy."
        ),
    ),
    Measure(
        "duration",
        "data",
        Survival,
        column=7,
        meaning=(
            "The length of the test trajectories, which is the longest possible survival time."
        ),
    ),
    Measure(
        "free_survival_time",
        "free_run",
        Survival,
        column=22,
        meaning=(
            "How long the worst run with no data beside it stays finite and under 100 times "
            "the data's peak energy. Without data, the energy of its start counts."
        ),
    ),
    Measure(
        "free_duration",
        "free_run",
        Survival,
        column=23,
        meaning="How long that run was meant to last.",
    ),
]
