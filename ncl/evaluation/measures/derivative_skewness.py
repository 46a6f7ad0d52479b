"""The skewness of the velocity derivative, `<(du/dx)^3> / <(du/dx)^2>^(3/2)`.

The means are over the box, the trajectories and the last quarter of the run.
"""

import torch
from torch import Tensor

from ncl.columns import Measure
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.statistics import increments


class Skewness(Observer):
    def beside_data(self, index: int, v: Tensor, u: Tensor) -> None:
        if index in self.assessment.late:
            slopes = increments(v, 1).double() / self.grid.spacing[0]
            self.series["moments"].append(torch.stack([slopes.pow(n).mean() for n in (2, 3)]))

    def results(self) -> Results:
        second, third = torch.stack(self.series["moments"]).mean(0)
        return {"derivative_skewness": float(third / second**1.5)}


MEASURES = [
    Measure(
        "derivative_skewness",
        "periodic",
        Skewness,
        "Derivative skewness",
        meaning=(
            "The skewness of du/dx in the last quarter of the runs along the test "
            "trajectories. It is about -0.5 in resolved 3D turbulence, and 0 in 2D."
        ),
    )
]
