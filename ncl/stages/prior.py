"""Trains a closure on the commutator, or takes in the weights that one starts from."""

from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file
from torch import nn

from ncl.closures.building import build_closure
from ncl.closures.weights import save_closure
from ncl.errors import InputError
from ncl.evaluation.metrics import prior_errors
from ncl.evaluation.snapshots import Snapshots, spread
from ncl.flows.building import build_flow
from ncl.jobs.training import Adopt, TrainPrior, Validation
from ncl.learning.losses import prior_loss
from ncl.learning.mixing import Task, seed_of
from ncl.learning.sampling import prior_batch
from ncl.learning.validation import snapshot_loss
from ncl.stages import hardware, training
from ncl.stages.context import Context
from ncl.stages.own_parts import own_loss
from ncl.store import weights

_VALIDATION_SNAPSHOTS = 256


def _adopt(context: Context[Adopt]) -> None:
    """In the store, the weights outlast their file, and serve as any other model does."""
    settings, file = context.settings, Path(context.job.weights or "")
    stated, state = weights.read_description(file), load_file(file)
    if weights.fingerprint(file) != settings.fingerprint:
        raise InputError(f"{file} has changed since this run began. Start it again.")
    closure = build_closure(settings.recipe, build_flow(settings.physics))
    try:
        closure.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise InputError(f"the weights in {file} do not fit this closure's code: {error}") from None
    kept: dict[str, Any] = {
        name: stated[name] for name in ("physics", "filter", "precision") if name in stated
    }
    save_closure(context.output, closure, settings.recipe, {**kept, "key": context.job.key})


def _train(context: Context[TrainPrior]) -> None:
    device, given = hardware.set_up(context), context.settings
    settings, variables = given.training, ["u", "commutator"]
    scored = given.validation or Validation(projected=settings.projected)
    trains, valids = (hardware.snapshots(context, s, variables, device) for s in ("train", "valid"))
    closures = training.tied_closures(context, [train.flow for train in trains], device)

    def task(index: int, closure: nn.Module, train: Snapshots, valid: Snapshots) -> Task:
        flow, seed = train.flow, seed_of(given.seed, index)
        held_out = spread(np.arange(len(valid)), _VALIDATION_SNAPSHOTS)
        loss = partial(prior_loss, closure, flow, own=own_loss(given.own_loss, flow))

        def validate() -> float:
            if scored.own_loss:
                alike = settings.model_copy(update={"projected": scored.projected})
                return snapshot_loss(partial(loss, alike), valid, held_out)
            return prior_errors(closure, flow, valid, held_out)[scored.projected]

        batches = partial(prior_batch, train, flow.grid, settings, seed)
        plain = Task(closure, partial(loss, settings), batches, validate)
        return training.with_noise(plain, flow, settings.noise, seed)

    tasks = list(map(task, count(), closures, trains, valids))
    history = training.train(context, tasks, any(train.streamed for train in trains))
    training.save(context, closures[0], history)


def run(context: Context[Any]) -> None:
    (_adopt if isinstance(context.settings, Adopt) else _train)(context)
