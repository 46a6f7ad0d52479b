"""Pictures of the first trajectory: at the horizon, at its end, and in frames all along it.

They show the first scalar, or else the vorticity.
"""

import math

import numpy as np
from torch import Tensor

from ncl.columns import Measure
from ncl.data.snapshots import spread
from ncl.evaluation.assessment import Assessment, Observer, Results
from ncl.evaluation.statistics import on_host
from ncl.solver import rows, volumes
from ncl.solver.diagnostics import vorticity
from ncl.solver.grid import Grid

_FRAMES, _FRAME_CELLS = 24, 128


def _picture(u: Tensor, grid: Grid, level: float | None) -> np.ndarray:
    """A scalar is shown as its departure from the `level`."""
    field = vorticity(u[:1], grid)[0] if level is None else u[0, grid.dimension] - level
    picture = on_host(field.reshape(*grid.shape[:2], -1)[..., 0])
    picture = picture.round(3) if level is None else picture.astype(np.float32)
    return picture[:, rows.evenly_spaced(grid, centred=level is not None)]


class Pictures(Observer):
    def __init__(self, assessment: Assessment) -> None:
        super().__init__(assessment)
        count = int(assessment.data.ends[0])
        self.still = sorted({int(assessment.windows[0, -1]), count - 1})
        self.filmed = spread(np.arange(count), _FRAMES).tolist()
        self.taken: dict[int, list[np.ndarray]] = {}
        self.title, self.level = "vorticity", None
        if scalars := assessment.flow.scalars:
            first = assessment.data.on_device("u", assessment.data.firsts[:1])
            self.level = float(volumes.mean(first[:, self.grid.dimension], self.grid))
            self.title = f"{scalars[0].name}, less its mean"

    def beside_data(self, index: int, v: Tensor, u: Tensor) -> None:
        if index in self.still or index in self.filmed:
            self.taken[index] = [_picture(state, self.grid, self.level) for state in (v, u)]

    def results(self) -> Results:
        stills, frames = (
            np.stack([self.taken[i] for i in indices], 1) for indices in (self.still, self.filmed)
        )
        times, stride = self.assessment.times[0], math.ceil(max(frames.shape[2:]) / _FRAME_CELLS)
        with np.errstate(over="ignore"):
            frames = np.ascontiguousarray(frames[..., ::stride, ::stride], np.float32)
        return {
            "vorticity": {
                "title": self.title,
                "times": times[self.still].tolist(),
                "forecast": stills[0].tolist(),
                "reference": stills[1].tolist(),
                "lengths": self.grid.lengths[:2],
            },
            "frames": {"times": times[self.filmed], "forecast": frames[0], "reference": frames[1]},
        }


MEASURES = [Measure("vorticity", "data", Pictures, column=None)]
