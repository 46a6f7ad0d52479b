"""Trains a closure on the commutator."""

from functools import partial

import numpy as np

from ncl.config.training import Prior
from ncl.evaluation.metrics import prior_errors
from ncl.evaluation.snapshots import spread
from ncl.flows.building import build_flow
from ncl.learning.losses import prior_loss
from ncl.learning.sampling import prior_batch
from ncl.stages import hardware, training
from ncl.stages.context import Context

_VALIDATION_SNAPSHOTS = 256


def run(context: Context) -> None:
    device, settings = hardware.set_up(context), Prior(**context.settings["training"])
    train, valid = (
        hardware.open_data(context, s, ["u", "commutator"], device) for s in ("train", "valid")
    )
    flow = build_flow(context.header("train").physics)
    closure = training.starting_closure(context, flow, train)
    held_out = spread(np.arange(len(valid)), _VALIDATION_SNAPSHOTS)
    history = training.train(
        context,
        closure,
        flow,
        settings,
        loss=partial(prior_loss, closure, flow, settings),
        batches=partial(prior_batch, train, flow.grid, settings, context.settings["seed"]),
        validate=lambda: prior_errors(closure, flow, valid, held_out)[settings.projected],
        streamed=train.streamed,
    )
    training.save(context, closure, history)
