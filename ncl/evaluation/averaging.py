"""Time averages of a channel that runs with no data beside it."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import channel
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.run import BlowUpWatch, run, stepped_together
from ncl.kernels.graphs import Graphed
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.filters import face_average_onto
from ncl.solver.profiles import moments_of_a_run
from ncl.solver.steppers import can_replay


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
    """An observer that gathers the moments of each plane. After a blow-up they are NaN."""

    def __init__(
        self, equation: Equation, flow: NavierStokes, starts: Tensor, period: AveragingPeriod
    ) -> None:
        self.flow, self.period = flow, period
        moments = partial(moments_of_a_run, equation=equation)
        self._plane_moments = Graphed(moments, starts.device, can_replay(moments, starts))
        shape = (period.samples, len(starts), *moments_of_a_run(starts[:1], flow).shape[1:])
        self._moments = starts.new_full(shape, torch.nan, dtype=torch.float64)

    def __call__(self, index: int, v: Tensor) -> None:
        if 0 <= (sample := index - self.period.burn_in - 1) < self.period.samples:
            self._moments[sample] = self._plane_moments(v)

    def statistics(self, unfiltered: dict[str, Any] | None = None) -> dict[str, Any]:
        duration = self.period.samples * self.period.interval
        return channel.statistics(self._moments, self.flow, duration, unfiltered)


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
    coarsened = partial(face_average_onto, fine=flow.grid, coarse=filtered_to.grid)
    coarse = TimeAverage(filtered_to, filtered_to, coarsened(starts), period)
    ends = run(stepped, starts, times, [average, lambda i, v: coarse(i, coarsened(v)), watch])
    return coarse.statistics(average.statistics()), ends
