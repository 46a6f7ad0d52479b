"""Profiles to compare a channel with, and the distance from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.sampling import jackknife
from ncl.evaluation.stations import Stations
from ncl.kernels.constants import constant
from ncl.solver.equations import NavierStokes
from ncl.solver.profiles import folds, friction_reynolds, nusselt_numbers, profile_faces, profiles
from ncl.solver.stencils import Terms

# Of the friction velocity, in each quantity.
POWERS = {"U": 1, "u_rms": 1, "v_rms": 1, "w_rms": 1, "uv": 2}
_OF_A_SCALAR, _OF_A_MEAN_FLOW = ("mean", "rms", "flux"), ("U", "uv")
# A table reaches the wall if it starts within so many wall units, and its end within this `y / h`.
_AT_THE_WALL, _AT_THE_END = 5, 0.1
_RMS = ("u_rms", "v_rms", "w_rms")
# The weights of a loss's gaps below the outer layer. The mean flow there needs some excess of
# fluctuations, and the other profiles vanish toward a wall faster than a coarse row can show.
_INNER_WEIGHTS = {"U": 1, "u_rms": 0.3, "w_rms": 0.3}
_TINY = 1e-30
# Nearer to the wall than this `y / h`, an LES with a wall model is not meant to be right.
_OUTER_LAYER = 0.1
_POINTS_IN_A_ROW = 256
# Per peak, the mean velocity's gaps are small beside the stresses', and it would drift unchecked.
_MEAN_GAIN = 4.0
# In the outer layer, an error of 1% in the mean velocity then weighs as 7% in all three rms do.
_OUTER_MEAN_GAIN = 12.0


def is_profile(name: str) -> bool:
    """Whether a statistic is one of the profiles that references have."""
    return name in POWERS or name.partition(":")[0] in _OF_A_SCALAR


def is_nusselt(name: str) -> bool:
    return name.startswith("nusselt:")


def _end(flow: NavierStokes | Terms) -> float:
    """Gives the `y / h` from which a table counts as covering all rows beyond it."""
    return (1 if folds(flow) else 2) - _AT_THE_END


def on_rows_of(
    flow: NavierStokes, y: Sequence[float], columns: Mapping[str, Any]
) -> dict[str, Any]:
    """Moves profiles from the heights `y` to a flow's rows, and keeps the Nusselt numbers."""
    faces = profile_faces(flow)
    centres = flow.grid.centre_positions(1)[: len(faces) - 1]

    def interpolated(profile: np.ndarray, name: str) -> np.ndarray:
        on_the_wall = 0 if name in POWERS else profile[0]
        return np.interp(centres, [0, *y], [on_the_wall, *profile])

    names = filter(is_profile, columns)
    moved = {name: np.apply_along_axis(interpolated, -1, columns[name], name) for name in names}
    kept = {name: columns[name] for name in filter(is_nusselt, columns)}
    return {**moved, **kept, "height": np.diff(faces)}


@dataclass(frozen=True, eq=False)
class Reference:
    """Each curve is `y / h` and the values there: a velocity's in wall units, a scalar's as it is.

    Runs with a wall model are compared `over_rows`: with the curves' averages over each row of
    cells in the outer layer, and relative to the rms of those. Others are compared at every centre,
    relative to the peak. A scalar's mean is always relative to its range. Without a mean flow, the
    `friction_reynolds` is that of the velocity which stands in for the friction's.
    """

    friction_reynolds: float
    curves: Mapping[str, tuple[Sequence[float], Sequence[float]]]
    over_rows: bool = False
    nusselt: Mapping[str, float] = field(default_factory=dict)
    has_mean_flow: bool = True
    needs_memory: ClassVar[bool] = False

    @classmethod
    def of(cls, statistics: Mapping[str, Any]) -> Self:
        y = np.divide(statistics["y"], statistics["half_height"]).tolist()
        velocity = max(statistics["friction_velocity"], _TINY)
        has_mean_flow, reynolds = statistics["has_mean_flow"], statistics["friction_reynolds"]
        curves = {
            name: (y, np.divide(statistics[name], velocity ** POWERS.get(name, 0)).tolist())
            for name in filter(is_profile, statistics)
            if has_mean_flow or name not in _OF_A_MEAN_FLOW
        }
        if not has_mean_flow:
            reynolds = velocity * statistics["half_height"] / statistics["viscosity"]
        nusselt = {name: statistics[name] for name in filter(is_nusselt, statistics)}
        return cls(reynolds, curves, nusselt=nusselt, has_mean_flow=has_mean_flow)

    def friction_velocity(self, flow: NavierStokes | Terms) -> float:
        return max(self.friction_reynolds * flow.viscosity / (flow.grid.lengths[1] / 2), _TINY)

    def turnover(self, flow: NavierStokes) -> float:
        return flow.grid.lengths[1] / 2 / self.friction_velocity(flow)

    def _curve(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A velocity that starts near the wall is continued to 0 on it."""
        y, values = map(np.array, self.curves[name])
        if name in POWERS and y[0] > 0 and y[0] * self.friction_reynolds <= _AT_THE_WALL:
            return np.append(0, y), np.append(0, values)
        return y, values

    def _averages(self, name: str, faces: np.ndarray, end: float) -> np.ndarray:
        """Averages a curve between faces `y / h`, and gives NaN in the rows that it does not cover.

        It is interpolated in `log(1 + y+)`, in which the mean velocity is nearly straight.
        """
        y, values = self._curve(name)
        edges = np.linspace(faces[:-1], faces[1:], _POINTS_IN_A_ROW + 1)
        points = np.log1p((edges[1:] + edges[:-1]) / 2 * self.friction_reynolds)
        beyond = values[-1] if y[-1] >= end else np.nan
        known = np.log1p(y * self.friction_reynolds)
        return np.interp(points, known, values, np.nan, beyond).mean(0)

    def _row_averages(self, name: str, flow: NavierStokes | Terms) -> np.ndarray:
        return self._averages(name, profile_faces(flow) / (flow.grid.lengths[1] / 2), _end(flow))

    def outer_averages(self, name: str, flow: NavierStokes | Terms) -> np.ndarray:
        """Gives the averages over the rows of a profile, with NaN for those near a wall."""
        half_height, averages = flow.grid.lengths[1] / 2, self._row_averages(name, flow)
        centres = flow.grid.centre_positions(1)[: len(averages)]
        is_outer = np.minimum(centres, 2 * half_height - centres) > _OUTER_LAYER * half_height
        return np.where(is_outer, averages, np.nan)

    def bulk_velocity(self) -> float:
        """It is in wall units, and NaN unless the mean velocity reaches the wall and the middle."""
        if "U" not in self.curves:
            return np.nan
        faces = np.linspace(0, 1, _POINTS_IN_A_ROW) ** 2
        if self.curves["U"][0][-1] > 1 + _AT_THE_END:
            faces = np.append(faces, 2 - faces[-2::-1])
        averages = self._averages("U", faces, faces[-1] - _AT_THE_END)
        return float(averages @ np.diff(faces) / faces[-1])

    def _table(self, name: str, flow: Terms, to_the_wall: bool = False) -> np.ndarray:
        """Returns the values in the flow's units, and their weights, in the rows of a profile."""
        grid, (y, values) = flow.grid, self._curve(name)
        unit = self.friction_velocity(flow) ** POWERS.get(name, 0)
        if self.over_rows:
            wanted = self.outer_averages(name, flow) * unit
            covered, size = np.isfinite(wanted), np.sqrt(np.mean(np.nan_to_num(wanted) ** 2))
            if to_the_wall and name in _INNER_WEIGHTS:
                wanted = self._row_averages(name, flow) * unit
                covered = np.where(covered, 1, _INNER_WEIGHTS[name] * np.isfinite(wanted))
            wanted = np.nan_to_num(wanted)
        else:
            centres = grid.centre_positions(1)[: len(profile_faces(flow)) - 1] / (
                grid.lengths[1] / 2
            )
            covered = (centres >= y[0] - 1e-6) & ((centres <= y[-1] + 1e-6) | (y[-1] >= _end(flow)))
            wanted, size = np.interp(centres, y, values * unit), np.abs(values * unit).max()
        size = np.ptp(values) if name.startswith("mean:") else size
        return np.stack([wanted, covered / max(size, _TINY)])

    def gaps(
        self, found: Mapping[str, Tensor], flow: NavierStokes, to_the_wall: bool = False
    ) -> dict[str, Tensor]:
        """Returns each profile's relative gap to its curve, and 0 past its ends.

        With `to_the_wall`, the velocity along it counts in the rows below the outer layer too.
        """
        gaps = {}
        for name in (name for name in self.curves if name in found):
            settings = (self, name, flow.terms, to_the_wall)
            wanted, weight = constant(Reference._table, *settings, like=found[name])
            gaps[name] = (found[name] - wanted) * weight
        return gaps

    def nusselt_gaps(self, found: Mapping[str, Any]) -> list[Any]:
        return [found[name] / wanted - 1 for name, wanted in self.nusselt.items() if name in found]

    def noise(self, sampling_errors: Mapping[str, Any], flow: NavierStokes) -> float:
        """Returns the plain error of profiles that are off by their sampling errors alone."""
        names = (name for name in self.curves if name in sampling_errors)
        gaps = (np.multiply(sampling_errors[n], self._table(n, flow.terms)[1]) for n in names)
        of_nusselt = (sampling_errors[name] / value for name, value in self.nusselt.items())
        return float(sum(np.nan_to_num(np.square(gap)).mean() for gap in (*gaps, *of_nusselt)))

    def errors(self, statistics: Mapping[str, Any], flow: NavierStokes) -> list[float]:
        """Sums the mean squared gaps, both over the cells and weighted by their height.

        The squared relative error of each Nusselt number is added to both.
        """
        names = ["height", *filter(is_profile, statistics)]
        found = {name: torch.tensor(statistics[name], dtype=torch.float64) for name in names}
        squares = sum((gap.square() for gap in self.gaps(found, flow).values()), 0 * found["U"])
        squares = squares + sum(gap * gap for gap in self.nusselt_gaps(statistics))
        means = squares.mean(), (squares * found["height"]).sum() / found["height"].sum()
        return [mean.item() if mean.isfinite() else np.inf for mean in means]

    def error_samples(self, statistics: Mapping[str, Any], flow: NavierStokes) -> list[float]:
        """Returns values that scatter as independent samples of the plain error would."""
        samples = {name: np.array(values) for name, values in statistics["samples"].items()}

        def error(spans: np.ndarray) -> float:
            means = {name: values[spans].mean(0) for name, values in samples.items()}
            return self.errors({**means, "height": statistics["height"]}, flow)[0]

        return jackknife(error, len(samples["U"]))

    @np.errstate(all="ignore")
    def outer_errors(self, statistics: Mapping[str, Any], flow: NavierStokes) -> dict[str, float]:
        """Gives the errors of the friction and the outer flow, by which wall models are judged.

        It compares in units of the bulk velocity, or in the flow's own if the reference has none.
        An error is NaN if the reference lacks its profiles.
        """
        unit, bulk = self.friction_velocity(flow), self.bulk_velocity()
        if np.isfinite(bulk):
            unit = statistics["bulk_velocity"] / np.float64(bulk)
        friction = statistics["friction_reynolds"] * flow.viscosity / (flow.grid.lengths[1] / 2)

        def distance(name: str) -> float:
            wanted = self.outer_averages(name, flow) * (unit if name == "U" else abs(unit))
            covered = np.isfinite(wanted)
            gap = np.subtract(statistics[name], wanted)
            return float(np.linalg.norm(gap[covered]) / np.linalg.norm(wanted[covered]))

        rms = [distance(name) for name in _RMS if name in self.curves and name in statistics]
        return {
            "friction_error": float(np.square(friction / unit) - 1),
            "mean_velocity_error": distance("U") if "U" in self.curves else np.nan,
            "rms_error": float(np.mean(rms)) if rms else np.nan,
        }

    def outer_error_samples(
        self, statistics: Mapping[str, Any], flow: NavierStokes
    ) -> dict[str, list[float]]:
        """Returns values for each error that scatter as independent samples of it would."""
        samples = {name: np.array(values) for name, values in statistics["samples"].items()}

        def samples_of(name: str) -> list[float]:
            def error(spans: np.ndarray) -> float:
                means = {quantity: values[spans].mean(0) for quantity, values in samples.items()}
                return self.outer_errors(means, flow)[name]

            return jackknife(error, len(samples["U"]))

        return {name: samples_of(name) for name in self.outer_errors(statistics, flow)}

    def priced(
        self, statistics: Mapping[str, Any], flow: NavierStokes, coarse: NavierStokes
    ) -> tuple[float, float, list[float]]:
        """Gives the plain error of a run on the rows of `coarse`, its noise, and its samples."""
        # Averages over rows are compared on the run's own rows, since no interpolation keeps them.
        rows = flow if self.over_rows else coarse
        moved = partial(on_rows_of, rows, statistics["y"])
        found = {**moved(statistics), "samples": moved(statistics["samples"])}
        noise = self.noise(moved(statistics["scatter"]), rows)
        return self.errors(found, rows)[0], noise, self.error_samples(found, rows)

    def score(
        self, statistics: Mapping[str, Any], flow: NavierStokes, friction_weight: float
    ) -> float:
        """Gives the error by which a training chooses its weights."""
        found = sum(self.errors(statistics, flow)) / 2
        if self.has_mean_flow:
            # The profiles alone barely see the friction, which lies in their first cell.
            stress = statistics["friction_reynolds"] / self.friction_reynolds
            found += friction_weight * (stress * stress - 1) ** 2
        # The errors already hold each of these once.
        found += (friction_weight - 1) * sum(gap * gap for gap in self.nusselt_gaps(statistics))
        if self.over_rows and "U" in self.curves:
            mean = self.outer_errors(statistics, flow)["mean_velocity_error"]
            found += (_OUTER_MEAN_GAIN**2 - 1) * mean * mean
        return found if math.isfinite(found) else math.inf

    def loss_gaps(
        self, moments: Tensor, flow: NavierStokes, friction_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Gives those of the mean flow, and of the stresses. Their squares sum to the loss."""
        found = profiles(moments, flow)
        shares = (found["height"] / found["height"].sum() + 1 / len(found["height"])) / 2
        # A short window would mend the outer rows at the cost of any row that did not count.
        gaps = self.gaps(found, flow, to_the_wall=True)
        gaps = {name: gap * shares.sqrt() for name, gap in gaps.items()}
        if self.has_mean_flow:
            reynolds = friction_reynolds(moments, flow.grid, flow.viscosity)
            at_walls = [(reynolds / self.friction_reynolds).square() - 1]
            # What mends a scalar's rms, flux or Nusselt number within a window flattens its mean,
            # and so makes them worse in the end. The training would run away.
            gaps = {
                name: gap for name, gap in gaps.items() if not name.startswith(("rms:", "flux:"))
            }
        else:
            at_walls = self.nusselt_gaps(nusselt_numbers(moments, flow))
        friction = torch.stack(at_walls) if at_walls else shares[:0]
        gain = _OUTER_MEAN_GAIN if self.over_rows else _MEAN_GAIN
        means = [gain * gaps.pop(name) for name in list(gaps) if name.startswith(("U", "mean:"))]
        slow = torch.cat([friction_weight**0.5 * friction, *means])
        return slow, torch.cat([shares[:0], *gaps.values()])


# What the runs of a flow with walls or a body are held against.
AnyReference: TypeAlias = Reference | Stations
