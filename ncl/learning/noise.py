"""Teaches a closure to damp grid-scale noise, which filtered data never show it.

Without this, an accurate closure is free to amplify such noise, and a long run blows up from one
small patch. Adding noise to a snapshot should change the closure's force by an eddy viscosity that
acts on the noise alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ncl.learning.losses import squared_errors
from ncl.learning.mixing import Task
from ncl.solver import differentiable
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid

_SNAPSHOTS, _PATCH_CELLS = 2, 8
# A patch's amplitude is a uniform number to this power, so most are faint and a few are strong.
_RARITY = 8
_VISCOSITY = 0.15


def patchy_noise(like: Tensor, seed: int, iteration: int) -> Tensor:
    """White noise on the host, with an amplitude from 0 to 1 in each patch."""
    generator = np.random.default_rng([seed, 2, iteration])
    batch, _, *shape = like.shape
    patches = [-(-n // _PATCH_CELLS) for n in shape]
    amplitudes = torch.from_numpy(generator.random((batch, 1, *patches), np.float32) ** _RARITY)
    white = torch.from_numpy(generator.standard_normal(tuple(like.shape), np.float32))
    return (white * functional.interpolate(amplitudes, shape)).to(like.dtype)


def _differences(u: Tensor) -> Tensor:
    return differentiable.velocity_gradient(u, Grid(u.shape[2:], u.shape[2:]))


def damping(u: Tensor, noise: Tensor, grid: Grid) -> Tensor:
    """The force that should answer `noise` on top of `u`."""
    speed = _differences(u + noise).norm(dim=1, keepdim=True)
    return differentiable.inflow(-_VISCOSITY * speed * _differences(noise), grid)


@dataclass(frozen=True)
class NoiseDamping:
    """Extends a stage's batches, whose first tensor holds snapshots or windows, and its loss."""

    closure: Callable[[Tensor], Tensor]
    flow: NavierStokes
    amplitude: float

    def batch(
        self, batches: Callable[[int], Sequence[Tensor]], seed: int, iteration: int
    ) -> list[Tensor]:
        batch = batches(iteration)
        u = batch[0][:_SNAPSHOTS]
        u = u[:, 0] if u.ndim > 2 + self.flow.grid.dimension else u
        return [u.contiguous(), patchy_noise(u, seed, iteration), *batch]

    def error(self, u: Tensor, noise: Tensor) -> Tensor:
        """The squared error of the closure's answer to the noise, relative to the damping."""
        sizes = _differences(u).square().mean(tuple(range(1, u.ndim)), keepdim=True).sqrt()
        noise = self.flow.project(self.amplitude * sizes * noise)
        noisy, clean = self.closure(torch.cat([u + noise, u])).chunk(2)
        forces = (noisy - clean, damping(u, noise, self.flow.grid))
        answer, wanted = (self.flow.project(force)[None] for force in forces)
        return squared_errors(answer, wanted, "relative")[0]

    def loss(self, loss: Callable[..., Tensor], u: Tensor, noise: Tensor, *batch: Tensor) -> Tensor:
        # As a factor, it needs no weight to suit the size of each stage's loss.
        return loss(*batch) * (1 + self.error(u, noise))


def with_noise(task: Task, flow: NavierStokes, amplitude: float, seed: int) -> Task:
    if not amplitude:
        return task
    noise = NoiseDamping(task.model, flow, amplitude)
    loss, batches = partial(noise.loss, task.loss), partial(noise.batch, task.batches, seed)
    return task._replace(loss=loss, batches=batches)
