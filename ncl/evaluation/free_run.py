"""A channel left to itself, with no data beside it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import channel
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.references import Reference
from ncl.evaluation.stability import step_too_long_for
from ncl.kernels.graphs import Graphed
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.profiles import plane_moments
from ncl.solver.stepping import Stepper

# Intervals between two looks for a blow-up, each of which waits for the GPU.
_CHECKED_EVERY = 25
# In wall units. The streaks are strongest here.
_SLICE_HEIGHT = 15


class FreeRun:
    """Runs `starts` for `burn_in` intervals, then samples the ends of so many more."""

    def __init__(
        self,
        equation: Equation,
        flow: NavierStokes,
        starts: Tensor,
        interval: float,
        substeps: int,
        burn_in: int,
        samples: int,
    ) -> None:
        self.flow, self.starts, self.interval, self.substeps = flow, starts, interval, substeps
        self.equation, self.burn_in, self.samples = equation, burn_in, samples
        self._moments = Graphed(partial(plane_moments, grid=flow.grid), starts.device)

    def _run(self, stepper: Stepper, count: int, tick: Callable[[], None]) -> Tensor:
        """The moments after each interval. A blow-up leaves them NaN."""
        batch, size, _, rows = self.starts.shape[:4]
        shape = (count, batch, 2 * size + 1, rows)
        moments = self.starts.new_full(shape, torch.nan, dtype=torch.float64)
        for index in range(count):
            stepper.advance(self.interval / self.substeps, self.substeps)
            moments[index] = self._moments(stepper.u)
            tick()
            if index % _CHECKED_EVERY == 0 and not moments[index].isfinite().all():
                break
        return moments

    def _statistics(self, moments: Tensor) -> dict[str, Any]:
        averaged = moments[self.burn_in :]
        return channel.statistics(averaged, self.flow, self.samples * self.interval)

    def statistics(self) -> dict[str, Any]:
        return self.statistics_and_ends()[0]

    def statistics_and_ends(self) -> tuple[dict[str, Any], Tensor]:
        """Also gives the fields at which the runs ended."""
        stepper = fastest_stepper(self.equation, self.starts)
        moments = self._run(stepper, self.burn_in + self.samples, lambda: None)
        return self._statistics(moments), stepper.u

    def step_too_long(self) -> str | None:
        return step_too_long_for(self.flow, self.starts, self.interval, self.substeps)

    def measure(
        self, references: Mapping[str, Reference], total: int, tick: Callable[[], None]
    ) -> dict[str, Any]:
        """Goes on to `total` intervals, to see whether it lasts. The first reference ranks."""
        stepper = fastest_stepper(self.equation, self.starts)
        moments = self._run(stepper, self.burn_in + self.samples, tick)
        found, v = self._statistics(moments), stepper.u.clone()
        later = self._run(stepper, total - len(moments), tick)
        alive = torch.cat([moments, later]).isfinite().flatten(1).all(1).cumprod(0).sum().item()
        errors = {name: other.errors(found, self.flow) for name, other in references.items()}
        name, ranking = next(iter(errors.items()), (None, [None, None]))
        return {
            "profile_error": ranking[0],
            "profile_error_weighted": ranking[1],
            "profile_reference": name,
            "profile_error_samples": name and references[name].error_samples(found, self.flow),
            "friction_reynolds": found["friction_reynolds"],
            "friction_reynolds_error": found["sampling_errors"]["friction_reynolds"],
            "flow_state": found["state"],
            "free_survival_time": alive * self.interval,
            "free_duration": total * self.interval,
            "statistics": {**found, "errors": errors, "slice": wall_slice(v, self.flow, found)},
        }


def wall_slice(u: Tensor, flow: NavierStokes, statistics: Mapping[str, Any]) -> dict[str, Any]:
    """The first field's streamwise fluctuation in wall units: near the wall, or in 2D all of it."""
    grid, velocity = flow.grid, statistics["friction_velocity"] or np.nan
    field = u[0, 0].double().cpu().numpy()
    heights = grid.centre_positions(1) * velocity / flow.viscosity
    row = int(np.nan_to_num(np.abs(heights - _SLICE_HEIGHT)).argmin())
    with np.errstate(all="ignore"):
        field = (field - field.mean(tuple(grid.axes[::2]), keepdims=True)) / velocity
    return {
        "values": (field[:, row] if grid.dimension == 3 else field).round(2).tolist(),
        "faces": [grid.face_positions(axis).tolist() for axis in (0, grid.dimension - 1)],
        "y_plus": heights[row] if grid.dimension == 3 else None,
    }
