"""The price of a run between walls, where the error is that of the profiles; and its ladder."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import dropwhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.cost import fastest_stepper
from ncl.evaluation.free_run import FreeRun
from ncl.evaluation.ladder import safe_step
from ncl.evaluation.pricing import TOLERANCE, Pace, costs, longest_pace, paces
from ncl.evaluation.references import POWERS, Reference
from ncl.solver.equations import Equation, NavierStokes
from ncl.solver.grid import Grid

_FACTORS = (1.5, 2, 3, 5, 8)
# A rung runs for whole turnovers, so these many cells take minutes.
MOST_CELLS = {"cpu": 2**17, "cuda": 2**23}
# In wall units. Thinner cells resolve nothing more, and their diffusion would shorten the step.
_THINNEST = 1.5
_SAMPLES_PER_CELL = 64


def refined(grid: Grid, factor: float, thinnest: float) -> Grid:
    """Cells that are smaller by the factor, and stretched as smoothly, but not past `thinnest`."""
    rows = grid.shape[1]
    places = (np.arange(rows * _SAMPLES_PER_CELL) + 0.5) / _SAMPLES_PER_CELL
    logarithms = np.log(np.diff(grid.face_positions(1)))
    heights = np.exp(np.interp(places, np.arange(rows) + 0.5, logarithms))
    y, counts = (
        np.append(0, part.cumsum()) for part in (heights, (heights / thinnest).clip(1, factor))
    )
    shape = [round(n * factor) for n in grid.shape]
    shape[1] = 2 * round(counts[-1] / _SAMPLES_PER_CELL / 2)
    faces = np.interp(np.linspace(0, counts[-1], shape[1] + 1), counts, y / y[-1])
    return Grid(shape, grid.lengths, True, faces * grid.lengths[1])


def _spread_over(u: Tensor, coarse: Grid, flow: NavierStokes) -> Tensor:
    """Each cell takes the values of the one that it lies in. A burn-in forgets the steps."""
    for axis in coarse.axes:
        cells = np.searchsorted(coarse.face_positions(axis), flow.grid.centre_positions(axis)) - 1
        u = u.index_select(2 + axis, torch.tensor(cells, device=u.device))
    return flow.project(u)


def on_rows_of(grid: Grid, y: Sequence[float], columns: Mapping[str, Any]) -> dict[str, Any]:
    """Profiles at the heights `y`, which vanish on the wall, moved to a grid's lower half."""
    half = (grid.shape[1] + 1) // 2
    centres, faces = grid.centre_positions(1)[:half], grid.face_positions(1)[: half + 1]
    moved = {
        name: np.interp(centres, [0, *y], [0, *columns[name]]) for name in POWERS if name in columns
    }
    return {**moved, "height": np.diff(np.minimum(faces, grid.lengths[1] / 2))}


def longest_free_pace(error: Callable[[Pace], float], limit: float, trials: Sequence[Pace]) -> Pace:
    """As `longest_pace`, in fewer whole runs. Those that blow up end early."""
    stable = [*dropwhile(lambda pace: not math.isfinite(error(pace)), trials[:-1]), trials[-1]]
    return stable[0] if error(stable[0]) <= limit else longest_pace(error, limit, stable)


@dataclass(frozen=True)
class ChannelCourse:
    """Free runs from `starts`, all scored on the rows of the grid of `flow`."""

    flow: NavierStokes
    starts: Tensor
    reference: Reference
    interval: float
    burn_in: int
    samples: int

    def _error_and_noise(self, run: FreeRun) -> tuple[float, float]:
        found = run.statistics()
        moved = partial(on_rows_of, self.flow.grid, found["y"])
        error = self.reference.errors(moved(found), self.flow)[0]
        return error, self.reference.noise(moved(found["sampling_errors"]), self.flow)

    @torch.no_grad()
    def _price(
        self, equation: Equation, flow: NavierStokes, starts: Tensor, substeps: int
    ) -> dict[str, float]:
        @cache
        def measured(pace: Pace) -> tuple[float, float]:
            times = (self.interval, pace.steps, self.burn_in, self.samples)
            return self._error_and_noise(FreeRun(equation, flow, starts, *times))

        finest = Pace(substeps)
        error, noise = measured(finest)
        # Two runs differ by chance too, which must not hold a step back.
        limit = max(TOLERANCE * error, (math.sqrt(error) + math.sqrt(noise)) ** 2)
        pace = longest_free_pace(lambda pace: measured(pace)[0], limit, paces(finest, 1))
        steps = (self.interval / each.steps for each in (pace, finest))
        stepper = partial(fastest_stepper, equation)
        return {"error_mean": measured(pace)[0], **costs(stepper, starts[:1], *steps)}

    def price(self, equation: Equation, substeps: int) -> dict[str, float]:
        return self._price(equation, self.flow, self.starts, substeps)

    def grids(self, dns: Grid | None) -> Iterator[Grid]:
        """They stay below the DNS, which would be its own reference."""
        coarse, most = self.flow.grid, MOST_CELLS[self.starts.device.type]
        thinnest = _THINNEST * self.flow.viscosity / self.reference.friction_velocity(self.flow)
        yield coarse
        for factor in _FACTORS:
            grid = refined(coarse, factor, thinnest)
            if grid.cells > most or (dns and grid.shape[0] >= dns.shape[0]):
                return
            yield grid

    def price_rung(self, flow: NavierStokes) -> dict[str, Any]:
        starts = _spread_over(self.starts, self.flow.grid, flow)
        substeps = math.ceil(self.interval / safe_step("staggered", flow, starts[:1].clone()))
        return {"shape": flow.grid.shape, **self._price(flow, flow, starts, substeps)}
