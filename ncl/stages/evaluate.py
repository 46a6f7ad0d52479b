"""Runs one closure, or none, on the test trajectories. A blow-up is a result like any other."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncl.closures.classical import ConstantClosure
from ncl.evaluation import metrics
from ncl.evaluation.cost import step_milliseconds
from ncl.evaluation.forecast import Forecaster, batch_limit
from ncl.evaluation.snapshots import Snapshots, spread
from ncl.flows.building import build_flow
from ncl.solver import diagnostics
from ncl.solver.equations import FORMULATIONS, Equation, NavierStokes
from ncl.solver.grid import Grid
from ncl.stages import hardware, training
from ncl.stages.context import Context, Progress
from ncl.store.files import write_json

_CURVE_POINTS, _LATE_SPECTRA, _PROBE_SNAPSHOTS = 500, 32, 32


def _a_priori(
    closure: metrics.Closure, flow: NavierStokes, data: Snapshots, first_windows: np.ndarray
) -> dict[str, Any]:
    grid = flow.grid
    probes = spread(np.arange(len(data)), min(_PROBE_SNAPSHOTS, batch_limit(data)))
    u = data.on_device("u", probes)
    transfer = metrics.energy_transfer(u, closure(u), grid)
    shells = diagnostics.highest_full_shell(grid) + 1
    found: dict[str, Any] = {
        "energy_transfer": float(transfer.sum()),
        "backscatter": float(transfer.clip(min=0).sum() / max(np.abs(transfer).sum(), 1e-300)),
        "symmetry_error": metrics.symmetry_error(closure, u, grid),
        "transfer": transfer[:shells].tolist(),
    }
    if all("commutator" in trajectory for trajectory in data.trajectories):
        errors = metrics.prior_errors(closure, flow, data, first_windows.ravel())
        exact = metrics.energy_transfer(u, data.on_device("commutator", probes), grid)
        found["prior_error"], found["prior_error_projected"] = errors
        found["reference_transfer"] = exact[:shells].tolist()
    return found


def survival_time(times: np.ndarray, energy: np.ndarray, reference: np.ndarray) -> float:
    """The last time up to which every `(trajectory, time)` rollout is finite and bounded."""
    alive = np.logical_and.accumulate(energy < 2 * reference.max(1, keepdims=True), axis=1)
    return float(np.where(alive, times, 0).max(1).min())


def _whole_run(
    forecaster: Forecaster, grid: Grid, horizon: int, tick: Callable[[], None]
) -> dict[str, Any]:
    """One rollout along each test trajectory. A shorter one stands still once it has ended."""
    data = forecaster.data
    steps = np.arange((data.ends - data.firsts).max())
    windows = np.minimum(data.firsts[:, None] + steps, data.ends[:, None] - 1)
    times = data.times[windows] - data.times[windows[:, :1]]
    late = set(spread(steps[3 * len(steps) // 4 :], _LATE_SPECTRA).tolist())
    series: dict[str, list[Tensor]] = defaultdict(list)
    pictures: dict[str, Any] = {"times": [], "forecast": [], "reference": []}
    for step, (v, u) in enumerate(forecaster.states(windows)):
        series["error"].append(diagnostics.norm(v - u) / diagnostics.norm(u))
        series["divergence"].append(diagnostics.relative_divergence(v, grid))
        for prefix, field in (("", v), ("reference_", u)):
            series[f"{prefix}energy"].append(diagnostics.energy(field))
            if step in late:
                series[f"{prefix}spectrum"].append(diagnostics.spectrum(field, grid)[1].mean(0))
        if step in (horizon, data.ends[0] - 1):
            pictures["times"].append(times[0, step])
            for name, field in (("forecast", v), ("reference", u)):
                plane = diagnostics.vorticity(field[:1], grid)[0].reshape(*grid.shape[:2], -1)[
                    ..., 0
                ]
                pictures[name].append(plane.double().cpu().numpy().round(3).tolist())
        tick()

    stacked = {
        name: torch.stack(values, 1).double().cpu().numpy() for name, values in series.items()
    }
    shells = diagnostics.highest_full_shell(grid) + 1
    spectra = {
        name: stacked.pop(name).mean(1)[:shells] for name in ("spectrum", "reference_spectrum")
    }
    with np.errstate(all="ignore"):
        decades = np.abs(
            np.log10(spectra["spectrum"][1:] / spectra["reference_spectrum"][1:])
        ).mean()
    shown = spread(steps, _CURVE_POINTS)
    return {
        "survival_time": survival_time(times, stacked["energy"], stacked["reference_energy"]),
        "duration": float(times[:, -1].min()),
        "spectrum_error": float(decades) if np.isfinite(decades) else np.inf,
        "times": times.max(0)[shown].tolist(),
        **{name: values.mean(0)[shown].tolist() for name, values in stacked.items()},
        **{name: values.tolist() for name, values in spectra.items()},
        "vorticity": {**pictures, "lengths": grid.lengths[:2]},
    }


@torch.no_grad()
def run(context: Context) -> None:
    device, settings = hardware.set_up(context), context.settings
    data = hardware.open_data(context, "test", ["u", "commutator"], device)
    flow = build_flow(context.header("test").physics)
    closure: nn.Module | None = None
    equation: Equation = flow
    if settings["recipe"] or context.job.input_folders("model"):
        closure = training.starting_closure(context, flow, data).eval()
    force: metrics.Closure = torch.zeros_like if closure is None else closure
    if closure is not None or settings["formulation"] != "consistent":
        equation = FORMULATIONS[settings["formulation"]](flow, force)

    horizon = settings["horizon"]
    bounds = zip(data.firsts, data.ends, strict=True)
    starts = np.concatenate(
        [spread(np.arange(a, b - horizon), settings["windows"]) for a, b in bounds]
    )
    windows, is_first = starts[:, None] + np.arange(horizon + 1), np.isin(starts, data.firsts)
    forecaster = Forecaster(equation, settings["substeps"], data)
    ticks = -(-len(windows) // batch_limit(data)) * (horizon + 1) + (data.ends - data.firsts).max()
    with Progress(context, int(ticks)) as progress:
        errors = forecaster.errors(windows, progress.tick)
        whole = _whole_run(forecaster, flow.grid, horizon, progress.tick)
    # Rollouts use tensor cores, as training does, but that rounding would show as a lost symmetry.
    tensor_cores, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    a_priori = _a_priori(force, flow, data, windows[is_first])
    torch.backends.cudnn.allow_tf32 = tensor_cores
    results = {
        "parameters": 0 if closure is None else sum(p.numel() for p in closure.parameters()),
        "constant": closure.constant.item() if isinstance(closure, ConstantClosure) else None,
        "error_first_window": float(errors[is_first].mean()),
        "error_mean": float(errors.mean()),
        "window_times": (data.times[windows] - data.times[windows[:, :1]]).mean(0).tolist(),
        "window_error": [0.0, *errors.mean(0).tolist()],
        **a_priori,
        **whole,
    }
    write_json(context.output / "metrics.json", results)
    u, dt = data.on_device("u", np.array([0])), data.intervals(np.array([0, 1])).to(device)
    # A timing differs from run to run, so it stays out of the reproducible numbers.
    context.facts["step_ms"] = step_milliseconds(equation, u, dt)
