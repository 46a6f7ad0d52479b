"""The field from which a DNS starts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.config.flows import STARTS
from ncl.config.parts import Part
from ncl.flows.building import perturbation
from ncl.flows.initial import random_field
from ncl.flows.scalar_starts import with_scalars
from ncl.jobs.dns import RandomStart, Simulate, SnapshotStart
from ncl.parts.loading import blamed, load
from ncl.runtime.context import Context
from ncl.runtime.own_parts import check_tensor
from ncl.solver.equations import NavierStokes, hold_flux
from ncl.solver.grid import velocity_of
from ncl.store.trajectory import Trajectory


def own_start(part: Part, flow: NavierStokes, seed: Sequence[int]) -> Tensor:
    """It gives a velocity, or a whole state."""
    # One number, since that is what every generator takes.
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(number)
        np.random.seed(number)
        u = load(part, STARTS)(flow.grid, number, **part.options)
        u = torch.from_numpy(u) if isinstance(u, np.ndarray) else u
        is_velocity = getattr(u, "shape", ())[1:2] == (flow.grid.dimension,)
        shape = (flow.grid.dimension, *flow.grid.shape) if is_velocity else flow.state_shape
        return check_tensor(u, (1, *shape)).detach()


def named_start(
    part: Part, flow: NavierStokes, seed: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    if part.kind in STARTS:
        return load(part, STARTS)(flow.grid, **part.options, seed=seed, dtype=dtype, device=device)
    with blamed(part, "flow.initial:"):
        return own_start(part, flow, seed).to(device, dtype)


def initial_field(context: Context[Simulate], flow: NavierStokes, device: torch.device) -> Tensor:
    settings, grid = context.settings, flow.grid
    initial, dtype = settings.initial, getattr(torch, settings.precision)
    common: dict[str, Any] = {"seed": settings.seed, "dtype": dtype, "device": device}
    completed = partial(with_scalars, grid=grid, starts=settings.scalar_starts, seed=settings.seed)
    if isinstance(initial, RandomStart):
        u = random_field(
            grid, peak_wavenumber=initial.peak_wavenumber, energy=initial.energy, **common
        )
        for axis, speed in enumerate(initial.mean_velocity):
            u[:, axis] += speed
        return completed(hold_flux(flow, flow.project(u)) if grid.body else u)
    if isinstance(initial, SnapshotStart):
        stored = Trajectory(context.outside(initial.snapshot)).read("u", slice(0, 1))
        u = flow.project(completed(torch.from_numpy(stored).to(device, dtype)))
        size, peak = initial.perturbation, initial.peak_wavenumber
        velocity_of(u).add_(perturbation(u, grid, size, peak, settings.seed))
        return u
    u = completed(named_start(initial, flow, **common))
    # The spectral scheme projects by itself, and exactly.
    return u if settings.scheme == "spectral" else hold_flux(flow, flow.project(u))
