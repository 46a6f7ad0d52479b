"""Runs one closure, or none, on the test trajectories. A blow-up is a result like any other."""

import logging
from typing import Any

from safetensors.numpy import save
from torch import Tensor

from ncl.config.channel import DNS, FILTERED_DNS
from ncl.evaluation import bodies
from ncl.evaluation.assessment import Assessment
from ncl.evaluation.averaging import AveragingPeriod
from ncl.evaluation.cost import fastest_stepper, step_seconds, warmed_up
from ncl.evaluation.measures.profiles import wall_slice
from ncl.evaluation.references import AnyReference
from ncl.evaluation.stations import Stations
from ncl.flows.building import build_wall_model
from ncl.jobs.common import FreeRuns
from ncl.jobs.evaluation import Evaluate
from ncl.runtime import channels, gpu_turns, hardware, training
from ncl.runtime.context import Context, Progress
from ncl.runtime.own_parts import own_function
from ncl.store.files import write_bytes, write_json
from ncl.store.weights import read_description

log = logging.getLogger(__name__)


def _profiles(
    context: Context[Evaluate], runs: FreeRuns, starts: Tensor
) -> tuple[dict[str, AnyReference], dict[str, Any]]:
    """Returns the references, and the statistics of the data with their own errors from those."""
    data = channels.data_statistics(context, "test")
    references = channels.ranked_references(data, dict(context.settings.given), runs)
    given = {name: references[name] for name, _ in context.settings.given}
    shown = {}
    for name, (found, flow) in data.items():
        others = given if name == DNS else {n: r for n, r in references.items() if n != name}
        found["errors"] = {n: other.errors(found, flow) for n, other in others.items()}
        if isinstance(first := next(iter(references.values())), Stations):
            shown[name] = bodies.for_the_report(found, flow.grid, first.shown)
        else:
            picture = wall_slice(starts, flow, found) if name == FILTERED_DNS else None
            shown[name] = {**found, "slice": picture}
    return references, shown


def run(context: Context[Evaluate]) -> None:
    device, settings = hardware.set_up(context), context.settings
    flow, closure, data_statistics = training.flow_of(context, "test"), None, dict[str, Any]()
    if settings.recipe or context.job.input_folders("model"):
        closure = training.starting_closure(context, flow, device).eval()
    wall_model = build_wall_model(settings.wall_model, flow)
    assessment = Assessment(closure, flow, settings.formulation, settings.substeps, wall_model)
    if settings.windows:
        data = hardware.snapshots(context, "test", ["u", "commutator"], device)
        u, span = data.on_device("u", data.firsts[:1]), data.mean_interval
        assessment.add_forecasts(
            data,
            horizon=settings.span or settings.horizon * span,
            windows=settings.windows,
            own_metrics={name: own_function(part) for name, part in settings.metrics.items()},
            spectrum_times=settings.spectrum_times,
            until=settings.until,
            correlation_resolution=settings.correlation_resolution,
        )
    if runs := settings.runs:
        starts, times = channels.starts(context, "test", runs.spin_up, runs.count, flow, device)
        u, span = starts[:1], runs.interval
        references, data_statistics = _profiles(context, runs, starts)
        period = AveragingPeriod(runs.interval, runs.burn_in, runs.samples, times)
        assessment.add_profiles(starts, period, runs.total, references)
    with Progress(context, assessment.ticks) as progress:
        found = assessment.measure(progress.tick) | {"data_statistics": data_statistics}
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
    stepper = warmed_up(fastest_stepper(assessment.equation, u), span / settings.substeps)
    with gpu_turns.undisturbed():
        seconds = step_seconds(stepper, span / settings.substeps)
    context.facts["step_ms"] = 1e3 * seconds
