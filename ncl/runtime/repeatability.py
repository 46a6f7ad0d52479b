"""Refuses a user's part whose answer depends on more than its input.

A part is built and called several times, and only its answers are compared. So a cache, or any
other state that changes no answer, passes.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.closures.building import build_closure
from ncl.config.parts import Part, Recipe
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.parts.loading import forget_modules
from ncl.planning.trials import Trial
from ncl.runtime.own_parts import own_function
from ncl.solver.equations import NavierStokes

Function: TypeAlias = Callable[[Tensor], Any]
Fields: TypeAlias = tuple[Tensor, Tensor]
# A memory may show only after many calls. Larger fields get fewer.
_MOST_CALLS, _VALUES_IN_ALL_CALLS = 128, 2**17
# Rounding, which differs between the kernels for one field and for two.
_BATCH_TOLERANCE = 1e-3
_BUILT_AT_RANDOM = "it draws random numbers when it is built"


@contextmanager
def _seeded(seed: int, torch_seed: int) -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch_seed)
        np.random.seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _differ(found: Tensor, expected: Tensor, tolerance: float = 1e-6) -> bool:
    found, expected = found.double().nan_to_num(0, 0, 0), expected.double().nan_to_num(0, 0, 0)
    return bool((found - expected).norm() > tolerance * expected.norm())


def _fault(
    build: Callable[[], Function],
    fields: Fields,
    torch_may_draw: bool = False,
    most_calls: int = _MOST_CALLS,
) -> str:
    """What else than its input a function's answer depends on, if anything."""
    first, second = fields

    def answer(built_by: int = 0, called_by: int = 0, earlier: Sequence[Tensor] = ()) -> Tensor:
        with _seeded(built_by, built_by):
            function = build()
        for u in (*earlier, first):
            with _seeded(called_by, 0 if torch_may_draw else called_by):
                found = torch.as_tensor(function(u.clone())).detach().clone()
        return found

    expected = answer()
    if _differ(answer(), expected):
        return "it gives two answers for one input, so it draws random numbers or keeps a state"
    if any(_differ(answer(called_by=seed), expected) for seed in (1, 2, 3)):
        return "it draws random numbers"
    if _differ(answer(built_by=1), expected):
        return _BUILT_AT_RANDOM
    calls = min(most_calls, _VALUES_IN_ALL_CALLS // first.numel())
    if any(_differ(answer(earlier=[second] * count), expected) for count in {1, max(1, calls)}):
        return "it keeps a state from call to call, as a memory or its own random generator does"
    return ""


def _check_batch(function: Function, fields: Fields) -> None:
    alone = torch.cat([function(u.clone()) for u in fields])
    if _differ(function(torch.cat(fields)), alone, _BATCH_TOLERANCE):
        raise InputError(
            "its answer for one field depends on the others in the batch, and jobs batch fields "
            "in different ways. Take means and norms over all axes but the first."
        )


def check_forcing(physics: Physics, fields: Fields) -> None:
    def build() -> Function:
        forget_modules()
        return build_flow(physics).applied_force

    if fault := _fault(build, fields):
        raise InputError(
            f"{fault}. The DNS and each later job would apply another force, and the difference "
            "would pass for the closure's target. Make it a function of u and t alone, and draw "
            "any fixed random numbers from a generator with a seed."
        )
    _check_batch(build(), fields)


def check_closure(trial: Trial, flow: NavierStokes, fields: Fields) -> None:
    recipe, dtype = Recipe(**dict(trial.part)), fields[0].dtype
    with _seeded(0, 0):
        trained = build_closure(recipe, flow).to(dtype)
        # A last layer that starts at zero would hide all that comes before it.
        for parameter in trained.parameters():
            if parameter.requires_grad and not parameter.any():
                parameter.data += 0.1 * torch.randn_like(parameter)
    weights = trained.state_dict()

    def loaded() -> torch.nn.Module:
        closure = build_closure(recipe, flow).to(dtype)
        closure.load_state_dict(weights)
        return closure.eval()

    def in_training() -> Function:
        """Checkpoints hold the buffers, so these may change, as those of a batch norm do."""
        closure = loaded().train()

        def call(u: Tensor) -> Tensor:
            for name, buffer in closure.named_buffers():
                if name in weights:
                    buffer.data = weights[name].clone()
            return closure(u)

        return call

    pairs = torch.cat(fields), torch.cat(fields) / 2
    with torch.no_grad():
        fault = _fault(loaded, fields)
        if fault == _BUILT_AT_RANDOM:
            raise InputError(
                f"{fault}, and does not save them with its weights, so a later job would build "
                "another closure. Keep them with register_buffer."
            )
        if trial.trains and not fault:
            fault = _fault(in_training, pairs, torch_may_draw=True, most_calls=1)
        if fault:
            raise InputError(
                f"{fault}. ncl calls a closure on shuffled batches, on unrelated windows and at "
                "each stage of a step, so it must be a function of u alone. Only in training "
                "may it draw from torch's generator, as dropout does."
            )
        _check_batch(loaded(), fields)
        if trial.forbids_dropout and _fault(in_training, pairs, most_calls=1):
            raise InputError(
                "it draws random numbers in training, as dropout does, which spoils the gradient "
                f"with {trial.forbids_dropout}. Use gradient: direct and a fixed step."
            )


def _check_function(
    part: Part, arguments: Sequence[Any], fields: Fields, harm: str, is_loss: bool = False
) -> None:
    def call(function: Callable[..., Any], u: Tensor) -> Any:
        return function(u.requires_grad_(is_loss), *arguments)

    if fault := _fault(lambda: partial(call, own_function(part)), fields, torch_may_draw=is_loss):
        raise InputError(f"{fault}. {harm}")


def check_filter(part: Part, arguments: Sequence[Any], fields: Fields) -> None:
    harm = "The velocity and its time derivative must pass through one and the same filter."
    _check_function(part, arguments, fields, harm)


def check_metric(part: Part, arguments: Sequence[Any], fields: Fields) -> None:
    harm = "A closure's score would depend on more than its forecasts."
    _check_function(part, arguments, fields, harm)


def check_loss(part: Part, arguments: Sequence[Any], fields: Fields) -> None:
    harm = "A resumed training restores only torch's generator, so use that one and keep no state."
    _check_function(part, arguments, fields, harm, is_loss=True)
