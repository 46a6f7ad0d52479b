"""Runs one closure, or none, on the test trajectories. A blow-up is a result like any other."""

import logging
from collections.abc import Callable
from typing import Any

from safetensors.numpy import save
from torch import Tensor

from ncl.config.walls import DNS, FILTERED_DNS
from ncl.evaluation.cost import fastest_stepper, step_seconds, warmed_up
from ncl.evaluation.free_run import FreeRun, wall_slice
from ncl.evaluation.scores import Evaluation, closed, description
from ncl.jobs.common import FreeRuns
from ncl.jobs.evaluation import Evaluate
from ncl.stages import channels, hardware, seats, training
from ncl.stages.context import Context, Progress
from ncl.stages.own_parts import own_function
from ncl.store.files import write_bytes, write_json
from ncl.store.weights import read_description

log = logging.getLogger(__name__)


def _channel(
    context: Context[Evaluate], runs: FreeRuns, free: FreeRun, tick: Callable[[], None]
) -> dict[str, Any]:
    data = channels.data_statistics(context, "test")
    references = channels.ranked_references(data, dict(context.settings.given))
    given = {name: references[name] for name, _ in context.settings.given}
    for name, (found, flow) in data.items():
        others = given if name == DNS else {n: r for n, r in references.items() if n != name}
        found["errors"] = {n: other.errors(found, flow) for n, other in others.items()}
        if name == FILTERED_DNS:
            found["slice"] = wall_slice(free.starts, flow, found)
    measured = free.measure(references, runs.total, tick)
    return {**measured, "data_statistics": {name: found for name, (found, _) in data.items()}}


def run(context: Context[Evaluate]) -> None:
    device, settings = hardware.set_up(context), context.settings
    flow, runs = training.flow_of(context, "test"), settings.runs
    closure, evaluation = None, None
    if settings.recipe or context.job.input_folders("model"):
        closure = training.starting_closure(context, flow, device).eval()
    equation = closed(flow, closure, settings.formulation)
    found: dict[str, Any] = {**description(closure), "own_metrics": {}, "warnings": []}
    u: Tensor
    if settings.windows:
        data = hardware.snapshots(context, "test", ["u", "commutator"], device)
        u, span = data.on_device("u", data.firsts[:1]), data.mean_interval
        evaluation = Evaluation(
            closure,
            data,
            horizon=settings.span or settings.horizon * span,
            windows=settings.windows,
            substeps=settings.substeps,
            formulation=settings.formulation,
            own_metrics={name: own_function(part) for name, part in settings.metrics.items()},
            spectrum_times=settings.spectrum_times,
            until=settings.until,
            correlation_resolution=settings.correlation_resolution,
        )
    ticks = (evaluation.ticks if evaluation else 0) + (runs.total if runs else 0)
    with Progress(context, ticks) as progress:
        if evaluation:
            found = evaluation.measure(progress.tick)
        if runs:
            starts = channels.starts(context, "test", runs.spin_up, runs.count, flow, device)
            u, span = starts[:1], runs.interval
            free = channels.free_run(equation, flow, starts, runs, settings.substeps)
            found |= _channel(context, runs, free, progress.tick)
            if found["free_survival_time"] < found["free_duration"] and not found["warnings"]:
                found["warnings"] = [*filter(None, [free.step_too_long()])]
    for folder in context.job.input_folders("model"):
        # A constant is fitted on training data, and has no seed.
        if (stated := read_description(folder)).get("seed") is not None:
            found["validation_error"] = stated["validation_error"]
    if (frames := found.pop("frames", None)) is not None:
        write_bytes(context.output / "frames.safetensors", save(frames))
    write_json(context.output / "metrics.json", found)
    for warning in found["warnings"]:
        log.warning("%s", warning)
    # A timing differs from run to run, so it stays out of the reproducible numbers.
    stepper = warmed_up(fastest_stepper(equation, u), span / settings.substeps)
    with seats.undisturbed():
        seconds = step_seconds(stepper, span / settings.substeps)
    context.facts["step_ms"] = 1e3 * seconds
