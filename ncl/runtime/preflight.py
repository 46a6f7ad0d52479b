"""Checks that need torch, run once before any job. It reads its trials from standard input."""

import hashlib
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ncl.closures.building import build_closure, check_closure
from ncl.closures.wrapping import check_stencil
from ncl.config.parts import Recipe, parts_in
from ncl.errors import InputError
from ncl.flows.building import build_flow, build_wall_model, check_forcing, trial_fields
from ncl.learning.freezing import freeze
from ncl.parts.loading import blamed
from ncl.parts.tracing import refusing_unkeyed_files
from ncl.planning.trials import Trial, Trials
from ncl.runtime import repeatability
from ncl.runtime.hardware import usable_gpus
from ncl.runtime.initial_fields import own_start
from ncl.runtime.own_parts import check_tensor, coarsening, own_function
from ncl.solver.diagnostics import bulk_velocity
from ncl.solver.equations import NavierStokes
from ncl.solver.les import LES
from ncl.solver.wall_models import beside_walls
from ncl.store.files import readable_size

# The weights, their gradient, Adam's two moments and the best so far.
_COPIES_IN_TRAINING = 5
_ROUND_OFF = 1e-5


def _fields(trial: Trial, flow: NavierStokes, *seeds: int) -> Tensor:
    return trial_fields(flow, getattr(torch, trial.precision), *seeds)


def _unlike_fields(trial: Trial, flow: NavierStokes) -> tuple[Tensor, Tensor]:
    """They differ in their energy too, so that a part which remembers only that is found out."""
    return _fields(trial, flow, 0), _fields(trial, flow, 1) / 2


def _closure(trial: Trial, flow: NavierStokes) -> None:
    recipe = Recipe(**dict(trial.part), network_precision=trial.network_precision)
    closure, dtype = build_closure(recipe, flow), getattr(torch, trial.precision)
    if trial.trains and not any(parameter.requires_grad for parameter in closure.parameters()):
        raise InputError(
            "it has nothing to train. To evaluate it as it is, give this model "
            "prior: {iterations: 0} and posterior: {iterations: 0}."
        )
    check_closure(closure.to(dtype), flow, dtype)
    check_stencil(closure, flow, dtype)
    repeatability.check_closure(trial, flow, _unlike_fields(trial, flow))


def _size(trial: Trial, flow: NavierStokes) -> None:
    with torch.device("meta"):
        count = sum(p.numel() for p in build_closure(Recipe(**dict(trial.part)), flow).parameters())
    needed = count * getattr(torch, trial.precision).itemsize * _COPIES_IN_TRAINING**trial.trains
    if needed > trial.memory:
        raise InputError(
            f"its {count:,} parameters need {readable_size(needed)} of memory, and there are "
            f"{readable_size(trial.memory)}. Lower its options."
        )


def _transfer(trial: Trial, flow: NavierStokes) -> None:
    assert trial.origin
    recipe, origin = Recipe(**dict(trial.part)), build_flow(trial.origin)
    here, there = (
        {name: tensor.shape for name, tensor in build_closure(recipe, f).state_dict().items()}
        for f in (flow, origin)
    )
    if here != there:
        theirs, ours = trial.origin.layout, trial.physics.layout
        raise InputError(f"its weights for the grid {theirs} do not fit the grid {ours}.")
    if recipe.sources:
        check_stencil(build_closure(recipe, flow), flow, getattr(torch, trial.precision))


def _frozen(trial: Trial, flow: NavierStokes) -> None:
    freeze(build_closure(Recipe(**dict(trial.part)), flow), trial.frozen)


@torch.no_grad()
def _momentum(trial: Trial, flow: NavierStokes) -> None:
    torch.manual_seed(0)
    closure = build_closure(Recipe(**dict(trial.part)), flow).eval()
    # A closure may start from no force at all.
    for parameter in closure.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.1)
    force = closure(_fields(trial, flow, 0, 1))
    net, size = (bulk_velocity(field, flow.grid) for field in (force, force.abs()))
    if not (net.abs() <= _ROUND_OFF * size).all():
        raise InputError("it does not conserve momentum.")


def _forcing(trial: Trial, flow: NavierStokes) -> None:
    check_forcing(flow, getattr(torch, trial.precision))
    if trial.part.sources:
        repeatability.check_forcing(trial.physics, _unlike_fields(trial, flow))


def _wall_model(trial: Trial, flow: NavierStokes) -> None:
    if (model := build_wall_model(trial.part, flow)) and trial.part.sources:
        u = _fields(trial, flow, 0, 1).requires_grad_()
        stresses = [check_tensor(model(u), beside_walls(u).shape)] if flow.grid.walls else []
        if (on_body := LES(flow, torch.zeros_like, model).body_stress(u)) is not None:
            stresses.append(check_tensor(on_body, on_body.shape))
        for stress in (stress for stress in stresses if stress.requires_grad):
            if not torch.autograd.grad(stress.sum(), u)[0].isfinite().all():
                raise InputError("its gradient is not finite.")


def _solid(trial: Trial, flow: NavierStokes) -> None:
    """To build the flow has checked it already."""


def _loss(trial: Trial, flow: NavierStokes) -> None:
    predicted, target = _fields(trial, flow, 0, 1).requires_grad_(), _fields(trial, flow, 2, 3)
    loss = check_tensor(own_function(trial.part)(predicted, target, flow), ())
    if not loss.requires_grad:
        raise InputError("its result is detached, so no gradient passes through it.")
    if not torch.autograd.grad(loss, predicted)[0].isfinite().all():
        raise InputError("its gradient is not finite.")
    repeatability.check_loss(trial.part, (target[:1], flow), _unlike_fields(trial, flow))


def _metric(trial: Trial, flow: NavierStokes) -> None:
    value = own_function(trial.part)(_fields(trial, flow, 0), _fields(trial, flow, 1), flow)
    check_tensor(torch.as_tensor(value).squeeze(), ())
    arguments = _fields(trial, flow, 2), flow
    repeatability.check_metric(trial.part, arguments, _unlike_fields(trial, flow))


def _filter(trial: Trial, flow: NavierStokes) -> None:
    u, shape = _fields(trial, flow, 0, 1), (flow.state_shape[0], *trial.coarse_shape)
    coarse = check_tensor(own_function(trial.part)(u, flow.grid, trial.coarse_shape), (2, *shape))
    repeatability.check_filter(trial.part, (flow.grid, trial.coarse_shape), (u[:1], u[1:] / 2))
    mixed = coarsening("", trial.part, flow.grid, trial.coarse_shape)(2 * u[:1] - 3 * u[1:])
    if (mixed - 2 * coarse[:1] + 3 * coarse[1:]).norm() > 1e-3 * coarse.norm():
        raise InputError(
            "it must be linear, and treat each member of a batch alone, "
            "since it also filters the time derivative."
        )


def _start(trial: Trial, flow: NavierStokes) -> None:
    def content(seed: Sequence[int]) -> bytes:
        return hashlib.sha256(own_start(trial.part, flow, seed).cpu().numpy().tobytes()).digest()

    tested = set(map(content, trial.test_seeds or [(0,)]))
    if tested.intersection(map(content, trial.training_seeds)):
        raise InputError(
            "it gives one field for different seeds, so the test data would be the training or "
            "validation data. Let it depend on its seed, or train on another flow and list this "
            "one under evaluation.test_flows."
        )


_CHECKS: dict[str, tuple[str, Callable[[Trial, NavierStokes], None]]] = {
    "closure": ("models: closure", _closure),
    "size": ("models: closure", _size),
    "transfer": ("models: closure", _transfer),
    "frozen": ("models: closure", _frozen),
    "momentum": ("models: closure", _momentum),
    "forcing": ("flow.forcing:", _forcing),
    "wall_model": ("wall_model:", _wall_model),
    "solid": ("flow.solid:", _solid),
    "start": ("flow.initial:", _start),
    "loss": ("loss:", _loss),
    "metric": ("evaluation.metrics:", _metric),
    "filter": ("les.filters:", _filter),
}


def try_out(trial: Trial) -> None:
    place, check = _CHECKS[trial.role]
    with blamed(trial.part, place), refusing_unkeyed_files(list(parts_in(trial))):
        check(trial, build_flow(trial.physics))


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
