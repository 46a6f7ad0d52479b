"""The one way from stored physics to an equation."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncl.config.channel import WALL_MODELS
from ncl.config.flows import FORCINGS
from ncl.config.parts import Part
from ncl.config.physics import Physics
from ncl.config.scalars import ScalarStart
from ncl.config.solid import SOLIDS
from ncl.errors import InputError
from ncl.flows.channel import channel_start, unit_noise
from ncl.flows.initial import random_field
from ncl.flows.scalar_starts import with_scalars
from ncl.parts.data_files import check_files
from ncl.parts.loading import load
from ncl.solver import diagnostics
from ncl.solver.clock import takes_time
from ncl.solver.equations import NavierStokes
from ncl.solver.forcings import Kolmogorov
from ncl.solver.grid import Grid
from ncl.solver.outline import Solid
from ncl.solver.scalars import Scalar
from ncl.solver.wall_models import WallModel


def _moved(forcing: Any, like: Tensor) -> Any:
    """A copy that holds its tensors on the device of `like`, and real ones in its precision."""

    def move(tensor: Tensor) -> Tensor:
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

    moved = copy.deepcopy(forcing)
    if isinstance(moved, nn.Module):
        moved.requires_grad_(False)._apply(move)
    for name, value in getattr(moved, "__dict__", {}).items():
        if isinstance(value, Tensor):
            vars(moved)[name] = move(value)
    return moved


class _OwnFunction:
    """A user's forcing or wall model is built without knowing where it will run."""

    def __init__(self, name: str, forcing: Callable[[Tensor], Tensor]) -> None:
        self.__name__, self._forcing = name, forcing
        self._copies: dict[tuple[torch.device, torch.dtype], Callable[..., Tensor]] = {}

    def _beside(self, u: Tensor) -> Any:
        if (place := (u.device, u.dtype)) not in self._copies:
            self._copies[place] = _moved(self._forcing, u)
        return self._copies[place]

    def __call__(self, u: Tensor, **time: Tensor) -> Tensor:
        return self._beside(u)(u, **time)


class _OwnBodyModel(_OwnFunction):
    def on_body(self, state: Tensor, distance: Tensor) -> Tensor:
        return self._beside(state).on_body(state, distance)


class _OwnTimedForcing(_OwnFunction):
    def __call__(self, u: Tensor, t: Tensor) -> Tensor:  # type: ignore[override]
        return super().__call__(u, t=t)


def _refuse(reason: str, u: Tensor) -> Tensor:
    raise InputError(reason)


def _forcing(part: Part, grid: Grid) -> Callable[..., Tensor]:
    try:
        check_files(part)
    except InputError as error:
        # Weights that were trained under this forcing seldom apply it, and so still load.
        return _OwnFunction(part.kind, partial(_refuse, str(error)))
    forcing: Callable[[Tensor], Tensor] = load(part, FORCINGS)(grid, **part.options)
    if part.kind in FORCINGS:
        return forcing
    return (_OwnTimedForcing if takes_time(forcing) else _OwnFunction)(part.kind, forcing)


def _solid(physics: Physics) -> Solid | None:
    if not (part := physics.solid):
        return None
    shape = load(part, SOLIDS)
    if part.kind not in SOLIDS:
        return partial(shape, **part.options)
    walls = {"walls": bool(physics.faces)} if part.kind == "cylinder" else {}
    return shape(physics.lengths, **part.options, **walls)


def build_grid(physics: Physics) -> Grid:
    return Grid(physics.shape, physics.lengths, bool(physics.faces), physics.faces, _solid(physics))


def build_flow(physics: Physics) -> NavierStokes:
    grid, stated = build_grid(physics), physics.forcing
    forcing = (
        _forcing(stated, grid)
        if isinstance(stated, Part)
        else Kolmogorov(**dict(stated), may_alias=True)
    )
    scalars = [Scalar(**dict(scalar)) for scalar in physics.scalars]
    return NavierStokes(grid, physics.viscosity, forcing, scalars, physics.rotation or (0, 0, 0))


def build_wall_model(part: Part | None, flow: NavierStokes) -> WallModel | None:
    """A flow without walls or a body has none."""
    if part is None or not flow.grid.is_bounded:
        return None
    model: WallModel = load(part, WALL_MODELS)(flow, **part.options)
    if part.kind in WALL_MODELS:
        return model
    return (_OwnBodyModel if hasattr(model, "on_body") else _OwnFunction)(part.kind, model)


def trial_fields(flow: NavierStokes, dtype: torch.dtype, *seeds: int) -> Tensor:
    """A batch of plausible states, to try a part on."""
    grid, start = flow.grid, channel_start if flow.grid.is_bounded else random_field
    ends = (scalar.wall_values for scalar in flow.scalars)
    scalars = [ScalarStart(lower=low, upper=up, noise=abs(up - low) / 10 or 1) for low, up in ends]
    return torch.cat(
        [with_scalars(start(grid, seed=n, dtype=dtype), grid, scalars, [n]) for n in seeds]
    )


def perturbation(
    u: Tensor, grid: Grid, share: float, peak_wavenumber: float, seed: Sequence[int]
) -> Tensor:
    """Returns divergence-free noise whose rms is that share of the rms of `u`."""
    energy = share**2 * diagnostics.energy(u, grid).item()
    if grid.walls:
        noise = unit_noise(grid, np.random.default_rng(seed), u)
        return noise * (2 * energy / grid.dimension) ** 0.5
    place: dict[str, Any] = {"dtype": u.dtype, "device": u.device}
    return random_field(grid, peak_wavenumber=peak_wavenumber, energy=energy, seed=seed, **place)


def check_forcing(flow: NavierStokes, dtype: torch.dtype) -> None:
    if not callable(flow.forcing):
        return
    u = trial_fields(flow, dtype, 0, 1)
    # Windows that start at different times are batched together.
    if not flow.applied_force(given := u.clone(), torch.tensor([0.0, 1.0])).isfinite().all():
        raise InputError("it returns values that are not finite.")
    if not torch.equal(given, u):
        raise InputError("it must not change u.")
