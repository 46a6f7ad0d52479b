"""What both training stages share: the start, the loop's surroundings and the saved model."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress
from typing import Any

import torch
from torch import nn

from ncl.closures.building import build_closure
from ncl.closures.experience import trained_range
from ncl.closures.local import Local
from ncl.closures.weights import load_closure, save_closure
from ncl.config.identity import identity
from ncl.config.physics import Physics
from ncl.config.training import ADAPTIVE
from ncl.data.snapshots import Prefetched
from ncl.flows.building import build_flow
from ncl.jobs.common import Rollouts
from ncl.jobs.evaluation import Evaluate
from ncl.jobs.settings import CoarseRun, spin_up_of
from ncl.jobs.training import Learn, Train, TrainPrior
from ncl.kernels.compiler.rehearsal import rehearse
from ncl.learning.freezing import freeze
from ncl.learning.loop import History, Loop
from ncl.learning.mixing import Task, loss_and_gradients, tie, together
from ncl.runtime.context import Context, Progress
from ncl.runtime.curve_log import CurveLog
from ncl.runtime.gpu_turns import Turns
from ncl.runtime.hardware import give_up_spare_seats
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import LES
from ncl.store.files import write_json
from ncl.store.weights import stated_range

log = logging.getLogger(__name__)


def physics_of(context: Context[CoarseRun], role: str) -> Physics:
    spin_up = spin_up_of(context.settings)
    return spin_up.physics if spin_up else context.header(role).physics


def flow_of(context: Context[CoarseRun], role: str) -> NavierStokes:
    return build_flow(physics_of(context, role))


def starting_closure(
    context: Context[Train | Evaluate], flow: NavierStokes, device: torch.device
) -> nn.Module:
    """The model that this job was given, or a new one from its recipe and seed."""
    settings, given = context.settings, context.job.input_folders("model")
    torch.manual_seed(settings.seed if isinstance(settings, Learn) else 0)
    dtype = getattr(torch, settings.precision)
    if given:
        precision = settings.recipe.network_precision if settings.recipe else None
        return load_closure(given[0], flow, network_precision=precision).to(device, dtype)
    assert settings.recipe
    return build_closure(settings.recipe, flow).to(device, dtype)


def cases(context: Context[Any]) -> list[Context[Any]]:
    """For each flow and grid, the context of a training on that one alone."""
    return [
        replace(context, settings=settings, job=context.job.model_copy(update={"inputs": inputs}))
        for settings, inputs in context.settings.cases(context.job.inputs)
    ]


def _grid_as_run(case: Context[Train], flow: NavierStokes, closure: nn.Module) -> Grid:
    """Its walls are modelled only through the solver, and where there is a wall model."""
    if isinstance(case.settings, TrainPrior) or not flow.grid.walls:
        return flow.grid
    is_modelled = case.settings.wall_model or LES(flow, closure).wall_model
    return flow.grid.with_modelled_walls if is_modelled else flow.grid


def tied_closures(cases: Sequence[Context[Train]], device: torch.device) -> list[nn.Module]:
    """A closure for each case, all with the weights of the first.

    A wall model that it brings is trained only where it acts: through the solver, between walls.
    Likewise, its weights for scalars need a case that has some, and those of a free flux need
    modelled walls.
    """
    flows = [flow_of(case, "train") for case in cases]
    closures = [starting_closure(*pair, device) for pair in zip(cases, flows, strict=True)]
    first, *others = closures
    if isinstance(own := getattr(first, "wall_model", None), nn.Module):
        acts = any(les.wall_model for les in map(LES, flows, closures))
        if isinstance(cases[0].settings, TrainPrior) or not acts:
            own.requires_grad_(False)
    if isinstance(own := getattr(first, "scalar_weights", None), nn.Module):
        own.requires_grad_(any(flow.scalars for flow in flows))
    if isinstance(first, Local):
        grids = map(_grid_as_run, cases, flows, closures)
        free = list(compress(flows, map(first.adds_free_flux, grids)))
        first.free.requires_grad_(bool(free))
        first.free[3:].requires_grad_(any(flow.scalars for flow in free))
    if isinstance(settings := cases[0].settings, Learn):
        freeze(first, settings.training.frozen)
    return [first, *(tie(closure, first) for closure in others)]


def _rehearse(tasks: Sequence[Task]) -> None:
    """Compiles the kernels of all losses and their gradients."""
    parameters = [p for p in tasks[0].model.parameters() if p.requires_grad]
    if not parameters:
        return
    device = parameters[0].device
    kept = [(tensor, tensor.clone()) for task in tasks for tensor in task.state.values()]

    def one_iteration() -> None:
        for task in tasks:
            loss_and_gradients(task, [x.to(device) for x in task.batches(0)], parameters)

    rehearse(one_iteration, device)
    for tensor, earlier in kept:
        tensor.copy_(earlier)


def train(context: Context[Learn], tasks: Sequence[Task], streamed: bool) -> History:
    settings, stamps = context.settings.training, list[float]()
    # An adaptive solver would take its steps by the meaningless results.
    if getattr(settings, "solver", None) not in ADAPTIVE:
        _rehearse(tasks)
    model, loss, batches, validate, carried, failed = together(tasks, settings.balance)
    assert context.job.curves
    curves = CurveLog(context.job.curves, settings.iterations)
    turns = Turns(torch.cuda.synchronize)

    def score() -> float:
        error = validate()
        # From half way on, rollouts have their full length.
        if loop.optimiser.graph.captured and 2 * len(loop.history.losses) > settings.iterations:
            turns.leave()
            give_up_spare_seats()
        return error

    def report(iteration: int, value: float) -> None:
        # Any other training leaves the card idle while its host works.
        if loop.optimiser.graph.captured and not streamed:
            turns.take()
        stamps.append(time.perf_counter())
        curves.update(loop.history)
        progress(iteration, f"loss {value:.4g}, validation {loop.history.validation[-1][1]:.4g}")

    with Progress(context, settings.iterations) as progress, turns:
        loop = Loop(model, loss, settings, True, score, report, carried)
        history = loop.run(Prefetched(batches) if streamed else batches, context.checkpoints)
    curves.finish(history)
    # The first half holds the compilation.
    if len(later := stamps[len(stamps) // 2 :]) > 1:
        pace = 1e3 * (later[-1] - later[0]) / (len(later) - 1)
        log.info("%.4g ms an iteration with validation; CUDA graph: %s.", pace, history.cuda_graph)
    if history.skipped:
        log.warning("%d updates were skipped: %s", history.skipped, loop.objective.failure)
        if numbers := ", ".join(map(str, failed())):
            log.warning("These cases failed, counted in the order of train_on: %s.", numbers)
    context.facts["cuda_graph"] = history.cuda_graph
    return history


def save(context: Context[Train], closure: nn.Module, history: History, **extra: Any) -> None:
    settings, first = context.settings, cases(context)[0]
    has_data = not spin_up_of(first.settings)
    scores = dict(history.validation)
    error = scores[history.best_iteration] if history.losses else min(scores.values())
    if math.isfinite(error) and isinstance(settings, Learn):
        log.info("Kept weights with a validation error of %.4g.", error)
    flows = [flow_of(case, "train") for case in cases(context)]
    earlier = map(stated_range, context.job.input_folders("model"))
    details = {
        "physics": identity(physics_of(first, "train")),
        "trained_range": trained_range(flows, *earlier),
        "filter": first.header("train").attributes["filter"] if has_data else "none",
        "stage": context.job.stage,
        "formulation": None if isinstance(settings, TrainPrior) else settings.formulation,
        "precision": settings.precision,
        "seed": settings.seed if isinstance(settings, Learn) else None,
        "validation_error": error,
        "key": context.job.key,
    }
    if isinstance(settings, Rollouts) and settings.wall_model:
        details["wall_model"] = settings.wall_model.model_dump(include={"kind", "options"})
    save_closure(context.output, closure, settings.recipe, details)
    curves = {key: value for key, value in asdict(history).items() if key != "cuda_graph"}
    write_json(context.output / "history.json", {**curves, **extra})
