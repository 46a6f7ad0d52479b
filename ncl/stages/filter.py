"""Derives one coarse trajectory with its commutator, and measures what the filter does."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from ncl.data.loading import FlowData, open_data
from ncl.data.snapshots import spread
from ncl.flows.building import build_flow
from ncl.jobs.dns import Coarsen, CoarsenImported
from ncl.runtime import hardware
from ncl.runtime.context import Context, Progress
from ncl.runtime.dns_facts import dns_facts
from ncl.runtime.own_parts import coarsening
from ncl.runtime.recording import SPECTRUM_SAMPLES
from ncl.solver import diagnostics
from ncl.solver.diagnostics import norm
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import velocity_of
from ncl.solver.profiles import stored_moments
from ncl.store.files import write_json
from ncl.store.layout import shape_label
from ncl.store.trajectory_writer import TrajectoryWriter

_BLOCK_BYTES = 2**21
_INHERITED = ("dns_shape", "dns_faces", "warnings")


def _open_source(context: Context[Coarsen]) -> tuple[FlowData, range]:
    settings = context.settings
    if isinstance(settings, CoarsenImported):
        return open_data(context.outside(settings.fingerprint)), range(*settings.range)
    source = open_data(context.job.input_folders("dns")[0] / settings.store)
    return source, range(len(source))


def _tendency(source: FlowData, block: slice, u: Tensor) -> Tensor:
    """The time derivative of the stored field."""
    if "tendency" in source:
        return torch.from_numpy(source.read("tendency", block))
    resolved = source.flow.project(source.flow.force(u, source.time[block]))
    return (
        resolved + torch.from_numpy(source.read("commutator", block))
        if "commutator" in source
        else resolved
    )


def _shares(
    flow: NavierStokes, u: Tensor, commutator: Tensor | None, tendency: Tensor | None
) -> dict[str, Tensor]:
    def ratio(part: Tensor, whole: Tensor) -> Tensor:
        size, of_whole = (norm(velocity_of(field), flow.grid) for field in (part, whole))
        return size / of_whole.clamp_min(torch.finfo(whole.dtype).tiny)

    shares = {
        "divergence": diagnostics.relative_divergence(u, flow.grid),
        "divergent_part": ratio(u - flow.project(u), u),
    }
    if commutator is not None and tendency is not None:
        shares["commutator_divergent_part"] = ratio(
            commutator - flow.project(commutator), commutator
        )
        shares["commutator_share"] = ratio(commutator, tendency)
    return shares


def run(context: Context[Coarsen]) -> None:
    hardware.set_up(context)
    settings = context.settings
    source, snapshots = _open_source(context)
    header, flow, kind = source.header, build_flow(settings.physics), settings.filter
    shape, unfiltered = flow.grid.shape, header.attributes["filter"] == "none"
    has_target = unfiltered or "tendency" in source or "commutator" in source
    own = settings.own_filter.part if settings.own_filter else None
    filtering = coarsening(kind, own, source.flow.grid, shape)

    is_unchanged = header.shape == shape and not unfiltered

    def coarsen(field: Tensor) -> Tensor:
        return field if is_unchanged else filtering(field)

    variables = ["u", "commutator"] if has_target else ["u"]
    # Only a compact DNS holds the commutator itself.
    is_shared = (
        is_unchanged and "commutator" in source and not isinstance(settings, CoarsenImported)
    )
    times = source.times[snapshots.start : snapshots.stop]
    writer = TrajectoryWriter(
        context.output / "data.zarr",
        times,
        shape,
        header.dtype,
        [] if is_shared else variables,
        scalars=len(flow.scalars),
    )
    for name in variables if is_shared else []:
        writer.share(name, header)
    sampled = spread(np.array(snapshots), SPECTRUM_SAMPLES)
    sums: dict[str, float] = defaultdict(float)
    spectra, moments, fine_moments = [], [], []
    size = max(1, _BLOCK_BYTES // (math.prod(source.flow.state_shape) * header.dtype.itemsize))
    with Progress(context, len(snapshots)) as progress:
        for start in snapshots[::size]:
            block = slice(start, min(start + size, snapshots.stop))
            fine = torch.from_numpy(source.read("u", block))
            u = coarsen(fine)
            tendency = coarsen(_tendency(source, block, fine)) if has_target else None
            t = source.time[block]
            commutator = None if tendency is None else tendency - flow.project(flow.force(u, t))
            fields = [field.numpy() for field in (u, commutator) if field is not None]
            for snapshot in zip(*fields, strict=True):
                writer.append(dict(zip(variables, snapshot, strict=True)))

            moments.append(stored_moments(u, flow, t).numpy())
            if "dns_moments" in source:
                fine_moments.append(source.read("dns_moments", block))
            elif unfiltered:
                fine_moments.append(
                    stored_moments(fine, source.flow, t, is_unfiltered=True).numpy()
                )
            shares = _shares(flow, u, commutator, tendency)
            if unfiltered or "dns_energy" in source:
                whole = (
                    diagnostics.energy(fine, source.flow.grid)
                    if unfiltered
                    else torch.from_numpy(source.read("dns_energy", block))
                )
                shares["resolved_energy"] = diagnostics.energy(u, flow.grid) / whole
            for name, values in shares.items():
                sums[name] += values.double().sum().item()
            for index in sampled[(sampled >= block.start) & (sampled < block.stop)]:
                spectra.append(
                    diagnostics.spectrum(u[index - start][None], flow.grid)[1][0].numpy()
                )
            progress(block.stop - snapshots.start)

    kept = {key: value for key, value in header.attributes.items() if key in _INHERITED}
    attributes = {**settings.physics.attributes(), **kept}
    if moments[0].size:
        places = "mean_field" if flow.grid.body else "y"
        writer.add("moments", np.concatenate(moments), ["time", "moment", places])
    if fine_moments and fine_moments[0].size:
        writer.add("dns_moments", np.concatenate(fine_moments), ["time", "moment", "dns_y"])
        attributes = {"dns_shape": header.shape, "dns_faces": header.physics.faces, **attributes}
    provenance = {**context.provenance(), "source": header.attributes["provenance"]}
    writer.finish(
        {**attributes, "filter": kind, "fingerprint": context.job.key, "provenance": provenance}
    )
    analysis = {
        "filter": kind,
        "grid": shape_label(shape),
        **{name: total / len(snapshots) for name, total in sums.items()},
        "spectrum": np.mean(spectra, 0)[: diagnostics.highest_full_shell(flow.grid) + 1].tolist(),
        "dns": dns_facts(source),
        "dns_spectrum": _dns_spectrum(source),
        "warnings": attributes.get("warnings", []),
    }
    write_json(context.output / "analysis.json", analysis)


def _dns_spectrum(source: FlowData) -> list[float] | None:
    if "dns_spectrum" not in source or not (grid := source.dns_grid):
        return None
    return source.read("dns_spectrum")[: diagnostics.highest_full_shell(grid) + 1].tolist()
