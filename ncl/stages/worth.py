"""Prices the closures of one grid and test flow, and the ladders, on one device."""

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
from ncl.evaluation.channel_ladder import ChannelCourse
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.pricing import Course, Pace, Run
from ncl.evaluation.scores import closed
from ncl.evaluation.snapshots import Snapshots
from ncl.flows.building import build_flow
from ncl.flows.data import Data, open_data
from ncl.pipeline.settings import Price, PriceChannel, Priced
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.filters import face_average
from ncl.solver.schemes import SCHEMES
from ncl.stages import channels, hardware
from ncl.stages.context import Context, Progress
from ncl.stages.kept_prices import KeptPrices
from ncl.stages.ladder_starts import STARTS, start_snapshots
from ncl.stages.training import physics_of
from ncl.store.files import write_json


class _Averaged:
    """Some snapshots of a store, as face averages on the grid of `flow`."""

    def __init__(self, store: Data, snapshots: range, flow: NavierStokes) -> None:
        self.store, self.snapshots, self.flow = store, np.array(snapshots), flow
        self.times = store.times[self.snapshots]

    def __len__(self) -> int:
        return len(self.times)

    def __contains__(self, variable: str) -> bool:
        return variable == "u"

    def read(self, variable: str, snapshots: slice | np.ndarray) -> np.ndarray:
        fine = torch.from_numpy(self.store.read(variable, self.snapshots[snapshots]))
        return face_average(fine, self.flow.grid.shape).numpy()


class _Source(NamedTuple):
    """A test trajectory's finest store, and the store with the finest fields to start from."""

    store: Data
    snapshots: range
    starts: Data

    def start(self, snapshot: int) -> np.ndarray:
        time = self.store.times[self.snapshots[snapshot]]
        return self.starts.read("u", np.flatnonzero(self.starts.times == time))


def _sources(context: Context[Price]) -> list[_Source]:
    if imported := context.settings.imported:
        store = open_data(context.outside(imported.fingerprint))
        return [_Source(store, range(*imported.range), store)]
    folders = context.job.input_folders("dns")
    name = STARTS if all((folder / STARTS).exists() for folder in folders) else "dns.zarr"
    pairs = ((open_data(folder / "dns.zarr"), open_data(folder / name)) for folder in folders)
    return [_Source(store, range(len(store)), starts) for store, starts in pairs]


def _course(context: Context[Price], trajectories: Sequence[Any], device: torch.device) -> Course:
    settings = context.settings
    span = settings.span or settings.horizon * float(np.diff(trajectories[0].times).mean())
    dtype, budget = getattr(torch, settings.precision), hardware.data_budget(context, device)
    data = Snapshots(trajectories, ["u"], device, dtype, budget)
    windows = data.windows_lasting(span, settings.windows, start_snapshots)
    return Course(data, windows, settings.correlation_resolution)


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
    return closed(flow, closure.to(device, dtype).eval(), entry.formulation)


def _closures(
    context: Context[Price], device: torch.device, kept: KeptPrices, progress: Progress
) -> list[Any]:
    settings, folders = context.settings, context.job.input_folders("test")
    trained, prices, courses = iter(context.job.input_folders("models")), [], {}
    for index, entry in enumerate(settings.closures):
        if entry.filter not in courses:
            own = folders[entry.filter * settings.trajectories :][: settings.trajectories]
            courses = {
                entry.filter: _course(context, [open_data(f / "data.zarr") for f in own], device)
            }
        course = courses[entry.filter]
        data = course.data
        equation = _equation(entry, trained, data.flow, device, data.dtype)
        run = Run(partial(data.on_device, "u"), partial(fastest_stepper, equation))
        prices.append(kept(f"closure {index}", course.price, run, Pace(settings.substeps)))
        progress.tick()
    return prices


def _ladders(
    context: Context[Price],
    device: torch.device,
    lowest_error: float,
    kept: KeptPrices,
    progress: Progress,
) -> dict[str, Any]:
    coarse, sources = context.header("test").physics, _sources(context)
    stored, fine = sources[0].store.header, sources[0].starts.header
    kind = stored.attributes["filter"]
    if kind not in ("none", "face") or np.remainder(stored.shape, coarse.shape).any():
        return {"ladders": {scheme: [] for scheme in SCHEMES}, "finest_start": None}
    flow = build_flow(coarse)
    course = _course(context, [_Averaged(s.store, s.snapshots, flow) for s in sources], device)
    data = course.data

    def starts(snapshots: np.ndarray) -> Tensor:
        owners = np.searchsorted(data.ends, snapshots, side="right")
        fields = map(_Source.start, [sources[i] for i in owners], snapshots - data.firsts[owners])
        return torch.from_numpy(np.concatenate(list(fields))).to(device, data.dtype)

    def flow_on(shape: ladder.Shape) -> NavierStokes:
        return build_flow(coarse.on_grid(shape))

    ladders: dict[str, list[Any]] = {}
    for scheme in SCHEMES:
        shapes = ladder.rungs(scheme, coarse.shape, fine.shape, kind == "none")
        prices = (
            kept(f"{scheme} {shape}", ladder.price_rung, scheme, shape, flow_on, starts, course)
            for shape in shapes
        )
        ladders[scheme] = ladder.climb(prices, lowest_error)
        progress.tick()
    return {"ladders": ladders, "finest_start": fine.shape}


def _lowest_error(prices: Sequence[Any]) -> float:
    return float(min((price["error_mean"] for price in prices), default=math.inf))


def _in_a_box(
    context: Context[Price], device: torch.device, kept: KeptPrices, progress: Progress
) -> dict[str, Any]:
    prices = _closures(context, device, kept, progress)
    found = {"closures": prices, **_ladders(context, device, _lowest_error(prices), kept, progress)}
    has_starts = all((folder / STARTS).exists() for folder in context.job.input_folders("dns"))
    return {**found, "lacks_starts": context.settings.expects_starts and not has_starts}


def _between_walls(
    context: Context[PriceChannel], device: torch.device, kept: KeptPrices, progress: Progress
) -> dict[str, Any]:
    settings, runs, physics = context.settings, context.settings.runs, physics_of(context, "test")
    flow, trained, prices = build_flow(physics), iter(context.job.input_folders("models")), []
    data = channels.data_statistics(context, "test")
    name, reference = next(iter(channels.ranked_references(data, settings.given).items()))
    starts = channels.starts(context, "test", runs.spin_up, runs.count, flow, device)
    course = ChannelCourse(flow, starts, reference, runs.interval, runs.burn_in, runs.samples)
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
