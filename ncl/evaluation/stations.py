"""Profiles at stations along a body and the stress on it, and the distance of a run from those."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.evaluation.bodies import PROFILES
from ncl.evaluation.sampling import jackknife
from ncl.kernels.constants import constant
from ncl.solver import bodies, mean_fields
from ncl.solver.body_stress import between
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.surface import surface

# Points count from this share of the box's height off a wall, which on periodic hills is 0.1.
_CLEARANCE = 1 / 30.4
# An error of 10% in the stress on the wall then weighs as one of 1% in the mean velocity.
_STRESS_GAIN = 0.1
# The fluctuations are about this share of the speed, so `uv` errs as an rms does when divided by
# it.
_INTENSITY = 0.25
_MOST_SHOWN = 12
WALL_STRESS = "wall_stress"


@dataclass(frozen=True, eq=False)
class Stations:
    """Each curve is the x, the y and the values of some points, in the flow's own units.

    It serves a flow past a body as a `Reference` serves a channel.
    """

    curves: Mapping[str, tuple[Sequence[float], Sequence[float], Sequence[float]]]
    # A mean along z alone scatters too much for a loss, so a training averages it over time too.
    needs_memory: ClassVar[bool] = True

    @classmethod
    def of(cls, statistics: Mapping[str, Any], grid: Grid) -> Self:
        """Takes every column of cells as a station."""
        lines = (grid.centre_positions(axis) for axis in (0, 1))
        points = np.stack(np.meshgrid(*lines, indexing="ij")).reshape(2, -1)
        found = mean_fields.fields(statistics["moments"], grid)
        curves: dict[str, Any] = {WALL_STRESS: (*statistics["surface"], statistics[WALL_STRESS])}
        for name in PROFILES:
            x, y, weights = mean_fields.interpolation(grid, name, points)
            curves[name] = (*points, (found[name].numpy()[x, y] * weights).sum(0))
        return cls(curves)

    @cached_property
    def speed(self) -> float:
        """Gives the size of the mean velocity and the fluctuations, which scales the gaps."""
        velocities = (self.curves[name][2] for name in PROFILES[:-1] if name in self.curves)
        return max(math.sqrt(sum(np.mean(np.square(values)) for values in velocities)), 1e-30)

    @property
    def shown(self) -> list[float]:
        """Gives the places of the stations, if they are few enough to draw."""
        places = {x for name in PROFILES if name in self.curves for x in self.curves[name][0]}
        return sorted(places) if len(places) <= _MOST_SHOWN else []

    def turnover(self, flow: NavierStokes) -> float:
        return flow.grid.lengths[0] / self.speed

    def friction_velocity(self, flow: NavierStokes) -> float:
        """Without a stated stress it is a twentieth of the speed, as in turbulent channels."""
        if WALL_STRESS not in self.curves:
            return self.speed / 20
        return max(float(np.mean(np.square(self.curves[WALL_STRESS][2]))) ** 0.25, 1e-30)

    def _gaps(self, moments: Tensor, grid: Grid) -> dict[str, Tensor]:
        """Gives each curve's gaps, whose squares sum to its mean square over the stations."""
        found, gaps = mean_fields.fields(moments, grid), {}
        found[WALL_STRESS] = mean_fields.mean_loads(moments, grid).wall_stress[:, None]
        for name in self.curves:
            x, y = constant(_places, self, name, grid, like=moments)
            *weights, wanted = constant(_weights, self, name, grid, like=moments)
            gaps[name] = (found[name][x, y] * torch.stack(weights)).sum(0) - wanted
        return gaps

    def _relative(self, moments: Tensor, grid: Grid, friction_weight: float) -> dict[str, Tensor]:
        sizes = {"uv": 2 * _INTENSITY * self.speed**2}
        if WALL_STRESS in self.curves:
            rms = max(float(np.sqrt(np.mean(np.square(self.curves[WALL_STRESS][2])))), 1e-30)
            sizes[WALL_STRESS] = rms / _STRESS_GAIN / max(friction_weight, 1e-30) ** 0.5
        gaps = self._gaps(moments, grid)
        return {name: gap / sizes.get(name, self.speed) for name, gap in gaps.items()}

    def loss_gaps(
        self, moments: Tensor, flow: NavierStokes, friction_weight: float
    ) -> tuple[Tensor, Tensor]:
        gaps = torch.cat([*self._relative(moments, flow.grid, friction_weight).values()])
        return gaps[:0], gaps

    def _plain_error(self, moments: Tensor, grid: Grid) -> float:
        gaps = self._relative(moments, grid, 1)
        return _finite(
            sum(gap.square().sum() for gap in ([gaps["U"]] if "U" in gaps else gaps.values()))
        )

    def score(
        self, statistics: Mapping[str, Any], flow: NavierStokes, friction_weight: float = 1
    ) -> float:
        return _finite(
            self.loss_gaps(statistics["moments"], flow, friction_weight)[1].square().sum()
        )

    def errors(self, statistics: Mapping[str, Any], flow: NavierStokes) -> list[float]:
        """Gives the mean squared relative gap of the mean velocity, and then that of all curves."""
        return [self._plain_error(statistics["moments"], flow.grid), self.score(statistics, flow)]

    def error_samples(self, statistics: Mapping[str, Any], flow: NavierStokes) -> list[float]:
        spans = torch.cat(statistics["spans"])
        return jackknife(lambda used: self._plain_error(spans[used], flow.grid), len(spans))

    def velocity_error(self, moments: Tensor, grid: Grid) -> float:
        """Gives the rms difference in the mean velocity along x, in the flow's units."""
        return math.sqrt(self._plain_error(moments, grid)) * self.speed

    def priced(
        self, statistics: Mapping[str, Any], flow: NavierStokes, coarse: NavierStokes
    ) -> tuple[float, float, list[float]]:
        """Gives the plain error of a run on any grid, its noise, and its samples."""
        gaps = [self._relative(block, flow.grid, 1) for block in statistics["blocks"]]
        name = "U" if "U" in self.curves else next(iter(self.curves))
        noise = torch.stack([gap[name] for gap in gaps]).var(0, correction=0).sum() / max(
            1, len(gaps) - 1
        )
        error = self._plain_error(statistics["moments"], flow.grid)
        return error, float(noise.nan_to_num(0)), self.error_samples(statistics, flow)


def _finite(error: Any) -> float:
    return float(error) if math.isfinite(error) else math.inf


def _shares(x: np.ndarray, y: np.ndarray, is_clear: np.ndarray) -> np.ndarray:
    """Weighs every station alike, and each of its clear points by the height that it stands for."""
    shares = np.zeros(len(x))
    for station in np.unique(x[is_clear]):
        own = np.flatnonzero(x == station)
        own = own[np.argsort(y[own])]
        heights = (np.gradient(y[own]) if len(own) > 1 else np.ones(1)) * is_clear[own]
        shares[own] = heights / heights.sum()
    return shares / shares.sum()


def _is_clear(x: np.ndarray, y: np.ndarray, grid: Grid) -> np.ndarray:
    height, body = grid.lengths[1], bodies.body_of(grid)
    heights = y + _CLEARANCE * height * np.array([[-1], [0], [1]])
    is_within = ((heights >= 0) & (heights <= height)).all(0) | grid.is_periodic(1)
    return np.asarray(is_within & (body.distance_at(x[None], heights % height) > 0).all(0))


@cache
def _sampling(stations: Stations, name: str, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Gives the places that a curve reads, and their weights with the wanted values below them."""
    x, y, values = map(np.array, stations.curves[name])
    if name == WALL_STRESS:
        (known, _), _, is_closed = surface(grid)
        is_clear = is_closed | ((x >= known[0]) & (x <= known[-1]))
        columns, weights = between(known, x, grid.lengths[0] if is_closed else None)
        places, shares = np.stack([columns, 0 * columns]), is_clear / max(1, is_clear.sum())
    else:
        *found, weights = mean_fields.interpolation(grid, name, np.stack([x, y]))
        places, is_clear = np.stack(found), _is_clear(x, y, grid)
        shares = _shares(x, y, is_clear) if is_clear.any() else 0 * x
    if not is_clear.any():
        raise InputError(
            f"no point of the given {name} lies in the fluid of this flow. Check its x and y."
        )
    return places[..., is_clear], (np.vstack([weights, values]) * np.sqrt(shares))[:, is_clear]


def _places(stations: Stations, name: str, grid: Grid) -> np.ndarray:
    return _sampling(stations, name, grid)[0]


def _weights(stations: Stations, name: str, grid: Grid) -> np.ndarray:
    return _sampling(stations, name, grid)[1]
