"""The statistics of a periodic run and of its data. Without a commutator, both are resolved."""

import numpy as np
import torch
from torch import Tensor

from ncl.columns import Measure
from ncl.data.snapshots import spread
from ncl.evaluation import statistics
from ncl.evaluation.assessment import LATE_SAMPLES, Assessment, Observer, Results
from ncl.evaluation.metrics import spectrum_error
from ncl.evaluation.sampling import jackknife

_RATE_POINTS = 100


class PeriodicStatistics(Observer):
    def __init__(self, assessment: Assessment) -> None:
        super().__init__(assessment)
        self.has_subgrid = "commutator" in assessment.data
        self.closure = assessment.force if self.has_subgrid else torch.zeros_like
        typical = assessment.data.on_device("u", assessment.snapshots[:, assessment.late[0]])
        self.sampler = statistics.Sampler(self.grid, typical)
        self.rated = spread(np.arange(assessment.times.shape[1]), _RATE_POINTS).tolist()
        if "long_run" in assessment.features:
            is_late = assessment.free_times >= 0.75 * assessment.free_times[-1]
            self.free_late = spread(np.flatnonzero(is_late), LATE_SAMPLES).tolist()

    def tracked(self, v: Tensor, u: Tensor) -> dict[str, Tensor]:
        resolution = self.assessment.correlation_resolution
        return {"correlation": statistics.correlation(v, u, self.grid, resolution)}

    def beside_data(self, index: int, v: Tensor, u: Tensor) -> None:
        assessment, series = self.assessment, self.series
        if index not in self.rated and index not in assessment.late:
            return
        exact = torch.zeros_like(u)
        if self.has_subgrid:
            exact = assessment.data.on_device("commutator", assessment.snapshots[:, index])
        for side, pair in (("", (v, self.closure(v))), ("reference_", (u, exact))):
            if index in self.rated:
                series[f"{side}dissipation"].append(statistics.dissipation(*pair, assessment.flow))
            if index in assessment.late:
                series[f"{side}samples"].append(self.sampler(*pair))

    def running_free(self, index: int, v: Tensor) -> None:
        if index in self.free_late:
            self.series["free_samples"].append(self.sampler(v, self.closure(v)))

    def results(self) -> Results:
        correlations, clock = self.curves("correlation"), self.assessment.times.max(0)
        axes = dict.fromkeys(("correlation", "dissipation"), clock[self.rated].tolist())

        def correlation_time(trajectories: np.ndarray | slice) -> float:
            return statistics.correlation_time(clock, correlations[trajectories].mean(0))

        found: Results = {
            "correlation_time": correlation_time(slice(None)),
            "correlation_time_samples": jackknife(correlation_time, len(correlations)),
            "has_subgrid": self.has_subgrid,
            "sample_axes": {**axes, **self.sampler.axes()},
        }
        for side in ("", "reference_"):
            found[f"{side}samples"] = {
                "dissipation": self.curves(f"{side}dissipation").tolist(),
                **statistics.time_means(self.series[f"{side}samples"]),
            }
        found["samples"]["correlation"] = correlations[:, self.rated].tolist()
        return found | self._of_long_run() if "long_run" in self.assessment.features else found

    def _of_long_run(self) -> Results:
        if not self.assessment.results["free_run_lasts"]:
            return {"free_samples": None, "free_spectrum_error": np.inf}
        samples = statistics.time_means(self.series["free_samples"])
        settled = np.append(0, np.mean(samples["spectrum"], 0))
        error = spectrum_error(settled, np.array(self.assessment.results["reference_spectrum"]))
        return {"free_samples": samples, "free_spectrum_error": error}


MEASURES = [
    Measure(
        "correlation_time",
        "periodic",
        PeriodicStatistics,
        "Correlation time",
        column=15,
        shown=4,
        meaning=(
            "The time at which the correlation of the vorticity with that of the filtered "
            "DNS, averaged over the test trajectories, first falls below 0.95. It is their "
            "duration if it never does."
        ),
    ),
    Measure(
        "free_spectrum_error",
        "long_run",
        PeriodicStatistics,
        column=24,
        meaning=(
            "The mean distance in decades between the spectrum in the last quarter of a long "
            "run and that of the data."
        ),
    ),
]
