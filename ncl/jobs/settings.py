"""The settings of any job, and what several kinds of them can be asked."""

from typing import TypeAlias

from ncl.jobs.common import SpinUp
from ncl.jobs.dns import Coarsen, CoarsenImported, Simulate
from ncl.jobs.evaluation import Evaluate, Price
from ncl.jobs.report import Report
from ncl.jobs.training import Adopt, FitConstant, ProfileTarget, Train, TrainPosterior

# Those that run a flow on the coarse grid.
CoarseRun: TypeAlias = Train | Evaluate | Price
Settings: TypeAlias = (
    Simulate | Coarsen | CoarsenImported | Adopt | Train | Evaluate | Price | Report
)


def spin_up_of(settings: CoarseRun) -> SpinUp | None:
    """What a job on one case has in place of data, if its flow has no DNS."""
    if isinstance(settings, TrainPosterior | FitConstant):
        return settings.target.runs.spin_up if isinstance(settings.target, ProfileTarget) else None
    runs = getattr(settings, "runs", None)
    return runs.spin_up if runs else None
