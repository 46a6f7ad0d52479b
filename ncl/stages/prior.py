"""Trains a closure on the commutator, or takes in the weights that one starts from."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from ncl.closures.building import build_closure
from ncl.closures.weights import save_closure
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.jobs.training import Adopt, TrainPrior
from ncl.learning.mixing import seed_of
from ncl.learning.targets import commutators
from ncl.runtime import hardware, training
from ncl.runtime.context import Context
from ncl.runtime.own_parts import own_loss
from ncl.store import weights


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
    if trained := weights.stated_range(file):
        kept["trained_range"] = trained
    save_closure(context.output, closure, settings.recipe, {**kept, "key": context.job.key})


def _train(context: Context[TrainPrior]) -> None:
    device, cases = hardware.set_up(context), training.cases(context)
    closures, tasks, is_streamed = training.tied_closures(cases, device), [], False
    for index, (case, closure) in enumerate(zip(cases, closures, strict=True)):
        train, valid = (
            hardware.snapshots(case, role, ["u", "commutator"], device, 1 / len(cases))
            for role in ("train", "valid")
        )
        seed, own = seed_of(case.settings.seed, index), own_loss(case.settings.own_loss, train.flow)
        tasks.append(commutators.task(closure, case.settings, seed, train, valid, own))
        is_streamed |= train.streamed
    training.save(context, closures[0], training.train(context, tasks, is_streamed))


def run(context: Context[Any]) -> None:
    (_adopt if isinstance(context.settings, Adopt) else _train)(context)
