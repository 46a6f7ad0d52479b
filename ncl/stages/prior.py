"""Trains a closure on the commutator."""

from functools import partial

import numpy as np

from ncl.closures.building import build_flow
from ncl.config.training import Prior
from ncl.learning.losses import prior_loss
from ncl.learning.metrics import prior_errors
from ncl.learning.sampling import prior_batch, spread
from ncl.stages import hardware, training
from ncl.stages.context import Context

_VALIDATION_SNAPSHOTS = 256


def run(context: Context) -> None:
    device, settings = hardware.set_up(context), Prior(**context.settings["training"])
    train, valid = (
        hardware.open_data(context, s, ["u", "commutator"], device) for s in ("train", "valid")
    )
    flow = build_flow(train.trajectories[0].header.physics)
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
    training.save(context, closure, train, history)
