"""Trains a closure on the commutator."""

from functools import partial

import numpy as np

from ncl.evaluation.metrics import prior_errors
from ncl.evaluation.snapshots import spread
from ncl.learning.losses import prior_loss
from ncl.learning.sampling import prior_batch
from ncl.pipeline.settings import TrainPrior
from ncl.stages import hardware, training
from ncl.stages.context import Context
from ncl.stages.own_parts import own_loss

_VALIDATION_SNAPSHOTS = 256


def run(context: Context[TrainPrior]) -> None:
    device, settings = hardware.set_up(context), context.settings.training
    train, valid = (
        hardware.snapshots(context, s, ["u", "commutator"], device) for s in ("train", "valid")
    )
    flow = train.flow
    closure = training.starting_closure(context, flow, device)
    own = own_loss(context.settings.own_loss, flow)
    held_out = spread(np.arange(len(valid)), _VALIDATION_SNAPSHOTS)
    history = training.train(
        context,
        closure,
        flow,
        context.settings,
        loss=partial(prior_loss, closure, flow, settings, own=own),
        batches=partial(prior_batch, train, flow.grid, settings, context.settings.seed),
        validate=lambda: prior_errors(closure, flow, valid, held_out)[settings.projected],
        streamed=train.streamed,
    )
    training.save(context, closure, history)
