"""The field from which a DNS starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.config.flows import STARTS
from ncl.config.parts import Part
from ncl.flows.building import perturbation
from ncl.flows.initial import random_field
from ncl.jobs.dns import RandomStart, Simulate, SnapshotStart
from ncl.parts.loading import blamed, load
from ncl.runtime.context import Context
from ncl.runtime.own_parts import check_tensor
from ncl.solver.equations import NavierStokes, hold_flux
from ncl.solver.grid import Grid
from ncl.store.trajectory import Trajectory


def own_start(part: Part, grid: Grid, seed: Sequence[int]) -> Tensor:
    # One number, since that is what every generator takes.
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(number)
        np.random.seed(number)
        u = load(part, STARTS)(grid, number, **part.options)
        u = torch.from_numpy(u) if isinstance(u, np.ndarray) else u
        return check_tensor(u, (1, grid.dimension, *grid.shape)).detach()


def named_start(
    part: Part, grid: Grid, seed: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    if part.kind in STARTS:
        return load(part, STARTS)(grid, **part.options, seed=seed, dtype=dtype, device=device)
    with blamed(part, "flow.initial:"):
        return own_start(part, grid, seed).to(device, dtype)


def initial_field(context: Context[Simulate], flow: NavierStokes, device: torch.device) -> Tensor:
    settings, grid = context.settings, flow.grid
    initial, dtype = settings.initial, getattr(torch, settings.precision)
    common: dict[str, Any] = {"seed": settings.seed, "dtype": dtype, "device": device}
    if isinstance(initial, RandomStart):
        u = random_field(
            grid, peak_wavenumber=initial.peak_wavenumber, energy=initial.energy, **common
        )
        for axis, speed in enumerate(initial.mean_velocity):
            u[:, axis] += speed
        return u
    if isinstance(initial, SnapshotStart):
        stored = Trajectory(context.outside(initial.snapshot)).read("u", slice(0, 1))
        u = flow.project(torch.from_numpy(stored).to(device, dtype))
        size, peak = initial.perturbation, initial.peak_wavenumber
        return u + perturbation(u, grid, size, peak, settings.seed)
    u = named_start(initial, grid, **common)
    # The spectral scheme projects by itself, and exactly.
    return u if settings.scheme == "spectral" else hold_flux(flow, flow.project(u))
