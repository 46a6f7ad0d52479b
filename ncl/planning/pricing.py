"""Plans the job that sets the closures of one grid, filter and test flow against the ladders."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ncl.config.parts import Part
from ncl.jobs.common import FreeRuns, Published
from ncl.jobs.evaluation import ImportedRange, Price, Priced, PricedForecasts
from ncl.jobs.job import Job
from ncl.jobs.report import PricedLabels
from ncl.planning import costs
from ncl.planning.builder import Assembly
from ncl.planning.cases import Case, Test
from ncl.planning.sources import Imported, Simulated, Source
from ncl.planning.splits import split_of

_SAME_INTERVAL = 0.05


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


def _forecasts(
    assembly: Assembly, case: Case
) -> tuple[PricedForecasts, dict[str, list[Job]], list[str]]:
    """Returns the settings, the inputs, and the paths of imported data."""
    splits = assembly.splits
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
    settings = PricedForecasts(
        filter=case.filter,
        own_filter=splits.own_filters.get(case.filter),
        validation=roles.count("valid"),
        trajectories=roles.count("test"),
        imported=[
            ImportedRange(fingerprint=source.fingerprint, range=(source.first, source.end))
            for source in imported
        ],
        expects_starts=isinstance(first, Simulated) and bool(first.settings.start_shape),
        windows=assembly.config.evaluation.windows,
        horizon=horizon,
        span=span,
        correlation_resolution=splits.correlation_grid(case.flow, case.shape),
    )
    data = [assembly.data(case, role)[index] for role, index, _ in used]
    dns = [
        assembly.jobs["dns", f"{split_of(role, case.flow)}_{index}"]
        for role, index, source in used
        if isinstance(source, Simulated)
    ]
    return settings, {"dns": dns, "data": data}, [str(source.header.path) for source in imported]


def add_pricing(
    assembly: Assembly,
    tests: Sequence[Test],
    runs: FreeRuns | None,
    given: dict[str, Published],
    wall_model_of: Callable[[Test], Part | None],
) -> tuple[PricedLabels, Job]:
    """The `tests` share a grid and a flow. Without free `runs`, they share a filter too."""
    case, closures = tests[0].case, [test for test in tests if test.has_closure]
    if runs:
        runs = runs.model_copy(update={"total": runs.burn_in + runs.samples})
        forecasts, inputs, paths = None, {"test": assembly.data(case, "test")}, list[str]()
    else:
        forecasts, inputs, paths = _forecasts(assembly, case)
    settings = Price(
        closures=[
            Priced(
                recipe=t.candidate.recipe, formulation=t.formulation, wall_model=wall_model_of(t)
            )
            for t in closures
        ],
        substeps=assembly.config.les.substeps,
        forecasts=forecasts,
        runs=runs,
        given=list(given.items()),
        wall_model=wall_model_of(next(test for test in tests if not test.has_closure)),
        ladder_cells=assembly.config.evaluation.ladder_cells if runs else None,
        **assembly.on_device,
    )
    inputs["models"] = [test.candidate.training for test in closures if test.candidate.training]
    label, cost = case.on_flow(case.label), costs.pricing(settings, case.shape)
    job = assembly.add("worth", label, settings, inputs, cost, {}, outside=paths)
    place = {"resolution": case.resolution, "filter": case.filter, "test_flow": case.flow}
    return PricedLabels(**place, rows=[test.labels for test in closures]), job
