"""One rollout along the whole of each trajectory, and what it shows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation import metrics
from ncl.evaluation.forecast import Forecaster
from ncl.evaluation.snapshots import spread
from ncl.solver import diagnostics
from ncl.solver.grid import Grid

_CURVE_POINTS, _LATE_SPECTRA = 500, 32


def _picture(u: Tensor, grid: Grid) -> list[Any]:
    plane = diagnostics.vorticity(u[:1], grid)[0].reshape(*grid.shape[:2], -1)[..., 0]
    picture = plane.double().cpu().numpy().round(3)
    if grid.walls:
        # A picture's rows are even.
        y = (np.arange(2 * grid.shape[1]) + 0.5) * grid.spacing[1] / 2
        picture = picture[:, np.abs(grid.face_positions(1)[1:-1] - y[:, None]).argmin(1)]
    return picture.tolist()


def whole_run(
    forecaster: Forecaster, pictured: int, spectrum_times: Sequence[float], tick: Callable[[], None]
) -> dict[str, Any]:
    """A shorter trajectory stands still once it has ended. The first is drawn at `pictured`."""
    data, grid = forecaster.data, forecaster.data.flow.grid
    steps = np.arange((data.ends - data.firsts).max())
    windows = np.minimum(data.firsts[:, None] + steps, data.ends[:, None] - 1)
    times = data.times[windows] - data.times[windows[:, :1]]
    late = spread(steps[3 * len(steps) // 4 :], _LATE_SPECTRA).tolist()
    marked = [int(np.abs(times[0] - time).argmin()) for time in spectrum_times]
    shells = diagnostics.highest_full_shell(grid) + 1
    spectra: dict[tuple[str, int], Tensor] = {}
    series: dict[str, list[Tensor]] = defaultdict(list)
    pictures: dict[str, Any] = {"times": [], "forecast": [], "reference": []}
    for step, (v, u) in enumerate(forecaster.states(windows)):
        series["error"].append(diagnostics.norm(v - u, grid) / diagnostics.norm(u, grid))
        series["divergence"].append(diagnostics.relative_divergence(v, grid))
        for prefix, field in (("", v), ("reference_", u)):
            series[f"{prefix}energy"].append(diagnostics.energy(field, grid))
            if step in late or step in marked:
                spectra[prefix, step] = diagnostics.spectrum(field, grid)[1].mean(0)[:shells]
        if step in (pictured, data.ends[0] - 1):
            pictures["times"].append(times[0, step])
            pictures["forecast"].append(_picture(v, grid))
            pictures["reference"].append(_picture(u, grid))
        tick()

    curves = {name: torch.stack(rows, 1).double().cpu().numpy() for name, rows in series.items()}
    spectrum, reference = (
        torch.stack([spectra[prefix, step] for step in late], 1).double().cpu().numpy().mean(1)
        for prefix in ("", "reference_")
    )
    shown = spread(steps, _CURVE_POINTS)
    return {
        "survival_time": metrics.survival_time(times, curves["energy"], curves["reference_energy"]),
        "duration": float(times[:, -1].min()),
        "spectrum_error": metrics.spectrum_error(spectrum, reference),
        "times": times.max(0)[shown].tolist(),
        **{name: values.mean(0)[shown].tolist() for name, values in curves.items()},
        "spectrum": spectrum.tolist(),
        "reference_spectrum": reference.tolist(),
        "spectra": [spectra["", step].tolist() for step in marked],
        "reference_spectra": [spectra["reference_", step].tolist() for step in marked],
        "lengths": grid.lengths,
        "vorticity": {**pictures, "lengths": grid.lengths[:2]},
    }
