"""The mean profile of a flow in a box that varies along y, and the thickness of its shear layers.

The means are along the other axes, in which such a flow is still homogeneous.
"""

import numpy as np
from torch import Tensor

from ncl.columns import Measure
from ncl.evaluation.assessment import Assessment, Observer, Results

# A flow counts as layered if its mean profile holds this share of the energy at the start.
_LEAST_SHARE = 0.5


def momentum_thickness(profiles: np.ndarray, first: np.ndarray, height: float) -> np.ndarray:
    """Gives `integral (U_max - U) (U - U_min) dy / (U_max - U_min)^2`, per layer.

    Profiles are `(run, time, y)`. The two streams and the number of layers are those of `first`.
    """
    low, high = first.min(-1)[:, None, None], first.max(-1)[:, None, None]
    is_fast = first > (low + high)[:, 0] / 2
    layers = (is_fast != np.roll(is_fast, 1, -1)).sum(-1, keepdims=True)
    shares = (high - profiles) * (profiles - low) / (high - low) ** 2
    return np.asarray(shares.mean(-1) * height / layers)


class Layers(Observer):
    def __init__(self, assessment: Assessment) -> None:
        super().__init__(assessment)
        u = assessment.data.on_device("u", assessment.data.firsts)
        velocity = u[:, : self.grid.dimension]
        whole = velocity.var([2 + axis for axis in self.grid.axes], correction=0).sum()
        of_profile = self._profile(u).var(1, correction=0).sum()
        self.is_layered = bool(of_profile > _LEAST_SHARE * whole)

    def _profile(self, state: Tensor) -> Tensor:
        return state[:, 0].mean([1 + axis for axis in self.grid.axes[::2]])

    def tracked(self, v: Tensor, u: Tensor) -> dict[str, Tensor]:
        return {"run": self._profile(v), "reference": self._profile(u)} if self.is_layered else {}

    def results(self) -> Results:
        if not self.is_layered:
            return {"layers": None}
        profiles = {side: self.curves(side) for side in ("run", "reference")}
        first, height = profiles["reference"][:, 0], self.grid.lengths[1]
        found = {
            side: {
                "mean_velocity": own[:, self.assessment.late].mean(1).tolist(),
                "thickness": momentum_thickness(own, first, height).tolist(),
            }
            for side, own in profiles.items()
        }
        at = {
            "mean_velocity": self.grid.centre_positions(1).tolist(),
            "thickness": self.assessment.times[0].tolist(),
        }
        return {"layers": {**found, "at": at}}


MEASURES = [Measure("layers", "periodic", Layers, column=None)]
