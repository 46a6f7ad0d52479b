"""Runs one closure, or none, on the test trajectories. A blow-up is a result like any other."""

import logging

from ncl.evaluation.cost import step_milliseconds
from ncl.evaluation.scores import Evaluation
from ncl.pipeline.settings import Evaluate
from ncl.stages import hardware, training
from ncl.stages.context import Context, Progress
from ncl.stages.own_parts import own_function
from ncl.store.files import write_json

log = logging.getLogger(__name__)


def run(context: Context[Evaluate]) -> None:
    device, settings = hardware.set_up(context), context.settings
    data = hardware.snapshots(context, "test", ["u", "commutator"], device)
    closure = None
    if settings.recipe or context.job.input_folders("model"):
        closure = training.starting_closure(context, data).eval()
    evaluation = Evaluation(
        closure,
        data,
        horizon=settings.span or settings.horizon * data.mean_interval,
        windows=settings.windows,
        substeps=settings.substeps,
        formulation=settings.formulation,
        own_metrics={name: own_function(part) for name, part in settings.metrics.items()},
        spectrum_times=settings.spectrum_times,
    )
    with Progress(context, evaluation.ticks) as progress:
        found = evaluation.measure(progress.tick)
    write_json(context.output / "metrics.json", found)
    for warning in found["warnings"]:
        log.warning("%s", warning)
    # A timing differs from run to run, so it stays out of the reproducible numbers.
    context.facts["step_ms"] = step_milliseconds(evaluation.equation, data)
