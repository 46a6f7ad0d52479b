"""The field from which a DNS starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.config.flows import STARTS
from ncl.config.parts import Part
from ncl.flows.initial import random_field
from ncl.parts.loading import blamed, load
from ncl.pipeline.settings import RandomStart, Simulate, SnapshotStart
from ncl.solver import diagnostics
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.stages.context import Context
from ncl.stages.own_parts import check_tensor
from ncl.store.trajectory import Trajectory


def own_start(part: Part, grid: Grid, seed: Sequence[int]) -> Tensor:
    # One number, since that is what every generator takes.
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with blamed(part, "flow.initial:"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(number)
        np.random.seed(number)
        u = load(part, STARTS)(grid, number, **part.options)
        u = torch.from_numpy(u) if isinstance(u, np.ndarray) else u
        return check_tensor(u, (1, grid.dimension, *grid.shape)).detach()


def initial_field(context: Context[Simulate], flow: NavierStokes, device: torch.device) -> Tensor:
    settings, grid = context.settings, flow.grid
    initial, dtype = settings.initial, getattr(torch, settings.precision)
    common: dict[str, Any] = {"seed": settings.seed, "dtype": dtype, "device": device}
    if isinstance(initial, RandomStart):
        return random_field(grid, **dict(initial), **common)
    if isinstance(initial, SnapshotStart):
        stored = Trajectory(context.outside(initial.snapshot)).read("u", slice(0, 1))
        u = flow.project(torch.from_numpy(stored).to(device, dtype))
        energy = initial.perturbation**2 * diagnostics.energy(u).item()
        noise = random_field(grid, peak_wavenumber=initial.peak_wavenumber, energy=energy, **common)
        return u + noise
    if initial.kind in STARTS:
        u = load(initial, STARTS)(grid, **initial.options, **common)
    else:
        u = own_start(initial, grid, settings.seed).to(device, dtype)
    # The spectral scheme projects by itself, and exactly.
    return u if settings.scheme == "spectral" else flow.project(u)
