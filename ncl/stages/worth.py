"""Prices the closures of one grid, filter and test flow, and the ladders, on one device."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.closures.building import build_closure, make_closure
from ncl.closures.weights import load_closure
from ncl.config.channel import FILTERED_DNS
from ncl.config.closures import fitted_closures
from ncl.config.parts import Part
from ncl.data.loading import FlowData, open_data
from ncl.data.snapshots import Snapshots
from ncl.evaluation.averaging import AveragingPeriod
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.worth import ladder
from ncl.evaluation.worth.classical import ClassicalLadder, Kind
from ncl.evaluation.worth.free_runs import FreeRunEnsemble
from ncl.evaluation.worth.pricing import Solver, TimeStep, Windows, price
from ncl.flows.building import build_flow, build_wall_model
from ncl.jobs.common import FreeRuns, Shape
from ncl.jobs.dns import START_COUNT
from ncl.jobs.evaluation import Price, PricedForecasts
from ncl.runtime import channels, hardware
from ncl.runtime.context import Context, Progress
from ncl.runtime.kept_prices import KeptPrices
from ncl.runtime.ladder_starts import STARTS, start_snapshots
from ncl.runtime.own_parts import coarsening
from ncl.runtime.training import physics_of
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.les import LES, les_equation
from ncl.store.files import write_json

# A ladder prices each rung only when it is asked for. None stands for a grid that it skips.
_Ladders: TypeAlias = Mapping[str, Iterable[dict[str, Any] | None]]

# Of the memory for data. The finest rungs need the rest.
_SHARE_FOR_STARTS = 0.1


class _Scoring(NamedTuple):
    """How the runs of one job are priced. `facts` are what the report should know."""

    flow: NavierStokes
    price: Callable[[Equation], dict[str, Any]]
    ladders: _Ladders
    facts: dict[str, Any]


class _Source(NamedTuple):
    """A trajectory's finest store, and the store with the finest fields to start from."""

    store: FlowData
    snapshots: range
    starts: FlowData

    def start(self, snapshot: int) -> np.ndarray:
        time = self.store.times[self.snapshots[snapshot]]
        return self.starts.read("u", np.flatnonzero(self.starts.times == time))


def _sources(context: Context[Price], settings: PricedForecasts) -> list[_Source | None]:
    """A DNS of an early release kept no finer starts, and is None if the test ones all did."""
    found = list[_Source | None]()
    for imported in settings.imported:
        store = open_data(context.outside(imported.fingerprint))
        found.append(_Source(store, range(*imported.range), store))
    folders = context.job.input_folders("dns")
    has_starts = all((folder / STARTS).exists() for folder in folders[settings.validation :])
    for folder in folders:
        store, path = (
            open_data(folder / "dns.zarr"),
            folder / (STARTS if has_starts else "dns.zarr"),
        )
        found.append(_Source(store, range(len(store)), open_data(path)) if path.exists() else None)
    return found


def _windows(data: Snapshots, settings: PricedForecasts) -> tuple[Windows, Windows]:
    """Returns the windows that choose the steps, and those that are scored.

    Without validation data the first test trajectory is set aside, unless it is the only one.
    """
    span = settings.span or settings.horizon * float(np.diff(data.trajectories[-1].times).mean())
    many = data.windows_lasting(span, START_COUNT, start_snapshots)
    few = data.windows_lasting(span, settings.windows, start_snapshots)
    if len(data.trajectories) > 1:
        set_aside = max(1, len(data.trajectories) - settings.trajectories)
        many = many[data.owners(many[:, 0]) < set_aside]
        few = few[data.owners(few[:, 0]) >= set_aside]
    return Windows(data, many), Windows(data, few, settings.correlation_resolution)


def _filtering(settings: PricedForecasts, dns: FlowData, coarse: Shape) -> ladder.Filtering | None:
    if settings.filter == "face":
        return None
    is_spectral = dns.header.attributes.get("dns_scheme") == "spectral"
    if is_spectral and not settings.own_filter:
        return ladder.Filtering(settings.filter, coarse, lambda u: u)
    grid = dns.dns_grid or dns.flow.grid
    apply = coarsening(settings.filter, settings.own_filter, grid, coarse)
    return ladder.Filtering("none" if is_spectral else "face", grid.shape, apply)


def _ladders(
    context: Context[Price],
    settings: PricedForecasts,
    sources: Sequence[_Source],
    kept: KeptPrices,
    *windows: Windows,
) -> tuple[_Ladders, Shape | None]:
    """Returns the ladders, and the finest grid that the data can start."""
    (tuning, test), coarse = windows, context.header("data").physics
    data, stored, fine = test.data, sources[-1].store.header, sources[-1].starts.header
    kind = stored.attributes["filter"]
    if kind not in ("none", "face") or np.remainder(stored.shape, coarse.shape).any():
        return {}, None

    field_bytes = data.field_shape[0] * math.prod(fine.shape) * data.dtype.itemsize

    # Every trial of a step or a constant starts from the same few fields.
    @lru_cache(int(_SHARE_FOR_STARTS * hardware.data_budget(context, data.device) / field_bytes))
    def start(snapshot: int) -> Tensor:
        [owner] = data.owners(np.array([snapshot]))
        field = sources[owner].start(snapshot - data.firsts[owner])
        return torch.from_numpy(field).to(data.device, data.dtype)

    def starts(snapshots: np.ndarray) -> Tensor:
        return torch.cat(list(map(start, snapshots.tolist())))

    filtering = _filtering(settings, sources[-1].store, coarse.shape)
    solvers = ladder.Ladder(
        lambda shape: build_flow(coarse.on_grid(shape)), starts, tuning, test, filtering
    )

    def shapes(scheme: str) -> list[Shape]:
        return ladder.rungs(scheme, coarse.shape, fine.shape, kind == "none")

    def plain(scheme: str) -> Iterator[dict[str, Any] | None]:
        rungs = [(shape, "consistent") for shape in shapes(scheme)]
        # On data with a divergence, the other formulation has another error without any closure.
        formulations = {closure.formulation for closure in context.settings.closures}
        if scheme == "staggered" and filtering and "inconsistent" in formulations:
            rungs.insert(0, (coarse.shape, "inconsistent"))
        for shape, formulation in rungs:
            yield kept(f"{scheme} {shape} {formulation}", solvers.price, scheme, shape, formulation)

    def closed(kind: Kind, shape: Shape) -> LES:
        flow = solvers.flow_on(shape)
        return LES(flow, make_closure(kind.closure, flow).to(data.device, data.dtype))

    classical = ClassicalLadder(
        [Kind(name) for name in fitted_closures(coarse)], closed, solvers.rung
    )
    ladders = {
        "staggered": plain("staggered"),
        "spectral": plain("spectral"),
        "classical": classical.prices(shapes("staggered"), kept),
    }
    return ladders, fine.shape


def _on_forecasts(
    context: Context[Price], stated: PricedForecasts, device: torch.device, kept: KeptPrices
) -> _Scoring:
    settings, sources = context.settings, _sources(context, stated)
    folders = [f for f, s in zip(context.job.input_folders("data"), sources, strict=True) if s]
    dtype, budget = getattr(torch, settings.precision), hardware.data_budget(context, device)
    data = Snapshots([open_data(f / "data.zarr") for f in folders], ["u"], device, dtype, budget)
    tuning, test = _windows(data, stated)

    def of_closure(equation: Equation) -> dict[str, Any]:
        solver = Solver(partial(data.on_device, "u"), partial(fastest_stepper, equation))
        return price(solver, TimeStep(settings.substeps), tuning, test)

    ladders, finest = _ladders(context, stated, list(filter(None, sources)), kept, tuning, test)
    has_starts = all((folder / STARTS).exists() for folder in context.job.input_folders("dns"))
    facts = {
        "finest_start": finest,
        "lacks_starts": stated.expects_starts and not has_starts,
        "is_tuned_on_test_data": len(folders) == 1,
    }
    return _Scoring(data.flow, of_closure, ladders, facts)


def _on_profiles(
    context: Context[Price], runs: FreeRuns, device: torch.device, kept: KeptPrices
) -> _Scoring:
    settings, physics = context.settings, physics_of(context, "test")
    flow, data = build_flow(physics), channels.data_statistics(context, "test")
    references = channels.ranked_references(data, dict(settings.given), runs)
    name, reference = next(iter(references.items()))
    starts, times = channels.starts(context, "test", runs.spin_up, runs.count, flow, device)
    period = AveragingPeriod(runs.interval, runs.burn_in, runs.samples, times)
    is_filtered = runs.reference == FILTERED_DNS
    ensemble = FreeRunEnsemble(flow, starts, reference, period, is_filtered, settings.ladder_cells)
    grids = {grid.shape: grid for grid in ensemble.grids(channels.dns_grid(context, "test"))}
    # Where the experiment has no slip, its classical rival may still take a wall model.
    wall_model = settings.wall_model or Part(kind="equilibrium", options={})
    walls = [wall_model.kind] if settings.wall_model else [None, wall_model.kind]

    def flow_on(shape: Shape) -> NavierStokes:
        return build_flow(physics.model_copy(update={"shape": shape, "faces": grids[shape].faces}))

    def plain(shape: Shape) -> dict[str, Any] | None:
        flow = flow_on(shape)
        stress = build_wall_model(settings.wall_model, flow)
        return ensemble.price_rung(les_equation(flow, None, wall_model=stress))

    def closed(kind: Kind, shape: Shape) -> LES:
        flow = flow_on(shape)
        stress = build_wall_model(wall_model, flow) if kind.wall_model else None
        return LES(flow, make_closure(kind.closure, flow).to(starts), stress)

    kinds = [Kind(closure, wall) for closure in fitted_closures(physics) for wall in walls]
    # A fit takes four free runs or more, so a large rung keeps the constant before it.
    classical = ClassicalLadder(kinds, closed, ensemble.rung, ensemble.large_cells)
    ladders: _Ladders = {
        "staggered": (kept(f"staggered {shape}", plain, shape) for shape in grids),
        "classical": classical.prices([*grids], kept),
    }
    of_closure = partial(ensemble.price, substeps=settings.substeps)
    return _Scoring(flow, of_closure, ladders, {"profiles": name})


def run(context: Context[Price]) -> None:
    device, settings, kept = hardware.set_up(context), context.settings, KeptPrices(context)
    if settings.forecasts:
        scoring = _on_forecasts(context, settings.forecasts, device, kept)
    else:
        assert settings.runs
        scoring = _on_profiles(context, settings.runs, device, kept)
    flow, trained, prices, ladders = scoring.flow, iter(context.job.input_folders("models")), [], {}
    with Progress(context, len(settings.closures) + len(scoring.ladders)) as progress:
        for index, entry in enumerate(settings.closures):
            torch.manual_seed(0)
            recipe = entry.recipe
            closure = build_closure(recipe, flow) if recipe else load_closure(next(trained), flow)
            closure = closure.to(device, getattr(torch, settings.precision)).eval()
            wall_model = build_wall_model(entry.wall_model, flow)
            equation = les_equation(flow, closure, entry.formulation, wall_model)
            prices.append(kept(f"closure {index}", scoring.price, equation))
            progress.tick()
        lowest_error = min((found["error_mean"] for found in prices), default=math.inf)
        for scheme, rungs in scoring.ladders.items():
            ladders[scheme] = ladder.climb(rungs, lowest_error)
            progress.tick()
    found = {"closures": prices, "ladders": ladders, **scoring.facts}
    write_json(context.output / "worth.json", found)
