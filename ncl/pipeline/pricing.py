"""Plans the job that sets the closures of one grid and test flow against the ladders."""

from collections.abc import Sequence

from ncl.pipeline import costs
from ncl.pipeline.assembly import Assembly
from ncl.pipeline.cases import Test
from ncl.pipeline.job import Job
from ncl.pipeline.settings import (
    FreeRuns,
    ImportedRange,
    Price,
    PriceChannel,
    Priced,
    PricedLabels,
    Profiles,
)
from ncl.pipeline.sources import Imported, Simulated
from ncl.pipeline.splits import split_of
from ncl.store.layout import shape_label


def _add(
    assembly: Assembly,
    tests: Sequence[Test],
    settings: Price | PriceChannel,
    data: dict[str, list[Job]],
    outside: str | None = None,
) -> tuple[PricedLabels, Job]:
    case, closures = tests[0].case, [test for test in tests if test.has_closure]
    models = [test.candidate.training for test in closures if test.candidate.training]
    label, cost = case.on_flow(shape_label(case.shape)), costs.pricing(settings, case.shape)
    job = assembly.add(
        "worth", label, settings, {**data, "models": models}, cost, {}, outside=outside
    )
    rows = [test.labels for test in closures]
    return PricedLabels(resolution=case.resolution, test_flow=case.flow, rows=rows), job


def add_channel_pricing(
    assembly: Assembly, tests: Sequence[Test], runs: FreeRuns, given: dict[str, Profiles]
) -> tuple[PricedLabels, Job]:
    settings = PriceChannel(
        closures=[
            Priced(recipe=test.candidate.recipe, formulation=test.formulation, filter=0)
            for test in tests
            if test.has_closure
        ],
        substeps=assembly.config.les.substeps,
        runs=runs.model_copy(update={"total": runs.burn_in + runs.samples}),
        given=given,
        **assembly.on_device,
    )
    return _add(assembly, tests, settings, {"test": assembly.data(tests[0].case, "test")})


def add_pricing(assembly: Assembly, tests: Sequence[Test]) -> tuple[PricedLabels, Job]:
    """`tests` share a grid and a flow. Of imported data, the first test trajectory is used."""
    config, splits, case = assembly.config, assembly.splits, tests[0].case
    split, closures = split_of("test", case.flow), [test for test in tests if test.has_closure]
    cases, (first, *_) = list(dict.fromkeys(test.case for test in tests)), splits.sources[split]
    count, dns, imported, outside = len(splits.sources[split]), [], None, None
    if isinstance(first, Imported):
        imported = ImportedRange(fingerprint=first.fingerprint, range=(first.first, first.end))
        count, outside = 1, str(first.header.path)
    else:
        dns = [assembly.jobs["dns", f"{split}_{index}"] for index in range(count)]
    settings = Price(
        closures=[
            Priced(recipe=t.candidate.recipe, formulation=t.formulation, filter=cases.index(t.case))
            for t in closures
        ],
        trajectories=count,
        imported=imported,
        expects_starts=isinstance(first, Simulated) and bool(first.settings.start_shape),
        substeps=config.les.substeps,
        windows=config.evaluation.windows,
        horizon=splits.horizon(split),
        span=splits.span(split),
        correlation_resolution=splits.correlation_grid(case.shape),
        **assembly.on_device,
    )
    data = [job for own in cases for job in assembly.data(own, "test")[:count]]
    return _add(assembly, tests, settings, {"dns": dns, "test": data}, outside)
