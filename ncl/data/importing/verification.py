"""Holds a trajectory against the equations that it states, and names what the data contradict."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ncl.data.snapshots import spread
from ncl.errors import InputError
from ncl.solver import diagnostics, volumes
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid, velocity_of
from ncl.solver.scalars import Scalar

_REACH, _PLACES = 3, 4
_LARGEST_RESIDUAL, _LARGEST_CHANGE = 0.2, 0.3
# The terms that a wrong statement leaves in the residual, and what to say. The simplest is first.
_CAUSES = {
    ("viscous",): "the viscosity: theirs is {:.3g} times as large. Check --reynolds",
    ("stated",): "the times: theirs are {:.3g} times as long. Check --save-interval and --lengths",
    ("convective", "viscous"): "the box, which is {:.3g} times as long as theirs. Check --lengths",
    ("forcing", "u", "mean force"): "the forcing: they show another force or drag. Check --forcing",
}
_MIRRORED = "the axes or a sign: they obey the equations with a term reversed. Check --axes"
_IMBALANCE = "the forcing, which does not balance the wall friction. Check --forcing and --reynolds"
_OR_FILTER = "or give --filter if it is coarsened."
Snapshot = dict[str, Tensor]


def held_bulk_velocity(fields: Sequence[Tensor], grid: Grid, stated: float | None) -> float:
    """The stated bulk velocity or else that of the data, if all snapshots have it to 1%."""
    found = np.array([float(diagnostics.bulk_velocity(u, grid)) for u in fields])
    speed = float(volumes.weighted(velocity_of(fields[-1]), grid).square().sum(1).mean().sqrt())
    wanted = float(f"{found[0]:.5g}") if stated is None else stated
    if np.abs(found - wanted).max() > 0.01 * speed:
        raise InputError(
            f"the data contradict a constant bulk velocity of {wanted:g}: theirs is "
            f"{found.min():.5g} to {found.max():.5g}. Check --forcing."
        )
    return wanted


def shift_to_origin(flow: NavierStokes, u: Tensor, axis: int, start: float) -> int:
    """The cells to roll a box that starts at `start` cells by, so that its forcing stays put."""

    def is_harmless(cells: int) -> bool:
        moved = flow.body_force(u.roll(cells, axis + 2))
        return torch.allclose(moved, flow.body_force(u).roll(cells, axis + 2))

    # The coordinates of a staggered field may be those of its faces, half a cell either way.
    if abs(start) < 0.75 or is_harmless(round(start - 0.25)) or is_harmless(round(start + 0.25)):
        return 0
    if abs(start - round(start)) > 0.05:
        raise InputError(
            f"the forcing counts from 0, but by its coordinates the box starts {start:.4g} cells "
            "from there. That must be a whole number: give the coordinates of the cells' centres."
        )
    return round(start)


def _terms(flow: NavierStokes, snapshot: Snapshot, rate: Tensor, t: float) -> dict[str, Tensor]:
    """The terms of the stated equations, and what they leave of the measured `rate`, du/dt."""
    u, along_x = snapshot["u"], torch.zeros_like(rate)
    along_x[:, 0] = 1
    carried = [Scalar(scalar.name, 0) for scalar in flow.scalars]
    # A wall's stated flux is no part of the diffusion, so it does not scale with the diffusivity.
    undiffused = [Scalar(**{**vars(scalar), "diffusivity": 0}) for scalar in flow.scalars]
    stages = (
        NavierStokes(flow.grid, 0, scalars=carried),
        replace(flow, viscosity=0, scalars=undiffused),
        flow,
    )
    convective, inviscid, whole = (flow.project(stage.force(u, t)) for stage in stages)
    residual = rate - whole - snapshot.get("commutator", 0)
    return {
        "stated": rate - residual,
        "convective": convective,
        "viscous": whole - inviscid,
        "forcing": inviscid - convective,
        "residual": residual,
        "along x": along_x,
        "mean force": along_x * residual.mean([2 + axis for axis in flow.grid.axes[::2]], True),
    }


class Fit:
    """The stated momentum equation, tried at a few snapshots. `read` gives one by its index."""

    def __init__(self, flow: NavierStokes, times: np.ndarray, read: Callable[[int], Snapshot]):
        # The inner products of all terms, summed over the snapshots.
        self._products: dict[tuple[str, str], float] = defaultdict(float)
        self._flow, self._reach, self.substeps = flow, min(_REACH, (len(times) - 1) // 2), 1
        for index in spread(np.arange(self._reach, len(times) - max(self._reach, 1)), _PLACES):
            self._add(int(index), times, read)
        self.residual = self._size("residual") / self._size("rate")

    def _add(self, index: int, times: np.ndarray, read: Callable[[int], Snapshot]) -> None:
        flow, snapshot, interval = self._flow, read(index), times[index + 1] - times[index]
        near = range(index - self._reach, index + max(self._reach, 1) + 1)
        offsets = (times[near] - times[index]) / interval
        weights = np.linalg.inv(np.vander(offsets, increasing=True))[1] / interval
        u, change = snapshot["u"], read(index + 1)["u"] - snapshot["u"]
        rate = sum((w * read(i)["u"] for w, i in zip(weights, near, strict=True)), 0 * u)
        terms = {"u": u, "rate": rate, "change": change, "bend": change / interval - rate}
        terms |= _terms(flow, snapshot, rate, float(times[index]))
        terms = {name: self._part(term).flatten() for name, term in terms.items()}
        for a, b in product(terms, terms):
            self._products[a, b] += float(terms[a] @ terms[b])
        step = flow.stable_step(
            flow.measure_speeds(u, float(times[index])).add(1e-300).tolist(), 0.5
        )
        self.substeps = max(self.substeps, math.ceil(interval / step))

    def _part(self, term: Tensor) -> Tensor:
        return velocity_of(volumes.weighted(term, self._flow.grid))

    def _size(self, name: str) -> float:
        return max(self._products[name, name], 1e-300) ** 0.5

    def _refitted(self, names: Sequence[str]) -> tuple[float, float]:
        """What residual these terms leave at best, and the factor on the first that it takes."""
        matrix = np.array([[self._products[a, b] for b in names] for a in names])
        target = np.array([self._products[name, "residual"] for name in names])
        changes = np.linalg.lstsq(matrix, target)[0]
        return max(self._size("residual") ** 2 - changes @ target, 0) ** 0.5, 1 + changes[0]

    def _check_coefficients(self) -> None:
        """Data prove a statement wrong if they obey the equations once it alone is changed."""
        residual, rate = self._size("residual"), self._size("rate")
        fits = {names: self._refitted(names) for names in _CAUSES}
        enough = 2 * min(left for left, _ in fits.values()) + 0.02 * residual
        names = next(names for names, (left, _) in fits.items() if left <= enough)
        left, factor = fits[names]
        if "forcing" in names:
            factor = 1 + residual / (self._size("forcing") + self._size("viscous") / 2)
        # Differences in space and in time err a little, and that can pass for a wrong coefficient.
        is_wrong = abs(factor - 1) > 0.1 + self._size("bend") / rate and self.residual > 1e-3
        share = 1 / 3 if 0.6 < factor < 1.6 else 0.7  # A gross error needs less proof.
        if is_wrong and left < min(share * residual, _LARGEST_RESIDUAL * rate):
            cause = _CAUSES[names].format(factor) if factor > 0 else _MIRRORED
            raise InputError(f"the data contradict {cause}, {_OR_FILTER}")

    def _is_balanced(self) -> bool:
        """Any scheme conserves momentum, and its mean varies slowly between distant snapshots."""
        left, *terms = (abs(self._products[n, "along x"]) for n in ("residual", "rate", "viscous"))
        return left <= 0.3 * sum(terms) + 1e-4 * self._size("rate") * self._size("along x")

    def check(self) -> list[str]:
        """Refuses what the data contradict, and returns a warning if they cannot confirm it."""
        is_close = self._size("change") <= _LARGEST_CHANGE * self._size("u")
        if is_close and self._reach:
            self._check_coefficients()
        is_free = self._flow.grid.walls and self._flow.held_bulk_velocity is None
        if is_free and not self._is_balanced():
            raise InputError(f"the data contradict {_IMBALANCE}, {_OR_FILTER}")
        if not is_close:
            return ["The snapshots lie too far apart to check its physics."]
        if self.residual > _LARGEST_RESIDUAL:
            return [f"It does not satisfy its stated equations. Check all flags, {_OR_FILTER}"]
        return []


class ScalarFit(Fit):
    """The stated equation of one scalar."""

    def __init__(
        self, flow: NavierStokes, times: np.ndarray, read: Callable[[int], Snapshot], index: int
    ) -> None:
        self._scalar, self._component = flow.scalars[index], flow.grid.dimension + index
        self._last = read(len(times) - 1)["u"][:, self._component]
        super().__init__(flow, times, read)

    def _part(self, term: Tensor) -> Tensor:
        return volumes.weighted(term, self._flow.grid)[:, self._component]

    def _check_walls(self) -> None:
        """Extends the means of the two nearest rows to each wall that is said to hold a value."""
        grid, scalar = self._flow.grid, self._scalar
        means = self._last.transpose(1, 2).flatten(2).mean(2)[0].numpy()
        y, spread = grid.centre_positions(1), float(self._last.max() - self._last.min())
        for stated, rows, wall in zip(
            scalar.walls, ([0, 1], [-1, -2]), (0, grid.lengths[1]), strict=True
        ):
            (near, far), (to_near, to_far) = means[rows], np.abs(y[rows] - wall)
            found = near + (near - far) * to_near / (to_far - to_near)
            # Rows that do not resolve the layer fall short of the wall's value by this much.
            allowed = 0.1 * spread + abs(near - far)
            if stated is not None and abs(found - stated) > allowed:
                raise InputError(
                    f"the data contradict the walls of {scalar.name}: it comes to {found:.3g} at "
                    f"y = {wall:g}, and not to {stated:g}. Check --scalar, {_OR_FILTER}"
                )

    def check(self) -> list[str]:
        name = self._scalar.name
        if self._scalar.is_held.any():
            self._check_walls()
        if not self._reach or self._size("bend") > _LARGEST_CHANGE * self._size("rate"):
            return [f"The snapshots lie too far apart to check the physics of {name}."]
        left, factor = self._refitted(["viscous"])
        is_wrong = abs(factor - 1) > 0.1 + self._size("bend") / self._size("rate")
        if is_wrong and factor > 0 and self.residual > 1e-3 and left < self._size("residual") / 3:
            raise InputError(
                f"the data contradict the diffusivity of {name}: theirs is {factor:.3g} times as "
                f"large. Check its prandtl, {_OR_FILTER}"
            )
        if self.residual > _LARGEST_RESIDUAL:
            return [f"{name} does not satisfy its stated equation. Check --scalar, {_OR_FILTER}"]
        return []
