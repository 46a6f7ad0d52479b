"""Runs one closure, or none, on the test trajectories. A blow-up is a result like any other."""

from ncl.evaluation.cost import step_milliseconds
from ncl.evaluation.scores import Evaluation
from ncl.pipeline.settings import Evaluate
from ncl.stages import hardware, training
from ncl.stages.context import Context, Progress
from ncl.store.files import write_json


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
    )
    with Progress(context, evaluation.ticks) as progress:
        write_json(context.output / "metrics.json", evaluation.measure(progress.tick))
    # A timing differs from run to run, so it stays out of the reproducible numbers.
    context.facts["step_ms"] = step_milliseconds(evaluation.equation, data)
