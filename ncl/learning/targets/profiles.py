"""Training on a channel's profiles: a few runs go on from one iteration to the next."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ncl.config.training import Posterior
from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.evaluation.outer_layer import outer_errors
from ncl.evaluation.references import Reference
from ncl.evaluation.stability import step_too_long_for
from ncl.jobs.training import ProfileTarget
from ncl.learning.rollout import integrate
from ncl.solver.clock import Time, as_time, later
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.profiles import friction_reynolds, moments_of_a_run, nusselt_numbers, profiles
from ncl.solver.stepping import advance

# Per peak, the mean velocity's gaps are small beside the stresses', and it would drift unchecked.
_MEAN_GAIN = 4.0
# In the outer layer, an error of 1% in the mean velocity then weighs as 7% in all three rms do.
_OUTER_MEAN_GAIN = 12.0
# A run whose peak speed has grown by this factor has blown up, and starts again.
_RUNAWAY = 10
_TRIAL_INTERVALS = 25


def scorer(
    equation: Equation,
    flow: NavierStokes,
    target: ProfileTarget,
    reference: Reference,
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
        # The profiles alone barely see the friction, which lies in their first cell.
        stress = statistics["friction_reynolds"] / reference.friction_reynolds
        friction = target.friction_weight * (stress * stress - 1) ** 2
        found = sum(reference.errors(statistics, flow)) / 2
        found += friction if reference.has_mean_flow else 0
        # The errors already hold each of these once.
        found += (target.friction_weight - 1) * sum(
            g * g for g in reference.nusselt_gaps(statistics)
        )
        if reference.over_rows and "U" in reference.curves:
            mean = outer_errors(statistics, reference, flow)["mean_velocity_error"]
            found += (_OUTER_MEAN_GAIN**2 - 1) * mean * mean
        return found if math.isfinite(found) else math.inf

    return error


class ProfileLoss:
    """Each call advances the runs, and differentiates the last intervals of that.

    A window is far shorter than the mean flow takes to answer, so descending its gap alone
    overshoots, and the weights swing. They descend the gap that the mean flow is heading for.
    """

    def __init__(
        self,
        equation: Equation,
        flow: NavierStokes,
        target: Reference,
        starts: Tensor,
        interval: float,
        settings: Posterior,
        start_times: Time = 0.0,
    ) -> None:
        assert settings.statistics
        self.equation, self.flow, self.target, self.starts = equation, flow, target, starts
        self.settings, self.matching = settings, settings.statistics
        self.intervals = starts.new_full((1, settings.unroll), interval)
        turnover = flow.grid.lengths[1] / 2 / target.friction_velocity(flow)
        elapsed = (self.matching.skip + settings.unroll) * interval
        self._reach = self.matching.lookahead * turnover / elapsed
        self._ceiling = _RUNAWAY * starts.abs().max()
        # All that one iteration hands to the next.
        self.state = {
            "runs": starts.clone(),
            "slow_gaps": self._gaps(moments_of_a_run(starts, equation))[0].detach(),
        }
        self._start_times = as_time(start_times, starts).expand(len(starts))
        if flow.is_timed:
            self.state["times"] = self._start_times.clone()

    def _gaps(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the mean flow, and those of the stresses. Their squares sum to the loss."""
        found = profiles(moments, self.flow)
        shares = (found["height"] / found["height"].sum() + 1 / len(found["height"])) / 2
        gaps = {name: g * shares.sqrt() for name, g in self.target.gaps(found, self.flow).items()}
        reynolds = friction_reynolds(moments, self.flow.grid, self.flow.viscosity)
        at_walls = self.target.nusselt_gaps(nusselt_numbers(moments, self.flow))
        if self.target.has_mean_flow:
            at_walls.append((reynolds / self.target.friction_reynolds).square() - 1)
        friction = torch.stack(at_walls) if at_walls else shares[:0]
        gain = _OUTER_MEAN_GAIN if self.target.over_rows else _MEAN_GAIN
        means = [gain * gaps.pop(name) for name in list(gaps) if name.startswith(("U", "mean:"))]
        slow = torch.cat([self.matching.friction_weight**0.5 * friction, *means])
        return slow, torch.cat([shares[:0], *gaps.values()])

    def __call__(self) -> Tensor:
        runs, before, substeps = self.state["runs"], self.state["slow_gaps"], self.settings.substeps
        assert substeps
        t, interval = self.state.get("times", 0.0), self.intervals[0, :1]
        with torch.no_grad():
            steps = self.matching.skip * substeps
            u = advance(self.equation, runs.clone(), interval / substeps, steps, t=t)
        t = later(t, interval, self.matching.skip, self.equation, u)
        *_, u = integrate(self.equation, u, self.intervals, self.settings, t)
        slow, fast = self._gaps(moments_of_a_run(u, self.equation))
        with torch.no_grad():
            is_sound = u.abs().flatten(1).amax(1) < self._ceiling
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
        return torch.where(is_sound.all(), loss, torch.nan)
