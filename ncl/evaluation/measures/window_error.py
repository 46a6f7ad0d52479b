"""The error of forecasts over windows of the data, and a user's own metrics on those windows."""

import numpy as np
from torch import Tensor

from ncl.columns import Measure
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.forecast import window_means


class WindowError(Observer):
    def results(self) -> Results:
        assessment, data, windows = self.assessment, self.assessment.data, self.assessment.windows
        by_field = assessment.forecaster.errors_by_field(windows, assessment.tick)
        errors, times = by_field.mean(-1), data.times[windows]
        names = [scalar.name for scalar in assessment.flow.scalars]
        fields = zip(["velocity", *names], np.moveaxis(by_field, -1, 0), strict=True)
        means, elapsed = window_means(errors, times), times[:, 1:] - times[:, :1]
        shown = np.unique(elapsed[0])
        curves = [
            row[np.abs(own - shown[:, None]).argmin(1)]
            for row, own in zip(errors, elapsed, strict=True)
        ]
        return {
            "error_first_window": float(means[assessment.first_windows].mean()),
            "error_mean": float(means.mean()),
            "field_errors": {
                name: float(window_means(own, times).mean()) for name, own in fields if names
            },
            "window_means": means.tolist(),
            "error_samples": data.trajectory_means(means, windows[:, 0]),
            "window_times": [0.0, *shown.tolist()],
            "window_error": [0.0, *np.mean(curves, 0).tolist()],
            "own_metrics": self._own_metrics() if assessment.own_metrics else {},
        }

    def _own_metrics(self) -> dict[str, float]:
        """Each is given one pair of fields at a time, and is averaged as the error is."""
        assessment, metrics, means = self.assessment, self.assessment.own_metrics, []

        def values(v: Tensor, u: Tensor) -> list[float]:
            return [float(metric(v, u, assessment.flow)) for metric in metrics.values()]

        for window in map(np.unique, assessment.windows):
            series = assessment.forecaster.compare(window[None], values)
            means.append(np.average(series, 0, np.diff(assessment.data.times[window])))
        return dict(zip(metrics, np.mean(means, 0).tolist(), strict=True))


MEASURES = [
    Measure(
        "error_first_window",
        "data",
        WindowError,
        "First window",
        column=4,
        shown=2,
        meaning=(
            "The forecast error of the one window that starts at the first snapshot, averaged "
            "over the test trajectories. Agdestein and Sanderse plot this measure."
        ),
    ),
    Measure(
        "error_mean",
        "data",
        WindowError,
        "Mean error",
        column=5,
        shown=1,
        meaning=(
            "The forecast error, by which models are ranked. The LES v starts from a snapshot "
            "of the filtered DNS u, and |v - u| / |u| is averaged over a window of time. This "
            "is the mean over windows spread along the test trajectories. With scalars it is "
            "the mean of that error for the velocity and for each scalar, whose size is that of "
            "its departure from its mean."
        ),
    ),
]
