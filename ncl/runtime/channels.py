"""Where a job's free runs start, and the profiles that it holds them against."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.closures.building import make_closure
from ncl.config.channel import DNS, FILTERED_DNS
from ncl.config.schema import SPLITS
from ncl.data.loading import FlowData, open_data
from ncl.data.snapshots import spread
from ncl.errors import InputError
from ncl.evaluation import bodies, channel
from ncl.evaluation.references import AnyReference, Reference
from ncl.evaluation.stations import Stations
from ncl.flows.building import build_wall_model
from ncl.flows.scalar_starts import with_scalars
from ncl.jobs.common import FreeRuns, Profiles, Published, SpinUp
from ncl.jobs.settings import CoarseRun
from ncl.jobs.training import ProfileTarget, Train
from ncl.runtime.context import Context
from ncl.runtime.initial_fields import named_start
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import LES
from ncl.solver.simulation import Simulation
from ncl.store.layout import shape_label

# A C_s of 0.11, in three dimensions.
_SPIN_UP_CONSTANT = 0.0635
_MOMENTS = ("dns_moments", "moments")


def _data(context: Context[CoarseRun], role: str) -> list[FlowData]:
    return [open_data(folder / "data.zarr") for folder in context.job.input_folders(role)]


def _spun_up(stated: SpinUp, flow: NavierStokes, seed: tuple[int, ...], **place: Any) -> Tensor:
    u = named_start(stated.initial, flow, seed, **place)
    u = flow.project(with_scalars(u, flow.grid, stated.scalar_starts, seed))
    equation: NavierStokes | LES = flow
    if stated.wall_model:
        closure = make_closure("smagorinsky", flow, constant=_SPIN_UP_CONSTANT).to(u)
        equation = LES(flow, closure, build_wall_model(stated.wall_model, flow))
    try:
        return Simulation(equation, u, stated.cfl, t=-stated.burn_in).field_after(stated.burn_in)
    except InputError:
        raise InputError("the run that makes the start has blown up. Lower dns.cfl.") from None


def starts(
    context: Context[CoarseRun],
    role: str,
    spin_up: SpinUp | None,
    count: int,
    flow: NavierStokes,
    device: torch.device,
) -> tuple[Tensor, np.ndarray]:
    """Snapshots of the role's trajectories, the first ones first, or else spun-up fields.

    It also returns their times. A spin-up ends at the time 0, as the burn-in of a DNS does.
    """
    dtype = getattr(torch, context.settings.precision)
    if spin_up:
        seeds = ((spin_up.seed, SPLITS.index(role), index) for index in range(count))
        fields = [_spun_up(spin_up, flow, seed, dtype=dtype, device=device) for seed in seeds]
        return torch.cat(fields), np.zeros(count)
    data = _data(context, role)
    each = -(-count // len(data))
    places = [(one, index) for one in data for index in spread(np.arange(len(one)), each)]
    chosen = [places[number] for number in spread(np.arange(len(places)), count)]
    u = np.concatenate([one.read("u", slice(index, index + 1)) for one, index in chosen])
    return torch.from_numpy(u).to(device, dtype), np.array([one.times[i] for one, i in chosen])


def data_statistics(
    context: Context[CoarseRun], role: str
) -> dict[str, tuple[dict[str, Any], NavierStokes]]:
    """Those of the DNS, where they are known, and of the filtered data; each with its flow."""
    data, found = _data(context, role), dict[str, tuple[dict[str, Any], NavierStokes]]()
    if data and data[0].flow.grid.body:
        flow, duration = data[0].flow, min(float(np.ptp(one.times)) for one in data)
        own, loads = (channel.stacked([d.read(name) for d in data]) for name in _MOMENTS[::-1])
        statistics = bodies.statistics(own, flow, duration, loads)
        return {FILTERED_DNS: ({**statistics, "resolution": shape_label(flow.grid.shape)}, flow)}
    for name, variable in zip((DNS, FILTERED_DNS), _MOMENTS, strict=True):
        if not data or not all(variable in trajectory for trajectory in data):
            continue
        flow, fine = data[0].flow, data[0].dns_grid
        if name == DNS and fine:
            flow = replace(flow, grid=fine)
        # Imported trajectories may have been filtered from different grids.
        runs = [d.read(variable) for d in data if name != DNS or d.dns_grid == fine]
        duration = min(float(np.ptp(trajectory.times)) for trajectory in data)
        unfiltered = found[DNS][0] if DNS in found else None
        statistics = channel.statistics(channel.stacked(runs), flow, duration, unfiltered)
        found[name] = {**statistics, "resolution": shape_label(flow.grid.shape)}, flow
    return found


def dns_grid(context: Context[CoarseRun], role: str) -> Grid | None:
    return next((data.dns_grid for data in _data(context, role)), None)


def _of_data(statistics: Mapping[str, Any], flow: NavierStokes, runs: FreeRuns) -> AnyReference:
    if flow.grid.body:
        return Stations.of(statistics, flow.grid)
    return replace(Reference.of(statistics), over_rows=runs.over_rows)


def _of_table(table: Published, runs: FreeRuns) -> AnyReference:
    if isinstance(table, Profiles):
        return Reference(**dict(table), over_rows=runs.over_rows)
    return Stations(table.curves)


def ranked_references(
    data: Mapping[str, tuple[dict[str, Any], NavierStokes]],
    given: Mapping[str, Published],
    runs: FreeRuns,
) -> dict[str, AnyReference]:
    """`data` are the `data_statistics`. The first reference ranks the runs."""
    known = {name: _of_data(found, flow, runs) for name, (found, flow) in data.items()}
    known |= {name: _of_table(table, runs) for name, table in given.items()}
    ranked = (name for name in (runs.reference, DNS, *given, FILTERED_DNS) if name in known)
    return {name: known[name] for name in ranked}


def reference(context: Context[Train], target: ProfileTarget) -> AnyReference:
    if target.given:
        return _of_table(target.given, target.runs)
    statistics, flow = data_statistics(context, "train")[target.name]
    if statistics["state"] == "laminar" and not flow.grid.body:
        raise InputError(
            "the training data went laminar, and have no profiles to train on. "
            "Raise flow.reynolds or flow.rayleigh, flow.lengths or the noise of flow.initial."
        )
    return _of_data(statistics, flow, target.runs)
