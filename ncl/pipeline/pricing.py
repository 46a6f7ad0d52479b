"""Plans the job that sets the closures of one grid, filter and test flow against the ladders."""

import math
from collections.abc import Sequence

import numpy as np

from ncl.jobs.common import FreeRuns, Profiles
from ncl.jobs.evaluation import ImportedRange, Price, PriceChannel, Priced
from ncl.jobs.report import PricedLabels
from ncl.pipeline import costs
from ncl.pipeline.assembly import Assembly
from ncl.pipeline.cases import Test
from ncl.pipeline.job import Job
from ncl.pipeline.sources import Imported, Simulated, Source
from ncl.pipeline.splits import split_of

_SAME_INTERVAL = 0.05


def _add(
    assembly: Assembly,
    tests: Sequence[Test],
    settings: Price | PriceChannel,
    data: dict[str, list[Job]],
    outside: Sequence[str] = (),
) -> tuple[PricedLabels, Job]:
    case, closures = tests[0].case, [test for test in tests if test.has_closure]
    models = [test.candidate.training for test in closures if test.candidate.training]
    label, cost = case.on_flow(case.label), costs.pricing(settings, case.shape)
    job = assembly.add(
        "worth", label, settings, {**data, "models": models}, cost, {}, outside=outside
    )
    rows = [test.labels for test in closures]
    place = {"resolution": case.resolution, "filter": case.filter, "test_flow": case.flow}
    return PricedLabels(**place, rows=rows), job


def add_channel_pricing(
    assembly: Assembly, tests: Sequence[Test], runs: FreeRuns, given: dict[str, Profiles]
) -> tuple[PricedLabels, Job]:
    settings = PriceChannel(
        closures=[
            Priced(recipe=test.candidate.recipe, formulation=test.formulation)
            for test in tests
            if test.has_closure
        ],
        substeps=assembly.config.les.substeps,
        runs=runs.model_copy(update={"total": runs.burn_in + runs.samples}),
        given=list(given.items()),
        **assembly.on_device,
    )
    return _add(assembly, tests, settings, {"test": assembly.data(tests[0].case, "test")})


def _is_alike(source: Source, first: Source, horizon: float) -> bool:
    """Whether a trajectory can stand beside the first test one: in its windows, and its rungs."""
    if not (isinstance(source, Imported) and isinstance(first, Imported)):
        return True
    return (
        source.header.attributes["filter"] == first.header.attributes["filter"]
        and source.shape == first.shape
        and math.isclose(source.interval, first.interval, rel_tol=_SAME_INTERVAL)
        and np.ptp(source.times) >= horizon * (1 - 1e-6)
    )


def add_pricing(assembly: Assembly, tests: Sequence[Test]) -> tuple[PricedLabels, Job]:
    """`tests` share a grid, a filter and a flow."""
    config, splits, case = assembly.config, assembly.splits, tests[0].case
    split = split_of("test", case.flow)
    first, horizon, span = splits.sources[split][0], splits.horizon(split), splits.span(split)
    used = [
        (role, index, source)
        for role in ("valid", "test")
        for index, source in enumerate(splits.sources.get(split_of(role, case.flow), []))
        if source is first or _is_alike(source, first, span or horizon * first.interval)
    ]
    roles = [role for role, _, _ in used]
    imported = [source for _, _, source in used if isinstance(source, Imported)]
    settings = Price(
        closures=[
            Priced(recipe=test.candidate.recipe, formulation=test.formulation)
            for test in tests
            if test.has_closure
        ],
        filter=case.filter,
        own_filter=splits.own_filters.get(case.filter),
        validation=roles.count("valid"),
        trajectories=roles.count("test"),
        imported=[
            ImportedRange(fingerprint=source.fingerprint, range=(source.first, source.end))
            for source in imported
        ],
        expects_starts=isinstance(first, Simulated) and bool(first.settings.start_shape),
        substeps=config.les.substeps,
        windows=config.evaluation.windows,
        horizon=horizon,
        span=span,
        correlation_resolution=splits.correlation_grid(case.flow, case.shape),
        **assembly.on_device,
    )
    data = [assembly.data(case, role)[index] for role, index, _ in used]
    dns = [
        assembly.jobs["dns", f"{split_of(role, case.flow)}_{index}"]
        for role, index, source in used
        if isinstance(source, Simulated)
    ]
    paths = [str(source.header.path) for source in imported]
    return _add(assembly, tests, settings, {"dns": dns, "data": data}, paths)
