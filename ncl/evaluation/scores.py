"""Every number that the summary gives for one closure. A blow-up is a result like any other."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ncl.evaluation import metrics
from ncl.evaluation.forecast import Forecaster, batch_limit
from ncl.evaluation.snapshots import Snapshots, spread
from ncl.evaluation.stability import step_too_long
from ncl.evaluation.whole_run import whole_run
from ncl.kernels import exact_convolutions
from ncl.solver import diagnostics
from ncl.solver.equations import FORMULATIONS, Equation, NavierStokes

Metric: TypeAlias = Callable[[Tensor, Tensor, NavierStokes], Tensor | float]
_PROBE_SNAPSHOTS = 32


def closed(flow: NavierStokes, closure: metrics.Closure | None, formulation: str) -> Equation:
    if closure is None and formulation == "consistent":
        return flow
    return FORMULATIONS[formulation](flow, torch.zeros_like if closure is None else closure)


def description(closure: Any) -> dict[str, Any]:
    parameters = closure.parameters() if isinstance(closure, nn.Module) else []
    has_constant = hasattr(closure, "largest_constant")
    return {
        "parameters": sum(parameter.numel() for parameter in parameters),
        "constant": closure.constant.item() if has_constant else None,
        "c_s": closure.c_s() if has_constant else None,
    }


class Evaluation:
    def __init__(
        self,
        closure: metrics.Closure | None,
        data: Snapshots,
        horizon: float,
        windows: int,
        substeps: int,
        formulation: str,
        own_metrics: Mapping[str, Metric] | None = None,
        spectrum_times: Sequence[float] = (),
        until: float | None = None,
        correlation_resolution: Sequence[int] | None = None,
    ) -> None:
        self.correlated = correlation_resolution
        self.substeps, self.own_metrics, self.spectrum_times = substeps, own_metrics, spectrum_times
        self.closure, self.data, self.until = closure, data, until
        self.force = torch.zeros_like if closure is None else closure
        self.forecaster = Forecaster(closed(data.flow, closure, formulation), substeps, data)
        self.windows = data.windows_lasting(horizon, windows)
        # Each trajectory's earliest window.
        self.firsts = np.searchsorted(self.windows[:, 0], data.firsts)

    @property
    def ticks(self) -> int:
        """How often `measure` reports progress."""
        batches = -(-len(self.windows) // batch_limit(self.data))
        longest = (self.data.ends - self.data.firsts).max()
        longest = max(longest, (self.until or 0) / self.data.mean_interval)
        return int(batches * self.windows.shape[1] + longest)

    @torch.no_grad()
    def measure(self, tick: Callable[[], None] = lambda: None) -> dict[str, Any]:
        found = {
            **description(self.closure),
            **self._window_errors(tick),
            **whole_run(
                self.forecaster,
                self.force,
                self.windows[0, -1],
                self.spectrum_times,
                self.until,
                self.correlated,
                tick,
            ),
        }
        survives = found["survival_time"] >= found["duration"] and found["error_mean"] < np.inf
        cause = None if survives else step_too_long(self.data, self.substeps)
        found.update(own_metrics=self._own_metrics(), warnings=[cause] if cause else [])
        probes = spread(np.arange(len(self.data)), min(_PROBE_SNAPSHOTS, batch_limit(self.data)))
        # Rollouts use tensor cores, as training does. Here that would show as a lost symmetry.
        with exact_convolutions():
            found |= self._a_priori(probes)
        rounding = metrics.rounding_share(self.force, self.data.on_device("u", probes))
        return {**found, "rounding_share": rounding}

    def _window_errors(self, tick: Callable[[], None]) -> dict[str, Any]:
        errors, times = self.forecaster.errors(self.windows, tick), self.data.times[self.windows]
        gaps, times = np.diff(times), times[:, 1:] - times[:, :1]
        means = np.average(np.where(gaps > 0, errors, 0), axis=1, weights=gaps)
        shown = times[0, gaps[0] > 0]
        curves = [
            row[np.abs(own - shown[:, None]).argmin(1)]
            for row, own in zip(errors, times, strict=True)
        ]
        return {
            "error_first_window": float(means[self.firsts].mean()),
            "error_mean": float(means.mean()),
            "window_means": means.tolist(),
            "error_samples": self.data.trajectory_means(means, self.windows[:, 0]),
            "window_times": [0.0, *shown.tolist()],
            "window_error": [0.0, *np.mean(curves, 0).tolist()],
        }

    def _own_metrics(self) -> dict[str, float]:
        """Each is given one pair of fields at a time, and is averaged as the error is."""
        if not self.own_metrics:
            return {}
        means = []
        for window in map(np.unique, self.windows):
            states = islice(self.forecaster.states(window[None]), 1, None)
            values = [
                [float(metric(v, u, self.data.flow)) for metric in self.own_metrics.values()]
                for v, u in states
            ]
            means.append(np.average(values, axis=0, weights=np.diff(self.data.times[window])))
        return dict(zip(self.own_metrics, np.mean(means, 0).tolist(), strict=True))

    def _a_priori(self, probes: np.ndarray) -> dict[str, Any]:
        data, grid = self.data, self.data.flow.grid
        u = data.on_device("u", probes)
        transfer = metrics.energy_transfer(u, self.force(u), grid)
        shells = diagnostics.highest_full_shell(grid) + 1
        found: dict[str, Any] = {
            "energy_transfer": float(transfer.sum()),
            "backscatter": metrics.backscatter(transfer),
            "symmetry_error": metrics.symmetry_error(self.force, u, grid),
            "transfer": transfer[:shells].tolist(),
        }
        if "commutator" in data:
            snapshots = np.unique(self.windows[self.firsts])
            errors = metrics.prior_errors(self.force, data.flow, data, snapshots)
            exact = metrics.energy_transfer(u, data.on_device("commutator", probes), grid)
            found["prior_error"], found["prior_error_projected"] = errors
            found["reference_transfer"] = exact[:shells].tolist()
        return found
