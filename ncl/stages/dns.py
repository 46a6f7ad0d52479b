"""Simulates one trajectory, and streams its filtered velocity and tendency to zarr."""

import logging
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.snapshots import spread
from ncl.flows.building import build_flow
from ncl.flows.initial import random_field
from ncl.kernels.graphs import Graphed, Readback
from ncl.pipeline.settings import RandomStart, Simulate
from ncl.solver import diagnostics
from ncl.solver.equations import NavierStokes
from ncl.solver.filters import FILTERS
from ncl.solver.grid import Grid
from ncl.solver.simulation import Simulation, check_bounded
from ncl.solver.stepping import Stepper
from ncl.stages import hardware
from ncl.stages.context import Context, Progress
from ncl.store.checkpoint import State
from ncl.store.layout import shape_label
from ncl.store.trajectory import Trajectory, TrajectoryWriter

log = logging.getLogger(__name__)
SPECTRUM_SAMPLES = 16
# A resolved DNS dissipates less than this share of its energy in its last octave of wavenumbers.
LARGEST_TAIL = 0.05
_VARIABLES = ("u", "tendency")
_SNAPSHOTS_IN_FLIGHT = 4


def initial_field(context: Context[Simulate], flow: NavierStokes, device: torch.device) -> Tensor:
    settings = context.settings
    initial, dtype = settings.initial, getattr(torch, settings.precision)
    common: dict[str, Any] = {"seed": settings.seed, "dtype": dtype, "device": device}
    if isinstance(initial, RandomStart):
        return random_field(flow.grid, **dict(initial), **common)
    stored = Trajectory(context.outside(initial.snapshot)).read("u", slice(0, 1))
    u = flow.project(torch.from_numpy(stored).to(device, dtype))
    energy = initial.perturbation**2 * diagnostics.energy(u).item()
    return u + random_field(
        flow.grid, peak_wavenumber=initial.peak_wavenumber, energy=energy, **common
    )


def tail_share(spectrum: np.ndarray, grid: Grid) -> float:
    """The share of the dissipation that takes place in the last octave."""
    dissipation = spectrum * np.arange(len(spectrum)) ** 2
    tail = dissipation[diagnostics.highest_full_shell(grid) // 2 + 1 :].sum()
    return float(tail / max(dissipation.sum(), np.finfo(float).tiny))


class Recorder:
    """Filters snapshots on the device, and writes them from another thread."""

    def __init__(
        self, context: Context[Simulate], grid: Grid, stepper: Stepper, resumed: State | None
    ) -> None:
        settings = context.settings
        self.context, self.grid, self.stepper = context, grid, stepper
        self.times = np.arange(settings.snapshots) * settings.save_interval
        self.count = resumed.values["snapshots"] if resumed else 0
        self.energy = resumed.arrays["energy"].copy() if resumed else np.zeros(len(self.times))
        self.spectra = list(resumed.arrays["spectra"]) if resumed else []
        self.sampled = set(spread(np.arange(len(self.times)), SPECTRUM_SAMPLES).tolist())
        self.targets = {"dns.zarr": ("face", settings.store_shape)}
        for kind, shape in settings.extra_filters:
            self.targets[f"{kind}_{shape_label(shape)}.zarr"] = (kind, shape)
        self.writers = [
            TrajectoryWriter(
                context.output / name,
                self.times,
                shape,
                settings.precision,
                _VARIABLES,
                self.count,
            )
            for name, (_, shape) in self.targets.items()
        ]
        # A graph would keep its scratch memory, which a large grid cannot spare and does not need.
        self._filtered = Graphed(self._filter, stepper.u.device, enabled=grid.cells <= 2**24)
        self._thread = ThreadPoolExecutor(1)
        self._queued: deque[Future[None]] = deque()

    def _filter(self) -> list[Tensor]:
        fields = (self.stepper.u, self.stepper.tendency())
        filtered = [
            torch.cat([FILTERS[kind](f, shape) for f in fields])
            for kind, shape in self.targets.values()
        ]
        return [diagnostics.energy(fields[0]), *filtered]

    def record(self) -> None:
        parts = [Readback(tensor) for tensor in self._filtered()]
        sampled = self.count in self.sampled
        spectrum = Readback(diagnostics.spectrum(self.stepper.u, self.grid)[1]) if sampled else None
        self._queued.append(self._thread.submit(self._write, self.count, parts, spectrum))
        self.count += 1
        self._drain(leave=_SNAPSHOTS_IN_FLIGHT)

    def _write(self, index: int, parts: list[Readback], spectrum: Readback | None) -> None:
        energy, *fields = (part.get().numpy() for part in parts)
        self.energy[index] = energy.item()
        if spectrum is not None:
            self.spectra.append(spectrum.get()[0].double().numpy())
        for writer, pair in zip(self.writers, fields, strict=True):
            writer.append(dict(zip(_VARIABLES, pair, strict=True)))

    def _drain(self, leave: int) -> None:
        while len(self._queued) > leave:
            self._queued.popleft().result()

    def flush(self) -> dict[str, np.ndarray]:
        """Put every snapshot so far on disk, and return what else a checkpoint needs."""
        self._drain(leave=0)
        for writer in self.writers:
            writer.flush()
        return {"energy": self.energy, "spectra": np.array(self.spectra)}

    def finish(self) -> None:
        self.flush()
        self._thread.shutdown()
        physics, spectrum = self.context.settings.physics, np.mean(self.spectra, 0)
        tail, warnings = tail_share(spectrum, self.grid), []
        if tail > LARGEST_TAIL:
            warnings.append(
                f"The DNS at {shape_label(self.grid.shape)} is under-resolved: over "
                f"{LARGEST_TAIL:.0%} of its dissipation lies in the last octave of wavenumbers. "
                "Raise dns.resolution, or lower flow.reynolds."
            )
            log.warning("%s (Measured: %.0f%%.)", warnings[0], 100 * tail)
        for writer, (name, (kind, shape)) in zip(self.writers, self.targets.items(), strict=True):
            writer.add("dns_energy", self.energy, ["time"])
            writer.add("dns_spectrum", spectrum, ["wavenumber"])
            attributes = physics.attributes()
            attributes.update(
                filter="none" if name == "dns.zarr" and shape == physics.shape else kind,
                dns_shape=physics.shape,
                dissipation_in_last_octave=tail,
                warnings=warnings,
                fingerprint=f"{self.context.job.key}/{name}",
                provenance=self.context.provenance(),
            )
            writer.finish(attributes)


def run(context: Context[Simulate]) -> None:
    settings, checkpoints = context.settings, context.checkpoints
    device, flow = hardware.set_up(context), build_flow(settings.physics)
    interval, burn_in = settings.save_interval, settings.burn_in
    resumed = checkpoints.load()
    clock: dict[str, Any] = resumed.values if resumed else {"remaining": burn_in, "steps": 0}
    remaining, steps = clock["remaining"], clock["steps"]
    if resumed:
        log.info("Resuming from step %d.", steps)
    u = (
        torch.from_numpy(resumed.arrays.pop("u")).to(device)
        if resumed
        else initial_field(context, flow, device)
    )
    simulation = Simulation(flow, u, settings.cfl, clock.get("speeds"))
    del u
    recorder = Recorder(context, flow.grid, simulation.stepper, resumed)

    started = time.perf_counter()
    with Progress(context, burn_in + (settings.snapshots - 1) * interval) as progress:
        while recorder.count < settings.snapshots:
            if remaining == 0:
                recorder.record()
                remaining = interval
                continue
            remaining, taken = simulation.advance(remaining)
            steps += taken
            progress(burn_in + recorder.count * interval - remaining, f"step {steps}")
            if checkpoints.due():
                arrays = {**recorder.flush(), "u": simulation.stepper.u.cpu().numpy()}
                values = {"remaining": remaining, "steps": steps, "snapshots": recorder.count}
                checkpoints.save(State(arrays, {**values, "speeds": simulation.earlier_speeds}))
    recorder.flush()
    check_bounded(recorder.energy[-1])
    pace = 1e3 * (time.perf_counter() - started) / max(1, steps - clock["steps"])
    log.info("%d steps, %.4g ms each with saving.", steps, pace)
    context.facts["steps"] = steps
    recorder.finish()
