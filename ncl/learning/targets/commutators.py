"""Training on a case's commutators, snapshot by snapshot."""

from functools import partial

import numpy as np
from torch import nn

from ncl.data.snapshots import Snapshots, spread
from ncl.evaluation.metrics import blocks, prior_errors
from ncl.jobs.training import TrainPrior, Validation
from ncl.learning.losses import Comparison, prior_loss
from ncl.learning.mixing import Task
from ncl.learning.noise import with_noise
from ncl.learning.sampling import prior_batch

_VALIDATION_SNAPSHOTS = 256


def task(
    closure: nn.Module,
    settings: TrainPrior,
    seed: int,
    train: Snapshots,
    valid: Snapshots,
    own_loss: Comparison | None,
) -> Task:
    flow, training = train.flow, settings.training
    scored = settings.validation or Validation(projected=training.projected)
    held_out = spread(np.arange(len(valid)), _VALIDATION_SNAPSHOTS)
    loss = partial(prior_loss, closure, flow, own=own_loss)

    def validate() -> float:
        if not scored.own_loss:
            return prior_errors(closure, flow, valid, held_out)[scored.projected]
        alike = training.model_copy(update={"projected": scored.projected})
        total = sum(
            len(at) * loss(alike, valid.on_device("u", at), valid.on_device("commutator", at))
            for at in blocks(valid, held_out)
        )
        return float(total / len(held_out))

    batches = partial(prior_batch, train, training, seed)
    plain = Task(closure, partial(loss, training), batches, validate)
    return with_noise(plain, flow, training.noise, seed)
