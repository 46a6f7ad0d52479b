"""Training on profiles: a few runs go on from one iteration to the next."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ncl.config.training import Posterior
from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.evaluation.references import AnyReference
from ncl.evaluation.stability import step_too_long_for
from ncl.jobs.training import ProfileTarget
from ncl.learning.rollout import integrate
from ncl.learning.stiffness import Stiffness
from ncl.solver.clock import Time, as_time, later
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.profiles import moments_of_a_run
from ncl.solver.stepping import advance

# A run whose peak speed has grown by this factor has blown up, and starts again.
_RUNAWAY = 10
_TRIAL_INTERVALS = 25


def scorer(
    equation: Equation,
    flow: NavierStokes,
    target: ProfileTarget,
    reference: AnyReference,
    starts: Tensor,
    start_times: np.ndarray,
    substeps: int,
) -> Callable[[], float]:
    """Gives the distance of free runs from the reference. Refuses a step that no run survives."""
    runs = target.runs
    period = AveragingPeriod(runs.interval, runs.burn_in, runs.samples, start_times)
    if cause := step_too_long_for(flow, starts, runs.interval, substeps):
        trial = AveragingPeriod(runs.interval, 0, _TRIAL_INTERVALS, start_times)
        if averaged_run(flow, flow, starts, trial, substeps)[0]["state"] == "blown_up":
            raise InputError(cause)

    def error() -> float:
        statistics, _ = averaged_run(equation, flow, starts, period, substeps)
        return reference.score(statistics, flow, target.friction_weight)

    return error


class ProfileLoss:
    """Each call advances the runs, and differentiates the last intervals of that.

    A window is far shorter than the mean flow takes to answer, so descending its gap alone
    overshoots, and the weights swing. They descend the gap that the mean flow is heading for.
    Around a body they descend that of its average over the last passes through the box instead.
    """

    def __init__(
        self,
        equation: Equation,
        flow: NavierStokes,
        target: AnyReference,
        starts: Tensor,
        interval: float,
        settings: Posterior,
        start_times: Time = 0.0,
    ) -> None:
        assert settings.statistics
        self.equation, self.flow, self.target, self.starts = equation, flow, target, starts
        self.settings, self.matching = settings, settings.statistics
        self.intervals = starts.new_full((1, settings.unroll), interval)
        elapsed = (self.matching.skip + settings.unroll) * interval
        self._reach = self.matching.lookahead * target.turnover(flow) / elapsed
        self._ceiling = _RUNAWAY * starts.abs().max()
        # All that one iteration hands to the next.
        self.state, first = {"runs": starts.clone()}, moments_of_a_run(starts, equation).detach()
        if target.needs_memory:
            self.state["moments"] = first.mean(0, keepdim=True)
        self.state["slow_gaps"] = self._gaps(first, starts.isfinite().all())[0]
        self._start_times = as_time(start_times, starts).expand(len(starts))
        if flow.is_timed:
            self.state["times"] = self._start_times.clone()
        self._stiffness = Stiffness(equation, starts) if self.matching.stiffness_weight else None

    def _gaps(self, moments: Tensor, is_sound: Tensor) -> tuple[Tensor, Tensor]:
        if "moments" in self.state:
            # The value is that of the average over time, and the gradient that of this state.
            latest, memory = moments.mean(0, keepdim=True), self.state["moments"]
            with torch.no_grad():
                memory.copy_(memory.lerp(latest, 1 / max(self._reach, 1)).where(is_sound, memory))
            moments = memory + (latest - latest.detach())
        return self.target.loss_gaps(moments, self.flow, self.matching.friction_weight)

    def __call__(self) -> Tensor:
        runs, before, substeps = self.state["runs"], self.state["slow_gaps"], self.settings.substeps
        assert substeps
        t, interval = self.state.get("times", 0.0), self.intervals[0, :1]
        with torch.no_grad():
            steps = self.matching.skip * substeps
            u = advance(self.equation, runs.clone(), interval / substeps, steps, t=t)
        t = later(t, interval, self.matching.skip, self.equation, u)
        *_, u = integrate(self.equation, u, self.intervals, self.settings, t)
        is_sound = u.detach().abs().flatten(1).amax(1) < self._ceiling
        slow, fast = self._gaps(moments_of_a_run(u, self.equation), is_sound.all())
        with torch.no_grad():
            runs.copy_(torch.where(is_sound.view(-1, *[1] * (u.ndim - 1)), u, self.starts))
            if self.flow.is_timed:
                t = later(t, interval, self.settings.unroll, self.equation, u)
                self.state["times"].copy_(torch.where(is_sound, t, self._start_times))
            # A restart is no trend.
            trend = (self._reach * (slow - before)).nan_to_num(0)
            before.copy_(torch.where(is_sound.all(), slow, torch.nan))
        # The last term is 0, and adds the trend to the gradient alone.
        loss = (
            slow.square().sum() + fast.square().sum() + 2 * (trend * (slow - slow.detach())).sum()
        )
        if self._stiffness:
            penalty = self._stiffness(u.detach(), interval / substeps)
            loss = loss + self.matching.stiffness_weight * penalty
        return torch.where(is_sound.all(), loss, torch.nan)
