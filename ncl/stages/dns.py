"""Simulates one trajectory, and streams its filtered velocity and tendency to zarr."""

import logging
import time
from typing import Any

import torch

from ncl.flows.building import build_flow
from ncl.jobs.dns import Simulate
from ncl.runtime import hardware
from ncl.runtime.context import Context, Progress
from ncl.runtime.initial_fields import initial_field
from ncl.runtime.recording import Recorder
from ncl.solver.simulation import Simulation, check_bounded
from ncl.store.checkpoint import State

log = logging.getLogger(__name__)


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
    # The first snapshot is at the time 0, so the burn-in has negative times.
    t = clock.get("snapshots", 0) * interval - remaining
    simulation = Simulation(flow, u, settings.cfl, clock.get("speeds"), settings.scheme, t)
    del u
    recorder = Recorder(context, flow, simulation.stepper, resumed)

    started = time.perf_counter()
    with Progress(context, burn_in + (settings.snapshots - 1) * interval) as progress:
        while recorder.count < settings.snapshots:
            if remaining == 0:
                recorder.record()
                remaining = interval
                continue
            remaining, taken = simulation.advance(remaining, recorder.count * interval)
            steps += taken
            progress(burn_in + recorder.count * interval - remaining, f"step {steps}")
            if checkpoints.due():
                arrays = {**recorder.flush(), "u": simulation.stepper.state.cpu().numpy()}
                values = {"remaining": remaining, "steps": steps, "snapshots": recorder.count}
                checkpoints.save(State(arrays, {**values, "speeds": simulation.earlier_speeds}))
    recorder.flush()
    check_bounded(recorder.energy[-1])
    pace = 1e3 * (time.perf_counter() - started) / max(1, steps - clock["steps"])
    log.info("%d steps, %.4g ms each with saving.", steps, pace)
    context.facts["steps"] = steps
    recorder.finish()
