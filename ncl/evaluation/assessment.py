"""Runs one closure, and lets every measure that applies observe it."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.columns import COLUMNS, MEASURE_FILES, Feature
from ncl.data.snapshots import Snapshots, spread
from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod
from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.forecast import Forecaster, batch_limit
from ncl.evaluation.metrics import Closure
from ncl.evaluation.references import AnyReference
from ncl.evaluation.run import BlowUpWatch, run, stepped_together
from ncl.evaluation.statistics import on_host
from ncl.solver.equations import NavierStokes
from ncl.solver.les import les_equation
from ncl.solver.wall_models import WallModel

Metric: TypeAlias = Callable[[Tensor, Tensor, NavierStokes], Tensor | float]
Results: TypeAlias = dict[str, Any]
# The statistics of a run's last quarter are means over so many of its times.
LATE_SAMPLES = 32
_MOST_TIMES_HELD = 64


class Assessment:
    """The runs of one closure, or of none. A blow-up is a result like any other.

    Each `add_` method adds `features`, and the attributes that measures with those features read.
    """

    def __init__(
        self,
        closure: Closure | None,
        flow: NavierStokes,
        formulation: str,
        substeps: int,
        wall_model: WallModel | None = None,
    ) -> None:
        self.closure, self.flow, self.substeps = closure, flow, substeps
        self.equation = equation = les_equation(flow, closure, formulation, wall_model)
        self.force: Closure = getattr(equation, "closure_force", torch.zeros_like)
        self.features: set[Feature] = {"always"}
        # How often `measure` reports progress.
        self.ticks = 0

    def add_forecasts(
        self,
        data: Snapshots,
        horizon: float,
        windows: int,
        own_metrics: Mapping[str, Metric] | None = None,
        spectrum_times: Sequence[float] = (),
        until: float | None = None,
        correlation_resolution: Sequence[int] | None = None,
    ) -> None:
        """Adds runs over windows of the data, and one along the whole of each trajectory.

        In a periodic box, that one goes on to the time `until`.
        """
        self.data, self.forecaster = data, Forecaster(self.equation, self.substeps, data)
        self.own_metrics, self.spectrum_times = own_metrics or {}, spectrum_times
        self.correlation_resolution = correlation_resolution
        self.windows = data.windows_lasting(horizon, windows)
        self.first_windows = np.searchsorted(self.windows[:, 0], data.firsts)
        # A shorter trajectory stands still once it has ended.
        indices = np.arange((data.ends - data.firsts).max())
        self.snapshots = np.minimum(data.firsts[:, None] + indices, data.ends[:, None] - 1)
        self.times = data.times[self.snapshots] - data.times[data.firsts, None]
        self.duration = float(self.times[:, -1].min())
        self.late = spread(indices[3 * len(indices) // 4 :], LATE_SAMPLES).tolist()
        batches = math.ceil(len(self.windows) / batch_limit(data))
        self.ticks += batches * (self.windows.shape[1] - 1) + len(indices)
        self.features |= {"data"} if self.flow.grid.is_bounded else {"data", "periodic"}
        if self.flow.scalars:
            self.features.add("scalars")
        if until and "periodic" not in self.features:
            raise InputError(
                "until needs a periodic box. The workflow runs channels beyond their data."
            )
        if until and until > self.duration:
            count = max(1, math.ceil((until - self.duration) / data.mean_interval - 1e-6))
            self.free_times: np.ndarray = np.linspace(self.duration, until, count + 1)
            self.ticks += count + 1
            self.features |= {"free_run", "long_run"}

    def add_profiles(
        self,
        starts: Tensor,
        period: AveragingPeriod,
        total: int,
        references: dict[str, AnyReference],
    ) -> None:
        """Adds free runs of `total` intervals. The first reference ranks their profiles."""
        self.starts, self.period, self.references = starts, period, references
        self.free_times = period.interval * np.arange(total + 1)
        self.ticks += total + 1
        self.features |= {"free_run", "profiles", "body" if self.flow.grid.body else "channel"}
        if self.flow.scalars and "channel" in self.features:
            self.features.add("scalar_profiles")

    def _beside_data(
        self, observers: Sequence["Observer"], held: list[Tensor], index: int, v: Tensor
    ) -> None:
        """It holds the fields of many times, since tracking one is dozens of tiny operations."""
        held.append(v.clone())
        self.tick()
        count, length = self.snapshots.shape
        most = min(_MOST_TIMES_HELD, batch_limit(self.data) // count)
        if len(held) < most and index + 1 < length:
            return
        times = range(index + 1 - len(held), index + 1)
        forecasts, data = torch.cat(held), self.data.on_device("u", self.snapshots.T[times].ravel())
        for observer in observers:
            for name, values in observer.tracked(forecasts, data).items():
                observer.series[name] += values.split(count)
        for sample in zip(times, held, data.split(count), strict=True):
            for observer in observers:
                observer.beside_data(*sample)
        held.clear()

    @torch.no_grad()
    def measure(self, tick: Callable[[], None] = lambda: None) -> Results:
        """Returns every result by name. A column that does not apply holds None."""
        self.tick = tick
        modules = (import_module(f"ncl.evaluation.measures.{path.stem}") for path in MEASURE_FILES)
        measures = [m for module in modules for m in module.MEASURES if m.applies in self.features]
        measures.sort(key=lambda measure: measure.column or math.inf)
        observers = [kind(self) for kind in dict.fromkeys(m.observer for m in measures)]

        if "data" in self.features:
            stepped, v = self.forecaster.equation, self.data.on_device("u", self.data.firsts)
            beside_data = partial(self._beside_data, observers, [])
            v = run(stepped, v, self.data.times[self.snapshots], [beside_data])
            # A long run counts from the start of its trajectory, and goes on from its end.
            origins = self.data.times[self.snapshots[:, -1:]] - self.duration
        if "profiles" in self.features:
            stepped = stepped_together(
                partial(fastest_stepper, self.equation),
                self.substeps,
                start_times=self.period.start_times,
            )
            v, origins = self.starts, 0
        if "free_run" in self.features:
            self.watch = BlowUpWatch(self.flow.grid, v, self.free_times)
            watching = [self.watch, *(observer.running_free for observer in observers)]
            run(stepped, v, origins + self.free_times, [*watching, lambda *_: tick()])
        self.results: Results = dict.fromkeys(measure.name for measure in COLUMNS)
        self.results |= {"features": sorted(self.features), "own_metrics": {}, "field_errors": {}}
        for observer in observers:
            self.results |= observer.results()
        return self.results


class Observer(ABC):
    """Finds one or more measures. It overrides the methods of the runs that it needs to see."""

    def __init__(self, assessment: Assessment) -> None:
        self.assessment, self.grid = assessment, assessment.flow.grid
        self.series: dict[str, list[Any]] = defaultdict(list)

    def tracked(self, v: Tensor, u: Tensor) -> dict[str, Tensor]:
        """Gives, for each member of the run `v` and the data `u`, what its `series` always get."""
        return {}

    def beside_data(self, index: int, v: Tensor, u: Tensor) -> None:  # noqa: B027
        """Sees the run and the data of all trajectories at each time, to take a few samples."""

    def running_free(self, index: int, v: Tensor) -> None:  # noqa: B027
        """Sees the run that has no data beside it, at each of the `free_times`."""

    @abstractmethod
    def results(self) -> Results:
        """Returns the measures, and any curves. It may read the `results` of earlier columns."""

    def curves(self, name: str) -> np.ndarray:
        """Returns a series of tensors as one array, whose second axis is time."""
        return on_host(torch.stack(self.series[name], 1))
