"""Trains a closure through the solver, or fits a classical closure's constant."""

import itertools
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncl.closures.classical import ConstantClosure
from ncl.config.training import Posterior
from ncl.errors import InputError
from ncl.evaluation.forecast import Forecaster
from ncl.evaluation.free_run import FreeRun
from ncl.evaluation.snapshots import Snapshots
from ncl.evaluation.stability import step_too_long
from ncl.jobs.training import (
    FitConstant,
    FitToProfiles,
    Train,
    TrainOnProfiles,
    TrainPosterior,
    Validation,
)
from ncl.learning.loop import History
from ncl.learning.losses import posterior_loss, state_loss
from ncl.learning.matching import ProfileLoss, score
from ncl.learning.mixing import Task, joint_error, seed_of
from ncl.learning.objective import Objective
from ncl.learning.sampling import posterior_batch
from ncl.learning.validation import window_loss
from ncl.solver.equations import FORMULATIONS, Equation
from ncl.stages import channels, hardware, training
from ncl.stages.context import Context, Progress
from ncl.stages.own_parts import own_loss

log = logging.getLogger(__name__)
_SCAN, _REFINEMENTS = 11, 5
_TRIAL_INTERVALS = 25


def fit_constant(
    context: Context[Train], closure: ConstantClosure, error: Callable[[], float]
) -> dict[float, float]:
    """Scan the range, then halve the step around the best. The error may be infinite in places."""
    errors: dict[float, float] = {}
    step = closure.largest_constant / (_SCAN - 1)
    trials = [index * step for index in range(_SCAN)]
    with Progress(context, _SCAN + 2 * _REFINEMENTS) as progress, torch.no_grad():
        for _ in range(_REFINEMENTS + 1):
            for constant in trials:
                closure.constant.fill_(constant)
                errors[constant] = error()
                progress(len(errors), f"lowest error {min(errors.values()):.4g}")
            best, step = min(errors, key=errors.__getitem__), step / 2
            trials = [c for c in (best - step, best + step) if 0 < c < closure.largest_constant]
        closure.constant.fill_(best)
    log.info("Fitted the constant %.4g.", best)
    return errors


def adjoint_distance(
    closure: nn.Module, loss: Callable[..., Tensor], settings: Posterior, batch: list[Tensor]
) -> float:
    """How far the continuous adjoint's gradient is from the exact one, relative to it."""
    gradients = []
    # Checkpointing gives the direct gradient without the memory that the adjoint is chosen to save.
    for mode in ("adjoint", "checkpointed"):
        objective = Objective(
            closure, partial(loss, settings.model_copy(update={"gradient": mode}))
        )
        found = objective(*(tensor.to(objective.device) for tensor in batch))[1]
        gradients.append(torch.cat([gradient.flatten() for gradient in found]))
    return float((gradients[0] - gradients[1]).norm() / gradients[1].norm())


@torch.no_grad()
def _is_finite(closure: nn.Module, data: Snapshots) -> bool:
    was_training = closure.training
    is_finite = closure.eval()(data.on_device("u", data.firsts[:1])).isfinite().all()
    closure.train(was_training)
    return bool(is_finite)


def _check_step(equation: Equation, data: Snapshots, substeps: int) -> None:
    """Nothing can be learned with a step at which every rollout blows up, closed or not."""
    if cause := step_too_long(data, substeps):
        windows = data.windows(2, min(_TRIAL_INTERVALS, int((data.ends - data.firsts).min()) - 1))
        errors = [Forecaster(e, substeps, data).errors(windows) for e in (equation, data.flow)]
        if np.isinf(errors).any(-1).all():
            raise InputError(cause)


def _save_fit(
    context: Context[Train], closure: nn.Module, error: Callable[[], float], **extra: str
) -> None:
    assert isinstance(closure, ConstantClosure)
    errors = fit_constant(context, closure, error)
    history = History(validation=list(enumerate(errors.values())))
    training.save(context, closure, history, constants=list(errors), **extra)


def _on_profiles(context: Context[Any]) -> None:
    device, given = hardware.set_up(context), context.settings
    flow, target, runs = training.flow_of(context, "train"), given.target, given.target.runs
    closure = training.starting_closure(context, flow, device)
    equation = FORMULATIONS[given.formulation](flow, closure)
    reference = channels.reference(context, target)
    role = "train" if isinstance(given, FitToProfiles) else "valid"
    starts = channels.starts(context, role, runs.spin_up, runs.count, flow, device)
    free = channels.free_run(equation, flow, starts, runs, given.substeps)
    if cause := free.step_too_long():
        trial = FreeRun(flow, flow, starts, runs.interval, given.substeps, 0, _TRIAL_INTERVALS)
        if trial.statistics()["state"] == "blown_up":
            raise InputError(cause)

    def error() -> float:
        found = score(free.statistics(), reference, flow, target.friction_weight)
        return found if math.isfinite(found) else math.inf

    if isinstance(given, FitToProfiles):
        _save_fit(context, closure, error, target=target.name)
        return
    starts = channels.starts(context, "train", runs.spin_up, given.training.windows, flow, device)
    loss = ProfileLoss(equation, flow, reference, starts, runs.interval, given.training)
    history = training.train(
        context, [Task(closure, loss, lambda _: (), error)], carried=loss.state
    )
    training.save(context, closure, history, target=target.name)


def _window_error(
    equation: Equation, substeps: int, data: Snapshots, count: int, length: int
) -> Callable[[], float]:
    forecaster, windows = Forecaster(equation, substeps, data), data.windows(count, length)
    return lambda: float(np.mean(forecaster.errors(windows)))


def _validator(
    given: TrainPosterior, index: int, equation: Equation, data: Snapshots
) -> Callable[[], float]:
    """Scores the flow and grid at `index` of a mix."""
    count, length = given.training.validation_windows, given.training.validation_unroll
    assert length is not None
    scored = given.validation[index] if given.validation else Validation()
    if scored == Validation():
        return _window_error(equation, given.substeps, data, count, length)
    weights = scored.model_dump(exclude={"projected", "own_loss", "squared"})
    terms = Posterior(loss="squared" if scored.squared else "relative", **weights)
    own = own_loss(given.own_loss, data.flow) if scored.own_loss else None
    compare = partial(state_loss, grid=data.flow.grid, training=terms, own=own)
    forecaster, windows = Forecaster(equation, given.substeps, data), data.windows(count, length)
    loss = partial(window_loss, compare, forecaster, windows)
    # The root of a sum of squares has the size of the plain error.
    return loss if own else lambda: math.sqrt(loss())


def _set_out(
    context: Context[TrainPosterior | FitConstant],
) -> tuple[list[nn.Module], list[Equation], list[Snapshots]]:
    """For each flow and grid."""
    device, given = hardware.set_up(context), context.settings
    trains = hardware.snapshots(context, "train", ["u"], device)
    flows = [train.flow for train in trains]
    closures = training.tied_closures(context, flows, device)
    equations: list[Equation] = list(map(FORMULATIONS[given.formulation], flows, closures))
    for equation, train in zip(equations, trains, strict=True):
        _check_step(equation, train, given.substeps)
    return closures, equations, trains


def _fit_on_snapshots(context: Context[FitConstant]) -> None:
    given, (closures, equations, trains) = context.settings, _set_out(context)
    errors = [
        _window_error(equation, given.substeps, train, given.fit.windows, given.fit.unroll)
        for equation, train in zip(equations, trains, strict=True)
    ]
    _save_fit(context, closures[0], partial(joint_error, errors))


def _on_snapshots(context: Context[TrainPosterior]) -> None:
    given, (closures, equations, trains) = context.settings, _set_out(context)
    valids = hardware.snapshots(context, "valid", ["u"], trains[0].device)
    if not all(map(_is_finite, closures, trains)):
        reason = "the closure that it starts from gives values that are not finite."
        log.warning("Training is skipped, since %s", reason)
        training.save(context, closures[0], History(validation=[(0, np.inf)], stopped=reason))
        return

    def task(index: int, closure: nn.Module, equation: Equation, train: Snapshots) -> Task:
        flow, seed, settings = train.flow, seed_of(given.seed, index), given.training_of(index)
        loss = partial(posterior_loss, equation, flow.grid, own=own_loss(given.own_loss, flow))
        batches = partial(posterior_batch, train, settings, seed)
        if settings.gradient == "adjoint" and index == 0:
            distance = adjoint_distance(closure, loss, settings, batches(0))
            context.facts["adjoint_distance"] = distance
            text = "The adjoint's gradient is %.2e from the direct one, relative to it."
            log.log(logging.INFO if distance < 0.1 else logging.WARNING, text, distance)
        validate = _validator(given, index, equation, valids[index])
        plain = Task(closure, partial(loss, settings), batches, validate)
        return training.with_noise(plain, flow, settings.noise, seed)

    tasks = list(map(task, itertools.count(), closures, equations, trains))
    history = training.train(context, tasks, any(train.streamed for train in trains))
    training.save(context, closures[0], history)


_WAYS: dict[type, Callable[[Context[Any]], None]] = {
    TrainOnProfiles: _on_profiles,
    FitToProfiles: _on_profiles,
    FitConstant: _fit_on_snapshots,
    TrainPosterior: _on_snapshots,
}


def run(context: Context[Train]) -> None:
    _WAYS[type(context.settings)](context)
