"""The spectra of the scalars' variance, in the last quarter of a run."""

import numpy as np
from torch import Tensor

from ncl.columns import Measure
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.metrics import spectrum_error
from ncl.solver.diagnostics import highest_full_shell, scalar_spectra


class ScalarSpectra(Observer):
    def beside_data(self, index: int, v: Tensor, u: Tensor) -> None:
        if index in self.assessment.late:
            for side, state in (("run", v), ("reference", u)):
                spectra = scalar_spectra(state, self.grid).mean(0)
                self.series[side].append(spectra[:, : highest_full_shell(self.grid) + 1])

    def results(self) -> Results:
        runs, references = (self.curves(side).mean(1) for side in ("run", "reference"))
        # The first shell holds the mean, which says nothing of what is round-off.
        runs[:, 0] = references[:, 0] = 0
        names = [scalar.name for scalar in self.assessment.flow.scalars]
        return {
            "scalar_spectra": dict(zip(names, runs.tolist(), strict=True)),
            "reference_scalar_spectra": dict(zip(names, references.tolist(), strict=True)),
            "scalar_spectrum_error": float(np.mean(list(map(spectrum_error, runs, references)))),
        }


MEASURES = [
    Measure(
        "scalar_spectrum_error",
        "scalars",
        ScalarSpectra,
        "Scalar spectrum error",
        column=8.1,
        shown=8.1,
        meaning="The late spectrum error of a scalar's variance, averaged over the scalars.",
    )
]
