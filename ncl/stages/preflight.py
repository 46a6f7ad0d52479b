"""Checks that need torch, run once before any job. It reads its trials from standard input."""

import sys

import torch

from ncl.closures.building import build_closure, check_closure
from ncl.config.parts import Recipe
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.parts.loading import blamed
from ncl.pipeline.trials import Trial, Trials
from ncl.stages.hardware import usable_gpus


def try_out(trial: Trial) -> None:
    flow, dtype = build_flow(trial.physics), getattr(torch, trial.precision)
    with blamed(trial.part, "models: closure"):
        closure = build_closure(Recipe(**dict(trial.part)), flow)
        trains = any(parameter.requires_grad for parameter in closure.parameters())
        if trial.role == "trained closure" and not trains:
            raise InputError(
                "it has nothing to train. To evaluate it as it is, give this model "
                "prior: {iterations: 0} and posterior: {iterations: 0}."
            )
        check_closure(closure.to(dtype), flow.grid, dtype)


def main() -> None:
    given = Trials.model_validate_json(sys.stdin.read())
    try:
        usable_gpus(given.device)
        for trial in given.trials:
            try_out(trial)
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
