"""What a DNS keeps: filtered snapshots, and a few measures of the whole field."""

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ncl.data.snapshots import spread
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.jobs.dns import Simulate
from ncl.kernels.graphs import Graphed, Readback
from ncl.runtime.context import Context
from ncl.runtime.dns_facts import judge_resolution
from ncl.runtime.ladder_starts import LadderStarts
from ncl.runtime.own_parts import coarsening
from ncl.solver import diagnostics
from ncl.solver.equations import NavierStokes
from ncl.solver.profiles import stored_moments
from ncl.solver.steppers import Stepper
from ncl.store.checkpoint import State
from ncl.store.layout import shape_label
from ncl.store.trajectory_writer import TrajectoryWriter

log = logging.getLogger(__name__)
SPECTRUM_SAMPLES, _BUDGET_SAMPLES = 16, 201
# The share by which a compact store may round. Within its range, float16 rounds by 5e-4 at most.
_LARGEST_ROUNDING = 1e-2
_SNAPSHOTS_IN_FLIGHT = 4


class Recorder:
    """Filters snapshots on the device, and writes them from another thread."""

    def __init__(
        self,
        context: Context[Simulate],
        flow: NavierStokes,
        stepper: Stepper,
        resumed: State | None,
    ) -> None:
        settings, saved = context.settings, resumed.arrays if resumed else {}
        grid = self.grid = flow.grid
        self.context, self.flow, self.stepper = context, flow, stepper
        self.times = np.arange(settings.snapshots) * settings.save_interval
        self.count = resumed.values["snapshots"] if resumed else 0
        self.energy = saved.get("energy", np.zeros(len(self.times))).copy()
        self.spectra, self.budget = (list(saved.get(name, [])) for name in ("spectra", "budget"))
        self.moments = list(saved.get("moments", []))[: self.count]
        self.spectrum_samples, self.budget_samples = (
            spread(np.arange(len(self.times)), n) for n in (SPECTRUM_SAMPLES, _BUDGET_SAMPLES)
        )
        self.targets = {"dns.zarr": ("face", settings.store_shape)}
        # The user's own come last, as `_filter` gives them.
        for kind, shape in sorted(
            settings.extra_filters, key=lambda e: e[0] in settings.own_filters
        ):
            self.targets[f"{kind}_{shape_label(shape)}.zarr"] = (kind, shape)
        self._built_in = [t for t in self.targets.values() if t[0] not in settings.own_filters]
        self._own = [
            coarsening(kind, settings.own_filters[kind], grid, shape)
            for kind, shape in self.targets.values()
            if kind in settings.own_filters
        ]
        self._variables = ("u", "commutator" if settings.compact else "tendency")
        shapes = [shape for _, shape in self.targets.values() if settings.compact]
        self._coarse_flows = [build_flow(settings.physics.on_grid(shape)) for shape in shapes]
        self.writers = [
            TrajectoryWriter(
                *(context.output / name, self.times, shape, settings.precision, self._variables),
                written=self.count,
                scalars=len(flow.scalars),
                halved=["commutator"],
            )
            for name, (_, shape) in self.targets.items()
        ]
        self._starts = LadderStarts(context, self.times, resumed)
        # A graph would keep its scratch memory, which a large grid cannot spare and does not need.
        self._filtered = Graphed(self._filter, stepper.state.device, enabled=grid.cells <= 2**24)
        self._thread = ThreadPoolExecutor(1)
        self._queued: deque[Future[None]] = deque()

    def _filter(self) -> list[Tensor]:
        stepper = self.stepper
        filtered = stepper.filtered(self._built_in)
        filtered += [torch.cat([own(stepper.u), own(stepper.tendency())]) for own in self._own]
        moments = stored_moments(stepper.state, self.flow, stepper.clock.now, is_unfiltered=True)
        parts = self._compacted(filtered) if self.context.settings.compact else filtered
        return [stepper.energy(), moments, *parts]

    def _compacted(self, filtered: list[Tensor]) -> list[Tensor]:
        """Gives each store's `u` and halved commutator, and last the shares that were rounded."""
        fields, shares = [], []
        for flow, pair in zip(self._coarse_flows, filtered, strict=True):
            u, tendency = pair.split(1)
            commutator = tendency - flow.project(flow.force(u, self.stepper.clock.now))
            halved = commutator.half()
            fields += [u, halved]
            shares.append((halved - commutator).norm() / (tendency.norm() + commutator.norm()))
        return [*fields, torch.stack(shares)]

    def _measure_budget(self) -> Tensor:
        """Convection conserves energy, so the power is what the dissipation does not explain."""
        dissipation = self.stepper.dissipation()
        growth = diagnostics.inner(self.stepper.u, self.stepper.tendency(), self.grid)
        return torch.cat([dissipation, growth + dissipation])

    def record(self) -> None:
        parts, spectrum, budget = [Readback(tensor) for tensor in self._filtered()], None, None
        if self.count in self.spectrum_samples:
            spectrum = Readback(diagnostics.spectrum(self.stepper.u, self.grid)[1])
        if self.count in self.budget_samples:
            budget = Readback(self._measure_budget())
        self._starts.record(self.count, self.stepper)
        self._queued.append(self._thread.submit(self._write, self.count, parts, spectrum, budget))
        self.count += 1
        self._drain(leave=_SNAPSHOTS_IN_FLIGHT)

    def _write(
        self, index: int, parts: list[Readback], spectrum: Readback | None, budget: Readback | None
    ) -> None:
        energy, moments, *batches = (part.get().numpy() for part in parts)
        if self.context.settings.compact and (batches.pop() > _LARGEST_ROUNDING).any():
            raise InputError(
                "dns.compact: the commutator lies outside the range of float16. Turn that off, or "
                "state the flow in units in which its speeds and lengths are near 1."
            )
        self.energy[index] = energy.item()
        self.moments.extend(moments.copy())
        if spectrum is not None:
            self.spectra.append(spectrum.get()[0].double().numpy())
        if budget is not None:
            self.budget.append([self.times[index], *budget.get().tolist()])
        fields = (field for batch in batches for field in batch)
        for writer in self.writers:
            writer.append({name: next(fields) for name in self._variables})

    def _drain(self, leave: int) -> None:
        while len(self._queued) > leave:
            self._queued.popleft().result()

    def flush(self) -> dict[str, np.ndarray]:
        """Put every snapshot so far on disk, and return what else a checkpoint needs."""
        self._drain(leave=0)
        for writer in self.writers:
            writer.flush()
        samples = {name: np.array(getattr(self, name)) for name in ("spectra", "budget", "moments")}
        return {"energy": self.energy, **samples, **self._starts.flush()}

    def finish(self) -> None:
        self.flush()
        self._thread.shutdown()
        self._starts.finish()
        settings = self.context.settings
        moments, spectrum = np.array(self.moments), np.mean(self.spectra, 0)
        shell = self.stepper.highest_full_shell
        resolution = judge_resolution(settings, self.flow, spectrum, shell, moments)
        for warning in resolution["warnings"]:
            log.warning("%s", warning)
        for writer, (name, (kind, shape)) in zip(self.writers, self.targets.items(), strict=True):
            writer.add("dns_energy", self.energy, ["time"])
            if moments.size:
                writer.add("dns_moments", moments, ["time", "moment", "dns_y"])
            writer.add("dns_spectrum", spectrum, ["wavenumber"])
            writer.add("spectrum_time", self.times[self.spectrum_samples], ["spectrum_time"])
            writer.add("dns_spectra", np.array(self.spectra), ["spectrum_time", "wavenumber"])
            columns = zip(
                ("budget_time", "dns_dissipation", "dns_power"),
                np.transpose(self.budget),
                strict=True,
            )
            for variable, values in columns:
                writer.add(variable, values, ["budget_time"])
            writer.finish(
                {
                    **settings.physics.on_grid(shape).attributes(),
                    **resolution,
                    "filter": settings.stored_filter if name == "dns.zarr" else kind,
                    "dns_shape": settings.physics.shape,
                    "dns_scheme": settings.scheme,
                    "fingerprint": f"{self.context.job.key}/{name}",
                    "provenance": self.context.provenance(),
                }
            )
