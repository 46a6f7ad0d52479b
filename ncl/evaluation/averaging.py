"""Time averages of a flow with walls or a body, which runs with no data beside it."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import bodies, channel
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.run import BlowUpWatch, run, stepped_together
from ncl.kernels.graphs import Graphed
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.filters import face_average_onto
from ncl.solver.profiles import moments_of_a_run
from ncl.solver.steppers import can_replay

# The moments around a body are whole fields, so its samples are summed in so many blocks of time.
_MOST_FIELDS = 128


class AveragingPeriod(NamedTuple):
    """A run passes `burn_in` intervals, and is then sampled at the end of `samples` more.

    `start_times` holds one time, or one for each run.
    """

    interval: float
    burn_in: int
    samples: int
    start_times: np.ndarray | float = 0.0

    def after(self, intervals: int) -> Self:
        """The period of runs that have already passed so many intervals, and need no burn-in."""
        return self._replace(burn_in=0, start_times=self.start_times + intervals * self.interval)


class TimeAverage:
    """An observer that gathers the moments of a run. After a blow-up they are NaN."""

    def __init__(
        self, equation: Equation, flow: NavierStokes, starts: Tensor, period: AveragingPeriod
    ) -> None:
        def moments(v: Tensor, *t: Tensor) -> Tensor:
            return moments_of_a_run(v, equation, *t)

        self.flow, self.period = flow, period
        self._of_state = Graphed(moments, starts.device, can_replay(moments, starts))
        count = min(period.samples, _MOST_FIELDS) if flow.grid.body else period.samples
        self._blocks = np.arange(period.samples) * count // period.samples
        shape = (count, len(starts), *moments_of_a_run(starts[:1], flow).shape[1:])
        self._moments = starts.new_full(shape, torch.nan, dtype=torch.float64)

    def __call__(self, index: int, v: Tensor) -> None:
        if 0 <= (sample := index - self.period.burn_in - 1) < self.period.samples:
            t = self.period.start_times + index * self.period.interval
            times = (
                [torch.tensor(t, dtype=torch.float64, device=v.device)]
                if self.flow.is_timed
                else []
            )
            block, found = self._blocks[sample], self._of_state(v, *times)
            if earlier := sample - self._blocks.searchsorted(block):
                found = self._moments[block].lerp(found, 1 / (earlier + 1))
            self._moments[block] = found

    def statistics(self, unfiltered: Self | None = None) -> dict[str, Any]:
        """A filter hides what passes the walls, so that is taken from the `unfiltered` runs."""
        duration = self.period.samples * self.period.interval
        if self.flow.grid.body:
            whole = unfiltered._moments.cpu() if unfiltered else None
            return bodies.statistics(self._moments, self.flow, duration, whole)
        found = unfiltered.statistics() if unfiltered else None
        return channel.statistics(self._moments, self.flow, duration, found)


def averaged_run(
    equation: Equation,
    flow: NavierStokes,
    starts: Tensor,
    period: AveragingPeriod,
    substeps: int,
    filtered_to: NavierStokes | None = None,
) -> tuple[dict[str, Any], Tensor]:
    """Returns the statistics of the runs from `starts`, and the fields at which they ended.

    With `filtered_to`, they are those of the face averages on that flow's grid.
    """
    times = period.interval * np.arange(period.burn_in + period.samples + 1)
    stepped = stepped_together(
        partial(fastest_stepper, equation), substeps, start_times=period.start_times
    )
    average = TimeAverage(equation, flow, starts, period)
    watch = BlowUpWatch(flow.grid, starts, times)
    if not filtered_to:
        ends = run(stepped, starts, times, [average, watch])
        return average.statistics(), ends
    onto = partial(face_average_onto, fine=flow.grid, coarse=filtered_to.grid)
    coarsened = Graphed(onto, starts.device)
    coarse = TimeAverage(filtered_to, filtered_to, coarsened(starts), period)
    ends = run(stepped, starts, times, [average, lambda i, v: coarse(i, coarsened(v)), watch])
    return coarse.statistics(average), ends
