"""Measures of a closure that need no time stepping."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.data.snapshots import Snapshots
from ncl.evaluation.forecast import batch_limit
from ncl.kernels import exact_convolutions
from ncl.solver import diagnostics
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.symmetry import generators

Closure: TypeAlias = Callable[[Tensor], Tensor]
_ROUND_OFF_SHARE = 1e-10


def blocks(data: Snapshots, indices: np.ndarray) -> Iterator[np.ndarray]:
    size = min(64, batch_limit(data))
    return (indices[start : start + size] for start in range(0, len(indices), size))


@torch.no_grad()
def prior_errors(
    closure: Closure, flow: NavierStokes, data: Snapshots, indices: np.ndarray
) -> list[float]:
    """Returns `|m - c| / |c|` and `|P m - c| / |c|`, each one norm over all the snapshots.

    With scalars, each is the mean over the velocity and those.
    """
    squares = torch.zeros(3, 1 + len(flow.scalars), dtype=torch.float64, device=data.device)
    for block in blocks(data, indices):
        force, target = closure(data.on_device("u", block)), data.on_device("commutator", block)
        parts = (force - target, flow.project(force) - target, target)
        fields = (field for part in parts for field in diagnostics.by_field(part, flow.grid))
        squares += torch.stack([field.double().square().sum() for field in fields]).view(3, -1)
    return (squares[:2] / squares[2]).sqrt().mean(1).tolist()


@torch.no_grad()
def rounding_share(closure: Closure, u: Tensor, in_float32: Closure | None = None) -> float:
    """Returns how much of the force is the noise of bfloat16, or of a GPU's TF32."""
    unrounded, rounded = in_float32 or closure, closure(u).clone()
    with exact_convolutions():
        exact = unrounded(u).clone()
        # A closure that draws random numbers differs from itself too.
        scatter = torch.dist(unrounded(u), exact)
    if torch.dist(rounded, exact) <= 2 * scatter:
        return 0.0
    return float(torch.dist(rounded, exact) / exact.norm())


def energy_transfer(u: Tensor, force: Tensor, grid: Grid) -> np.ndarray:
    return np.asarray(shell_transfer(u, force, grid).mean(0))


def shell_transfer(u: Tensor, force: Tensor, grid: Grid) -> np.ndarray:
    """Returns the rate at which a force feeds each shell of each member's spectrum."""
    # A GPU sums a shell in varying order, and that rounding would pass for backscatter.
    u, force = u.cpu().double(), force.cpu().double()
    # Energy is quadratic, so this central difference is exact.
    gained, lost = (diagnostics.spectrum(u + sign * force, grid)[1] for sign in (1, -1))
    return ((gained - lost) / 2).numpy()


def backscatter(transfer: np.ndarray) -> float:
    """Returns the share of all exchange with the shells that feeds them."""
    return float(transfer.clip(min=0).sum() / max(np.abs(transfer).sum(), 1e-300))


def spectrum_error(spectrum: np.ndarray, reference: np.ndarray) -> float:
    """Averages the distance in decades over the shells whose reference is above round-off."""
    occupied = 1 + np.flatnonzero(reference[1:] > _ROUND_OFF_SHARE * reference.sum())
    with np.errstate(all="ignore"):
        decades = np.abs(np.log10(spectrum[occupied] / reference[occupied])).sum() / len(occupied)
    return float(decades) if np.isfinite(decades) else np.inf


def symmetry_error(closure: Closure, u: Tensor, flow: NavierStokes) -> float:
    """Averages `|m(g u) - g m(u)| / |m(u)|` over the flow's reflections and axis swaps."""

    def sizes(force: Tensor) -> Tensor:
        return torch.stack([field.norm() for field in diagnostics.by_field(force, flow.grid)])

    force = closure(u)
    gaps = [sizes(closure(g(u)) - g(force)) for g in generators(flow)]
    size = sizes(force).clamp_min(torch.finfo(u.dtype).tiny)
    return float((torch.stack(gaps).mean(0) / size).mean()) if gaps else 0.0
