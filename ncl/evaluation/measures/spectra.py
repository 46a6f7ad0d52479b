"""Spectra in the last quarter of a run, and at the times for which the config gives one."""

import numpy as np
from torch import Tensor

from ncl.columns import Measure
from ncl.evaluation.assessment import Assessment, Observer, Results
from ncl.evaluation.metrics import spectrum_error
from ncl.solver.diagnostics import highest_full_shell, spectrum


class Spectra(Observer):
    def __init__(self, assessment: Assessment) -> None:
        super().__init__(assessment)
        times = assessment.times[0]
        self.marked = [int(np.abs(times - time).argmin()) for time in assessment.spectrum_times]
        self.taken = sorted({*assessment.late, *self.marked})

    def beside_data(self, index: int, v: Tensor, u: Tensor) -> None:
        if index in self.taken:
            shells = highest_full_shell(self.grid) + 1
            self.series[""].append(spectrum(v, self.grid)[1].mean(0)[:shells])
            self.series["reference_"].append(spectrum(u, self.grid)[1].mean(0)[:shells])

    def results(self) -> Results:
        late, marked = (np.searchsorted(self.taken, i) for i in (self.assessment.late, self.marked))
        found: Results = {"lengths": self.grid.lengths}
        means = [self.curves(side)[:, late].mean(1) for side in self.series]
        for side, mean in zip(self.series, means, strict=True):
            found[f"{side}spectrum"] = mean.tolist()
            found[f"{side}spectra"] = self.curves(side).T[marked].tolist()
        return found | {"spectrum_error": spectrum_error(*means)}


MEASURES = [
    Measure(
        "spectrum_error",
        "data",
        Spectra,
        "Late spectrum error",
        column=8,
        shown=8,
        meaning=(
            "The mean distance in decades from the spectrum of the filtered DNS, in the last "
            "quarter of the run, over the shells that hold more than round-off."
        ),
    )
]
