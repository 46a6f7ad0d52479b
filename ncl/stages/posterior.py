"""Trains a closure through the solver, or fits a classical closure's constant."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ncl.closures.classical import ConstantClosure
from ncl.data.snapshots import Snapshots
from ncl.evaluation.worth.classical import fit_from
from ncl.flows.building import build_wall_model
from ncl.jobs.training import FitConstant, ProfileTarget, TrainPosterior
from ncl.learning.loop import History
from ncl.learning.mixing import Task, joint_error, seed_of
from ncl.learning.targets import profiles, windows
from ncl.runtime import channels, hardware, training
from ncl.runtime.context import Context, Progress
from ncl.runtime.own_parts import own_loss
from ncl.solver.les import les_equation

log = logging.getLogger(__name__)
# A scan has so many points on the usual range, and may go on to so many.
_SCAN, _LONGEST_SCAN, _REFINEMENTS = 11, 101, 5


class _Case:
    """One flow and grid of a training, with the closure that is built on it."""

    def __init__(
        self, context: Context[Any], closure: nn.Module, device: torch.device, share: float
    ) -> None:
        self.context, self.settings = context, context.settings
        self.closure, self.device, self.share = closure, device, share
        self.flow = training.flow_of(context, "train")
        wall_model = build_wall_model(self.settings.wall_model, self.flow)
        self.equation = les_equation(self.flow, closure, self.settings.formulation, wall_model)
        self.is_streamed = False

    def _snapshots(self, role: str) -> Snapshots:
        data = hardware.snapshots(self.context, role, ["u"], self.device, self.share)
        if role == "train":
            windows.check_step(self.equation, data, self.settings.substeps)
            self.is_streamed = data.streamed
        return data

    def _starts(
        self, target: ProfileTarget, role: str, count: int
    ) -> tuple[torch.Tensor, np.ndarray]:
        spin_up = target.runs.spin_up
        return channels.starts(self.context, role, spin_up, count, self.flow, self.device)

    def _profile_scorer(self, target: ProfileTarget, role: str) -> Callable[[], float]:
        reference = channels.reference(self.context, target)
        starts, times = self._starts(target, role, target.runs.count)
        return profiles.scorer(
            self.equation, self.flow, target, reference, starts, times, self.settings.substeps
        )

    def training_error(self) -> Callable[[], float]:
        """What the fit of a constant minimises."""
        if target := self.settings.target:
            return self._profile_scorer(target, "train")
        fit, train = self.settings.fit, self._snapshots("train")
        return windows.scorer(self.equation, self.settings.substeps, train, fit.windows, fit.unroll)

    def task(self, seed: int) -> Task:
        settings = self.settings
        if target := settings.target:
            validate = self._profile_scorer(target, "valid")
            reference = channels.reference(self.context, target)
            starts, times = self._starts(target, "train", settings.training.windows)
            loss = profiles.ProfileLoss(
                self.equation,
                self.flow,
                reference,
                starts,
                target.runs.interval,
                settings.training,
                torch.from_numpy(times),
            )
            return Task(self.closure, loss, lambda _: (), validate, loss.state)
        train, valid = self._snapshots("train"), self._snapshots("valid")
        own = own_loss(settings.own_loss, self.flow)
        if not _is_finite(self.closure, train):
            raise _NotFinite
        if settings.training.gradient == "adjoint" and "adjoint_distance" not in self.context.facts:
            distance = windows.adjoint_distance(
                self.closure, self.equation, settings.training, seed, train, own
            )
            self.context.facts["adjoint_distance"] = distance
            text = "The adjoint's gradient is %.2e from the direct one, relative to it."
            log.log(logging.INFO if distance < 0.1 else logging.WARNING, text, distance)
        return windows.task(self.closure, self.equation, settings, seed, train, valid, own)


class _NotFinite(Exception):
    """The closure that a training starts from gives values that are not finite."""


@torch.no_grad()
def _is_finite(closure: nn.Module, data: Snapshots) -> bool:
    was_training = closure.training
    is_finite = closure.eval()(data.on_device("u", data.firsts[:1])).isfinite().all()
    closure.train(was_training)
    return bool(is_finite)


def fit_constant(
    context: Context[FitConstant], closure: ConstantClosure, error: Callable[[], float]
) -> dict[float, float]:
    """Scans the usual range, and on while the error falls. Then it halves the step at the best.

    The error may be infinite in places.
    """
    errors: dict[float, float] = {}
    step = closure.largest_constant / (_SCAN - 1)

    def best() -> float:
        return min(errors, key=errors.__getitem__)

    def attempt(constant: float) -> None:
        closure.constant.fill_(constant)
        errors[constant] = error()
        progress(len(errors), f"lowest error {errors[best()]:.4g}")

    with Progress(context, _SCAN + 2 * _REFINEMENTS) as progress, torch.no_grad():
        while len(errors) < _SCAN or (best() == max(errors) and len(errors) < _LONGEST_SCAN):
            attempt(len(errors) * step)
        for _ in range(_REFINEMENTS):
            step /= 2
            for constant in (best() - step, best() + step):
                if 0 < constant < max(errors):
                    attempt(constant)
        closure.constant.fill_(best())
    log.info("Fitted the constant %.4g.", best())
    return errors


@torch.no_grad()
def fit_prandtl(closures: Sequence[Any], error: Callable[[], float]) -> None:
    """Fits the turbulent Prandtl number of the closure of every case, at the fitted constant."""

    def error_at(prandtl: float) -> float:
        for closure in closures:
            closure.set_prandtl(prandtl)
        return error()

    prandtl, _ = fit_from(closures[0].prandtl.item(), error_at)
    for closure in closures:
        closure.set_prandtl(prandtl)
    log.info("Fitted the turbulent Prandtl number %.4g.", prandtl)


def _train(context: Context[TrainPosterior], cases: list[_Case]) -> History:
    try:
        seed = context.settings.seed
        tasks = [case.task(seed_of(seed, index)) for index, case in enumerate(cases)]
    except _NotFinite:
        reason = "the closure that it starts from gives values that are not finite."
        log.warning("Training is skipped, since %s", reason)
        return History(validation=[(0, math.inf)], stopped=reason)
    return training.train(context, tasks, any(case.is_streamed for case in cases))


def run(context: Context[Any]) -> None:
    device, parts = hardware.set_up(context), training.cases(context)
    closures = training.tied_closures(parts, device)
    cases = [_Case(*pair, device, 1 / len(parts)) for pair in zip(parts, closures, strict=True)]
    notes: dict[str, Any] = {}
    if isinstance(closures[0], ConstantClosure) and isinstance(context.settings, FitConstant):
        scorers = [case.training_error() for case in cases]

        def error() -> float:
            return joint_error([score() for score in scorers])

        errors = fit_constant(context, closures[0], error)
        if any(case.flow.scalars for case in cases) and not closures[0].states_prandtl:
            fit_prandtl(closures, error)
        history = History(validation=list(enumerate(errors.values())))
        notes["constants"] = list(errors)
    else:
        history = _train(context, cases)
    names = [case.settings.target and case.settings.target.name for case in cases]
    if any(names):
        # A list names the profiles of each case in a mix, or has None for its snapshots.
        notes["target"] = names if len(names) > 1 else names[0]
    training.save(context, closures[0], history, **notes)
