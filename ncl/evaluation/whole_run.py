"""One rollout along the whole of each trajectory, and what it shows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import metrics, statistics
from ncl.evaluation.forecast import Forecaster
from ncl.evaluation.long_run import long_run
from ncl.evaluation.sampling import jackknife
from ncl.evaluation.snapshots import spread
from ncl.solver import diagnostics
from ncl.solver.grid import Grid

_CURVE_POINTS, _LATE_SAMPLES, _RATE_POINTS = 500, 32, 100
_FRAMES, _FRAME_CELLS = 24, 128
_SIDES = ("", "reference_")


def _picture(u: Tensor, grid: Grid) -> np.ndarray:
    plane = diagnostics.vorticity(u[:1], grid)[0].reshape(*grid.shape[:2], -1)[..., 0]
    picture = plane.double().cpu().numpy().round(3)
    if grid.walls:
        # A picture's rows are even.
        y = (np.arange(2 * grid.shape[1]) + 0.5) * grid.spacing[1] / 2
        picture = picture[:, np.abs(grid.face_positions(1)[1:-1] - y[:, None]).argmin(1)]
    return picture


def _on_host(rows: Sequence[Tensor]) -> np.ndarray:
    return torch.stack(list(rows), 1).double().cpu().numpy()


class _Pictures:
    """Of the first trajectory: at a chosen snapshot and at its end, and frames all along it."""

    def __init__(self, grid: Grid, times: np.ndarray, pictured: int) -> None:
        self.grid, self.times, self.still = grid, times, sorted({pictured, len(times) - 1})
        self.filmed = spread(np.arange(len(times)), _FRAMES).tolist()
        self.taken: dict[int, list[np.ndarray]] = {}

    def add(self, step: int, *fields: Tensor) -> None:
        if step in self.still or step in self.filmed:
            self.taken[step] = [_picture(field, self.grid) for field in fields]

    def results(self) -> dict[str, Any]:
        stills, frames = (
            np.stack([self.taken[step] for step in steps], 1) for steps in (self.still, self.filmed)
        )
        stride = -(-max(frames.shape[2:]) // _FRAME_CELLS)
        with np.errstate(over="ignore"):
            frames = np.ascontiguousarray(frames[..., ::stride, ::stride], np.float32)
        return {
            "vorticity": {
                "times": self.times[self.still].tolist(),
                "forecast": stills[0].tolist(),
                "reference": stills[1].tolist(),
                "lengths": self.grid.lengths[:2],
            },
            "frames": {
                "times": self.times[self.filmed],
                "forecast": frames[0],
                "reference": frames[1],
            },
        }


class _Turbulence:
    """The statistics of a periodic run and of its data. Without a commutator, both are resolved."""

    def __init__(
        self,
        forecaster: Forecaster,
        closure: metrics.Closure,
        windows: np.ndarray,
        late: list[int],
        correlated: Sequence[int] | None,
    ) -> None:
        self.correlated = correlated
        self.data, self.windows, self.late = forecaster.data, windows, late
        self.has_subgrid = "commutator" in self.data
        self.closure = closure if self.has_subgrid else torch.zeros_like
        typical = self.data.on_device("u", windows[:, late[0]])
        self.sampler = statistics.Sampler(self.data.flow.grid, typical)
        self.rated = spread(np.arange(windows.shape[1]), _RATE_POINTS).tolist()
        self.series: dict[str, list[Any]] = defaultdict(list)

    def add(self, step: int, v: Tensor, u: Tensor) -> None:
        flow, series = self.data.flow, self.series
        series["correlation"].append(statistics.correlation(v, u, flow.grid, self.correlated))
        if step not in self.rated and step not in self.late:
            return
        exact = torch.zeros_like(u)
        if self.has_subgrid:
            exact = self.data.on_device("commutator", self.windows[:, step])
        for side, pair in zip(_SIDES, [(v, self.closure(v)), (u, exact)], strict=True):
            if step in self.rated:
                series[f"{side}dissipation"].append(statistics.dissipation(*pair, flow))
            if step in self.late:
                series[f"{side}samples"].append(self.sampler(*pair))

    def results(self, times: np.ndarray) -> dict[str, Any]:
        correlations, clock = _on_host(self.series["correlation"]), times.max(0)
        curves = dict.fromkeys(("correlation", "dissipation"), clock[self.rated].tolist())

        def correlation_time(trajectories: np.ndarray | slice) -> float:
            return statistics.correlation_time(clock, correlations[trajectories].mean(0))

        found: dict[str, Any] = {
            "correlation_time": correlation_time(slice(None)),
            "correlation_time_samples": jackknife(correlation_time, len(correlations)),
            "has_subgrid": self.has_subgrid,
            "sample_axes": {**curves, **self.sampler.axes()},
        }
        for side in _SIDES:
            found[f"{side}samples"] = {
                "dissipation": _on_host(self.series[f"{side}dissipation"]).tolist(),
                **statistics.time_means(self.series[f"{side}samples"]),
            }
        found["samples"]["correlation"] = correlations[:, self.rated].tolist()
        return found


def whole_run(
    forecaster: Forecaster,
    closure: metrics.Closure,
    pictured: int,
    spectrum_times: Sequence[float],
    until: float | None,
    correlated: Sequence[int] | None,
    tick: Callable[[], None],
) -> dict[str, Any]:
    """A shorter trajectory stands still once it has ended. The first is drawn at `pictured`."""
    data, grid = forecaster.data, forecaster.data.flow.grid
    steps = np.arange((data.ends - data.firsts).max())
    windows = np.minimum(data.firsts[:, None] + steps, data.ends[:, None] - 1)
    times = data.times[windows] - data.times[windows[:, :1]]
    late = spread(steps[3 * len(steps) // 4 :], _LATE_SAMPLES).tolist()
    marked = [int(np.abs(times[0] - time).argmin()) for time in spectrum_times]
    shells = diagnostics.highest_full_shell(grid) + 1
    spectra: dict[tuple[str, int], Tensor] = {}
    series: dict[str, list[Tensor]] = defaultdict(list)
    pictures = _Pictures(grid, times[0, : data.ends[0]], int(pictured))
    turbulence = None if grid.walls else _Turbulence(forecaster, closure, windows, late, correlated)
    for step, (v, u) in enumerate(forecaster.states(windows)):
        series["error"].append(diagnostics.norm(v - u, grid) / diagnostics.norm(u, grid))
        series["divergence"].append(diagnostics.relative_divergence(v, grid))
        for side, field in zip(_SIDES, (v, u), strict=True):
            series[f"{side}energy"].append(diagnostics.energy(field, grid))
            if step in late or step in marked:
                spectra[side, step] = diagnostics.spectrum(field, grid)[1].mean(0)[:shells]
        pictures.add(step, v, u)
        if turbulence:
            turbulence.add(step, v, u)
        tick()

    curves = {name: _on_host(rows) for name, rows in series.items()}
    spectrum, reference = (_on_host([spectra[s, step] for step in late]).mean(1) for s in _SIDES)
    shown, duration = spread(steps, _CURVE_POINTS), float(times[:, -1].min())
    found = {
        "survival_time": metrics.survival_time(times, curves["energy"], curves["reference_energy"]),
        "duration": duration,
        "spectrum_error": metrics.spectrum_error(spectrum, reference),
        "times": times.max(0)[shown].tolist(),
        **{name: values.mean(0)[shown].tolist() for name, values in curves.items()},
        "spectrum": spectrum.tolist(),
        "reference_spectrum": reference.tolist(),
        "spectra": [spectra["", step].tolist() for step in marked],
        "reference_spectra": [spectra["reference_", step].tolist() for step in marked],
        "lengths": grid.lengths,
        **pictures.results(),
        **(turbulence.results(times) if turbulence else {}),
    }
    if turbulence and until and until > duration:
        peak, sampler, force = (
            curves["reference_energy"].max(),
            turbulence.sampler,
            turbulence.closure,
        )
        found |= long_run(
            forecaster, v, (duration, until), peak, lambda w: sampler(w, force(w)), tick
        )
        found["free_survival_time"] = found["free_survival_time"] or found["survival_time"]
        samples = found["free_samples"]
        settled = np.r_[0, np.mean(samples["spectrum"], 0)] if samples else np.inf * np.ones(shells)
        found["free_spectrum_error"] = metrics.spectrum_error(settled, reference)
    return found
