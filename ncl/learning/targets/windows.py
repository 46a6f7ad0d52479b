"""Training through the solver, on windows of a case's snapshots."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from ncl.config.training import Posterior
from ncl.data.snapshots import Snapshots
from ncl.errors import InputError
from ncl.evaluation.forecast import Forecaster, batch_limit
from ncl.evaluation.stability import step_too_long
from ncl.jobs.training import TrainPosterior, Validation
from ncl.learning.losses import Comparison, posterior_loss, state_loss
from ncl.learning.mixing import Task
from ncl.learning.noise import with_noise
from ncl.learning.objective import Objective
from ncl.learning.sampling import posterior_batch
from ncl.solver.equations import Equation

_TRIAL_INTERVALS = 25


def check_step(equation: Equation, data: Snapshots, substeps: int) -> None:
    """Nothing can be learned with a step at which every rollout blows up, closed or not."""
    if cause := step_too_long(data, substeps):
        windows = data.windows(2, min(_TRIAL_INTERVALS, int((data.ends - data.firsts).min()) - 1))
        errors = [Forecaster(e, substeps, data).errors(windows) for e in (equation, data.flow)]
        if np.isinf(errors).any(-1).all():
            raise InputError(cause)


def scorer(
    equation: Equation, substeps: int, data: Snapshots, count: int, length: int
) -> Callable[[], float]:
    """Gives the mean error of rollouts over `count` windows of `length` intervals."""
    forecaster, windows = Forecaster(equation, substeps, data), data.windows(count, length)
    return lambda: float(np.mean(forecaster.errors(windows)))


def _mean_loss(compare: Comparison, forecaster: Forecaster, windows: np.ndarray) -> float:
    """The mean of `compare(forecast, data)` over the times after each window's start."""
    size = batch_limit(forecaster.data)
    total = sum(
        loss
        for first in range(0, len(windows), size)
        for loss in forecaster.compare(
            windows[first : first + size], lambda v, u: len(v) * compare(v, u)
        )
    )
    return float(total / windows[:, 1:].size)


def _validator(
    equation: Equation, settings: TrainPosterior, data: Snapshots, own_loss: Comparison | None
) -> Callable[[], float]:
    count, length = settings.training.validation_windows, settings.training.validation_unroll
    assert length is not None
    [scored] = settings.validation or [Validation()]
    if scored == Validation():
        return scorer(equation, settings.substeps, data, count, length)
    terms = scored.model_dump(exclude={"projected", "own_loss", "squared"})
    terms["loss"] = "squared" if scored.squared else "relative"
    own = own_loss if scored.own_loss else None
    training = settings.training.model_copy(update=terms)
    compare = partial(state_loss, grid=data.flow.grid, training=training, own=own)
    forecaster = Forecaster(equation, settings.substeps, data)
    loss = partial(_mean_loss, compare, forecaster, data.windows(count, length))
    # The root of a sum of squares has the size of the plain error.
    return loss if own else lambda: math.sqrt(loss())


def adjoint_distance(
    closure: nn.Module,
    equation: Equation,
    training: Posterior,
    seed: int,
    train: Snapshots,
    own_loss: Comparison | None,
) -> float:
    """How far the continuous adjoint's gradient is from the exact one, relative to it."""
    gradients, batch = [], posterior_batch(train, training, seed, 0)
    # Checkpointing gives the direct gradient without the memory that the adjoint is chosen to save.
    for mode in ("adjoint", "checkpointed"):
        settings = training.model_copy(update={"gradient": mode})
        loss = partial(posterior_loss, equation, train.flow.grid, settings, own=own_loss)
        objective = Objective(closure, loss)
        found = objective(*(tensor.to(objective.device) for tensor in batch))[1]
        gradients.append(torch.cat([gradient.flatten() for gradient in found]))
    return float((gradients[0] - gradients[1]).norm() / gradients[1].norm())


def task(
    closure: nn.Module,
    equation: Equation,
    settings: TrainPosterior,
    seed: int,
    train: Snapshots,
    valid: Snapshots,
    own_loss: Comparison | None,
) -> Task:
    flow, training = train.flow, settings.training
    loss = partial(posterior_loss, equation, flow.grid, training, own=own_loss)
    batches = partial(posterior_batch, train, training, seed)
    plain = Task(closure, loss, batches, _validator(equation, settings, valid, own_loss))
    return with_noise(plain, flow, training.noise, seed)
