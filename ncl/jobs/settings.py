"""The settings of any job, and what several kinds of them can be asked."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

from ncl.config.fields import Item
from ncl.jobs.common import SpinUp
from ncl.jobs.dns import Coarsen, CoarsenImported, Simulate
from ncl.jobs.evaluation import Evaluate, Price, PriceChannel
from ncl.jobs.report import Report
from ncl.jobs.training import (
    Adopt,
    FitConstant,
    FitToProfiles,
    Train,
    TrainOnProfiles,
    TrainPosterior,
    TrainPrior,
)

# Those that run a flow on the coarse grid.
CoarseRun: TypeAlias = Train | Evaluate | PriceChannel
Settings: TypeAlias = (
    Simulate | Coarsen | CoarsenImported | Adopt | Train | Evaluate | Price | PriceChannel | Report
)


def spin_up_of(settings: CoarseRun) -> SpinUp | None:
    """What a job has in place of data, if its flow has no DNS."""
    if isinstance(settings, TrainOnProfiles | FitToProfiles):
        return settings.target.runs.spin_up
    runs = settings.runs if isinstance(settings, Evaluate | PriceChannel) else None
    return runs.spin_up if runs else None


def mixed(settings: Train | Evaluate, role: str, inputs: Sequence[Item]) -> list[Sequence[Item]]:
    """The inputs of a role, by flow and grid."""
    if not isinstance(settings, TrainPrior | TrainPosterior | FitConstant) or not settings.mix:
        return [inputs]
    ends = accumulate((counts[role] for counts in settings.mix), initial=0)
    return [inputs[first:end] for first, end in pairwise(ends)]
