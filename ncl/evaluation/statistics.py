"""Statistics of periodic fields, with one row for each member of a batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.metrics import shell_transfer
from ncl.solver import diagnostics
from ncl.solver.equations import NavierStokes
from ncl.solver.filters import face_average
from ncl.solver.grid import Grid, velocity_of

CORRELATED = 0.95
_BINS, _REACH, _SEPARATIONS = 41, 6, 12
_ORDERS = (2, 3, 4)


def _vorticities(u: Tensor, grid: Grid) -> Tensor:
    planes = [(a, b) for b in grid.axes for a in range(b)]
    # The middle one of three is the component along -y.
    parts = [diagnostics.vorticity(u, grid, p[::-1] if p == (0, 2) else p) for p in planes]
    return torch.stack(parts, 1).flatten(1)


def increments(u: Tensor, cells: int) -> Tensor:
    """Returns the differences of the velocity along x, over so many cells along x."""
    return (u[:, 0].roll(-cells, 1) - u[:, 0]).flatten(1)


def correlation(v: Tensor, u: Tensor, grid: Grid, shape: Sequence[int] | None = None) -> Tensor:
    """Correlates the vorticities of two fields, or of their face averages on the grid `shape`."""
    if shape:
        v, u, grid = face_average(v, shape), face_average(u, shape), Grid(shape, grid.lengths)
    return torch.cosine_similarity(_vorticities(v, grid), _vorticities(u, grid), eps=1e-30)


def correlation_time(times: np.ndarray, correlations: np.ndarray) -> float:
    """Returns when the correlation first falls below 0.95, or else the last time."""
    lost = np.flatnonzero(~(correlations >= CORRELATED))
    if not lost.size or not lost[0]:
        return float(times[0 if lost.size else -1])
    last, first = lost[0] - 1, lost[0]
    if not np.isfinite(correlations[first]):
        return float(times[last])
    return float(np.interp(CORRELATED, correlations[[first, last]], times[[first, last]]))


def dissipation(u: Tensor, subgrid: Tensor, flow: NavierStokes) -> Tensor:
    """Returns the rate at which viscosity and the subgrid force take energy."""
    viscous = 2 * flow.viscosity * diagnostics.enstrophy(u, flow.grid)
    return viscous - diagnostics.inner(u, subgrid, flow.grid)


class Sampler:
    """`typical` fields set the width of the distributions' bins."""

    def __init__(self, grid: Grid, typical: Tensor) -> None:
        self.grid, self._inviscid = grid, NavierStokes(grid, 0)
        self._shells = diagnostics.highest_full_shell(grid) + 1
        cells = np.geomspace(1, grid.shape[0] // 2, _SEPARATIONS).round().astype(int)
        self._cells = np.unique(cells)
        self._edges = {
            name: np.linspace(-_REACH, _REACH, _BINS + 1) * (float(values.std()) or 1)
            for name, values in self._distributed(typical).items()
        }

    def _distributed(self, u: Tensor) -> dict[str, Tensor]:
        return {"vorticity": _vorticities(u, self.grid), "increment": increments(u, 1)}

    def axes(self) -> dict[str, list[float]]:
        waves, distances = np.arange(1, self._shells), self._cells * self.grid.spacing[0]
        found = {
            "spectrum": waves,
            "flux": waves,
            **{name: (edges[1:] + edges[:-1]) / 2 for name, edges in self._edges.items()},
            **{f"structure_{order}": distances for order in _ORDERS},
        }
        return {name: values.tolist() for name, values in found.items()}

    def __call__(self, u: Tensor, subgrid: Tensor) -> dict[str, np.ndarray]:
        gained = shell_transfer(
            velocity_of(u), self._inviscid.force(velocity_of(u)) + velocity_of(subgrid), self.grid
        )
        found = {
            "spectrum": on_host(diagnostics.spectrum(u, self.grid)[1])[:, 1 : self._shells],
            "flux": -gained.cumsum(1)[:, 1 : self._shells],
        }
        for name, values in self._distributed(u).items():
            edges = self._edges[name]
            counts = np.array([np.histogram(row, edges)[0] for row in on_host(values)])
            sound = on_host(values.isfinite().all(1, keepdim=True))
            found[name] = np.where(sound, counts / values.shape[1] / np.diff(edges), np.nan)
        differences = (increments(u, int(cells)) for cells in self._cells)
        moments = [torch.stack([d.pow(order).mean(1) for order in _ORDERS]) for d in differences]
        structure = on_host(torch.stack(moments, -1))
        return found | {f"structure_{n}": rows for n, rows in zip(_ORDERS, structure, strict=True)}


def on_host(values: Tensor) -> np.ndarray:
    return values.double().cpu().numpy()


@np.errstate(all="ignore")
def time_means(samples: list[dict[str, np.ndarray]]) -> dict[str, list[list[float]]]:
    """Returns each statistic's mean over the sampled times, with a row for each trajectory."""
    return {name: np.mean([sample[name] for sample in samples], 0).tolist() for name in samples[0]}
