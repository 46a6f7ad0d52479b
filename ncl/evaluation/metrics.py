"""Measures of a closure on fixed snapshots, with no time stepping."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.forecast import batch_limit
from ncl.evaluation.snapshots import Snapshots
from ncl.solver import diagnostics
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.symmetry import generators

Closure: TypeAlias = Callable[[Tensor], Tensor]


def _blocks(data: Snapshots, indices: np.ndarray) -> Iterator[np.ndarray]:
    size = min(64, batch_limit(data))
    return (indices[start : start + size] for start in range(0, len(indices), size))


@torch.no_grad()
def prior_errors(
    closure: Closure, flow: NavierStokes, data: Snapshots, indices: np.ndarray
) -> list[float]:
    """`|m - c| / |c|` and `|P m - c| / |c|`, each one norm over all the snapshots."""
    squares = torch.zeros(3, dtype=torch.float64, device=data.device)
    for block in _blocks(data, indices):
        force, target = closure(data.on_device("u", block)), data.on_device("commutator", block)
        parts = (force - target, flow.project(force) - target, target)
        squares += torch.stack([part.double().square().sum() for part in parts])
    return (squares[:2] / squares[2]).sqrt().tolist()


def energy_transfer(u: Tensor, force: Tensor, grid: Grid) -> np.ndarray:
    """The mean rate at which a force feeds each shell of the spectrum."""
    # A GPU sums a shell in varying order, and that rounding would pass for backscatter.
    u, force = u.cpu().double(), force.cpu().double()
    # Energy is quadratic, so this central difference is exact.
    gained, lost = (diagnostics.spectrum(u + sign * force, grid)[1] for sign in (1, -1))
    return ((gained - lost) / 2).mean(0).numpy()


def symmetry_error(closure: Closure, u: Tensor, grid: Grid) -> float:
    """`|m(g u) - g m(u)| / |m(u)|`, averaged over the grid's reflections and axis swaps."""
    force = closure(u)
    gaps = [(closure(g(u)) - g(force)).norm() for g in generators(grid)]
    return float(torch.stack(gaps).mean() / force.norm().clamp_min(torch.finfo(u.dtype).tiny))
