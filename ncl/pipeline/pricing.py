"""Plans the job that sets the closures of one grid and test flow against the ladders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ncl.pipeline.cases import Candidate, Case
from ncl.pipeline.job import Job
from ncl.pipeline.settings import ImportedRange, Price, Priced, TestLabels
from ncl.pipeline.sources import Imported, Simulated
from ncl.pipeline.splits import Splits


class Tested(NamedTuple):
    labels: TestLabels
    case: Case
    formulation: str
    candidate: Candidate

    @property
    def has_closure(self) -> bool:
        return bool(self.candidate.recipe or self.candidate.training)


class Pricing(NamedTuple):
    settings: Price
    inputs: dict[str, list[Job]]
    outside: str | None


def pricing(
    tested: Sequence[Tested], splits: Splits, dns: Sequence[Job], on_device: dict[str, Any]
) -> Pricing:
    """`tested` shares a grid and a flow. Of imported data, the first test trajectory is used."""
    config, split = splits.config, splits.test_flows[tested[0].labels.test_flow]
    first, closures = splits.sources[split][0], [t for t in tested if t.has_closure]
    cases, count = list({t.case.filter: t.case for t in tested}.values()), len(dns) or 1
    filters = [case.filter for case in cases]
    imported = outside = None
    if isinstance(first, Imported):
        imported = ImportedRange(fingerprint=first.fingerprint, range=(first.first, first.end))
        outside = str(first.header.path)
    settings = Price(
        closures=[
            Priced(
                recipe=t.candidate.recipe,
                formulation=t.formulation,
                filter=filters.index(t.case.filter),
            )
            for t in closures
        ],
        trajectories=count,
        imported=imported,
        expects_starts=isinstance(first, Simulated) and bool(first.settings.start_shape),
        substeps=config.les.substeps,
        windows=config.evaluation.windows,
        horizon=splits.horizon(split),
        span=splits.span(split),
        **on_device,
    )
    inputs = {
        "dns": list(dns),
        "test": [job for case in cases for job in case.data[split][:count]],
        "models": [t.candidate.training for t in closures if t.candidate.training],
    }
    return Pricing(settings, inputs, outside)
