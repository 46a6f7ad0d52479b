"""Prices the closures of one grid, filter and test flow, and the ladders, on one device."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncl.closures.building import build_closure
from ncl.closures.weights import load_closure
from ncl.evaluation import ladder
from ncl.evaluation.assessment import les_equation
from ncl.evaluation.averaging import AveragingPeriod
from ncl.evaluation.channel_ladder import ChannelCourse
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.pricing import Course, Pace, Run, price
from ncl.evaluation.snapshots import Snapshots
from ncl.flows.building import build_flow
from ncl.flows.data import Data, open_data
from ncl.jobs.dns import START_COUNT
from ncl.jobs.evaluation import Price, PriceChannel, Priced
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.schemes import SCHEMES
from ncl.stages import channels, hardware
from ncl.stages.context import Context, Progress
from ncl.stages.kept_prices import KeptPrices
from ncl.stages.ladder_starts import STARTS, start_snapshots
from ncl.stages.own_parts import coarsening
from ncl.stages.training import physics_of
from ncl.store.files import write_json


class _Source(NamedTuple):
    """A trajectory's finest store, and the store with the finest fields to start from."""

    store: Data
    snapshots: range
    starts: Data

    def start(self, snapshot: int) -> np.ndarray:
        time = self.store.times[self.snapshots[snapshot]]
        return self.starts.read("u", np.flatnonzero(self.starts.times == time))


def _sources(context: Context[Price]) -> list[_Source | None]:
    """A DNS of an early release kept no finer starts, and is None if the test ones all did."""
    settings, found = context.settings, list[_Source | None]()
    for imported in settings.imported:
        store = open_data(context.outside(imported.fingerprint))
        found.append(_Source(store, range(*imported.range), store))
    folders = context.job.input_folders("dns")
    has_starts = all((folder / STARTS).exists() for folder in folders[settings.validation :])
    for folder in folders:
        store, starts = (
            open_data(folder / "dns.zarr"),
            folder / (STARTS if has_starts else "dns.zarr"),
        )
        found.append(
            _Source(store, range(len(store)), open_data(starts)) if starts.exists() else None
        )
    return found


def _courses(
    context: Context[Price], folders: Sequence[Path], device: torch.device
) -> tuple[Course, Course]:
    """The windows that choose the steps, and those that are scored.

    Without validation data the first test trajectory is set aside, unless it is the only one.
    """
    settings, trajectories = context.settings, [open_data(f / "data.zarr") for f in folders]
    span = settings.span or settings.horizon * float(np.diff(trajectories[-1].times).mean())
    dtype, budget = getattr(torch, settings.precision), hardware.data_budget(context, device)
    data = Snapshots(trajectories, ["u"], device, dtype, budget)
    many, few = (
        data.windows_lasting(span, count, start_snapshots)
        for count in (START_COUNT, settings.windows)
    )
    if len(trajectories) > 1:
        set_aside = max(1, len(trajectories) - settings.trajectories)
        many = many[data.owners(many[:, 0]) < set_aside]
        few = few[data.owners(few[:, 0]) >= set_aside]
    return Course(data, many), Course(data, few, settings.correlation_resolution)


def _equation(
    entry: Priced,
    trained: Iterator[Path],
    flow: NavierStokes,
    device: torch.device,
    dtype: torch.dtype,
) -> Equation:
    torch.manual_seed(0)
    closure = (
        build_closure(entry.recipe, flow) if entry.recipe else load_closure(next(trained), flow)
    )
    return les_equation(flow, closure.to(device, dtype).eval(), entry.formulation)


def _filtering(settings: Price, source: Data, coarse: ladder.Shape) -> ladder.Filtering | None:
    if settings.filter == "face":
        return None
    is_spectral = source.header.attributes.get("dns_scheme") == "spectral"
    if is_spectral and not settings.own_filter:
        return ladder.Filtering(settings.filter, coarse, lambda u: u)
    grid = source.dns_grid or source.flow.grid
    apply = coarsening(settings.filter, settings.own_filter, grid, coarse)
    return ladder.Filtering("none" if is_spectral else "face", grid.shape, apply)


def _ladders(
    context: Context[Price],
    sources: Sequence[_Source],
    courses: tuple[Course, Course],
    lowest_error: float,
    kept: KeptPrices,
    progress: Progress,
) -> dict[str, Any]:
    settings, data, coarse = context.settings, courses[0].data, context.header("data").physics
    stored, fine = sources[-1].store.header, sources[-1].starts.header
    kind = stored.attributes["filter"]
    if kind not in ("none", "face") or np.remainder(stored.shape, coarse.shape).any():
        return {"ladders": {scheme: [] for scheme in SCHEMES}, "finest_start": None}

    def starts(snapshots: np.ndarray) -> Tensor:
        owners = data.owners(snapshots)
        fields = map(_Source.start, [sources[i] for i in owners], snapshots - data.firsts[owners])
        return torch.from_numpy(np.concatenate(list(fields))).to(data.device, data.dtype)

    filtering = _filtering(settings, sources[-1].store, coarse.shape)
    solvers = ladder.Ladder(
        lambda shape: build_flow(coarse.on_grid(shape)), starts, *courses, filtering
    )
    ladders: dict[str, list[Any]] = {}
    for scheme in SCHEMES:
        shapes = ladder.rungs(scheme, coarse.shape, fine.shape, kind == "none")
        rungs = [(scheme, shape, "consistent") for shape in shapes]
        # On data with a divergence, the other formulation has another error without any closure.
        is_used = any(entry.formulation == "inconsistent" for entry in settings.closures)
        if scheme == "staggered" and filtering and is_used:
            rungs.insert(0, (scheme, coarse.shape, "inconsistent"))
        prices = (kept(str(rung), solvers.price, *rung) for rung in rungs)
        ladders[scheme] = ladder.climb(prices, lowest_error)
        progress.tick()
    return {"ladders": ladders, "finest_start": fine.shape}


def _lowest_error(prices: Sequence[Any]) -> float:
    return float(min((found["error_mean"] for found in prices), default=math.inf))


def _in_a_box(
    context: Context[Price], device: torch.device, kept: KeptPrices, progress: Progress
) -> dict[str, Any]:
    settings, sources = context.settings, _sources(context)
    folders = [f for f, s in zip(context.job.input_folders("data"), sources, strict=True) if s]
    tuning, test = _courses(context, folders, device)
    data, trained, prices = test.data, iter(context.job.input_folders("models")), []
    for index, entry in enumerate(settings.closures):
        equation = _equation(entry, trained, data.flow, device, data.dtype)
        run = Run(partial(data.on_device, "u"), partial(fastest_stepper, equation))
        prices.append(kept(f"closure {index}", price, run, Pace(settings.substeps), tuning, test))
        progress.tick()
    usable = [source for source in sources if source]
    ladders = _ladders(context, usable, (tuning, test), _lowest_error(prices), kept, progress)
    has_starts = all((folder / STARTS).exists() for folder in context.job.input_folders("dns"))
    return {
        "closures": prices,
        **ladders,
        "lacks_starts": settings.expects_starts and not has_starts,
        "is_tuned_on_test_data": len(folders) == 1,
    }


def _between_walls(
    context: Context[PriceChannel], device: torch.device, kept: KeptPrices, progress: Progress
) -> dict[str, Any]:
    settings, runs, physics = context.settings, context.settings.runs, physics_of(context, "test")
    flow, trained, prices = build_flow(physics), iter(context.job.input_folders("models")), []
    data = channels.data_statistics(context, "test")
    name, reference = next(iter(channels.ranked_references(data, dict(settings.given)).items()))
    starts = channels.starts(context, "test", runs.spin_up, runs.count, flow, device)
    course = ChannelCourse(
        flow, starts, reference, AveragingPeriod(runs.interval, runs.burn_in, runs.samples)
    )
    for index, entry in enumerate(settings.closures):
        equation = _equation(entry, trained, flow, device, starts.dtype)
        prices.append(kept(f"closure {index}", course.price, equation, settings.substeps))
        progress.tick()
    flows = (
        build_flow(physics.model_copy(update={"shape": grid.shape, "faces": grid.faces}))
        for grid in course.grids(channels.dns_grid(context, "test"))
    )
    finer = (kept(f"staggered {each.grid.shape}", course.price_rung, each) for each in flows)
    rungs = ladder.climb(finer, _lowest_error(prices))
    return {"closures": prices, "ladders": {"staggered": rungs}, "profiles": name}


_WAYS: dict[type, Callable[[Context[Any], torch.device, KeptPrices, Progress], dict[str, Any]]] = {
    Price: _in_a_box,
    PriceChannel: _between_walls,
}


def run(context: Context[Price | PriceChannel]) -> None:
    device = hardware.set_up(context)
    with Progress(context, len(context.settings.closures) + len(SCHEMES)) as progress:
        found = _WAYS[type(context.settings)](context, device, KeptPrices(context), progress)
    write_json(context.output / "worth.json", found)
