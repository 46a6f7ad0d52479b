"""Owns the modes of a periodic flow, steps them, and measures and filters them."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ncl import kernels
from ncl.errors import InputError
from ncl.kernels.graphs import Graphed
from ncl.solver import diagnostics, limits
from ncl.solver.clock import Clock, Time
from ncl.solver.equations import NavierStokes, hold_flux
from ncl.solver.grid import scalars_of, velocity_of
from ncl.solver.operators import total
from ncl.solver.scalars import Scalar
from ncl.solver.spectral.faces import from_faces, to_faces
from ncl.solver.spectral.forcing import modal_forcing
from ncl.solver.spectral.fused import FusedScheme
from ncl.solver.spectral.modes import Modes
from ncl.solver.spectral.reference import ReferenceScheme

# How far the classical Runge-Kutta method is stable along the imaginary axis.
_STABILITY = math.sqrt(8)


def _first_state(start: Tensor, flow: NavierStokes, start_filter: str) -> Tensor:
    modes = Modes(flow.grid)
    if start.dtype not in (torch.float32, torch.float64):
        raise InputError(f"the spectral scheme needs float32 or float64, not {start.dtype}")
    if start.ndim != modes.grid.dimension + 3:
        flow.check_state(start)
        block = from_faces(hold_flux(flow, start), modes, start_filter)
        return modes.make_real(modes.project(block))
    if start.shape[1:] != (flow.state_shape[0], *modes.shape, 2):
        raise InputError(
            f"a state of shape {tuple(start.shape)} is not from the grid {modes.grid.shape}"
        )
    return torch.view_as_complex(start.clone(memory_format=torch.contiguous_format))


def _speeds(values: Callable[[], Tensor], modes: Modes, scalars: Sequence[Scalar]) -> Tensor:
    state = values()
    speeds = velocity_of(state).abs().transpose(0, 1)
    frequency = total(speed * k for speed, k in zip(speeds, modes.cutoffs, strict=True))
    found = [field.max() for field in (*speeds, frequency)]
    if scalars:
        found.append(limits.buoyancy_rate(scalars_of(state), scalars, min(modes.grid.spacing)))
    return torch.stack(found)


class SpectralStepper:
    """Keeps all the waves that `flow.grid` holds, and multiplies them on 3/2 as many points.

    `start` is a staggered velocity on that grid, or the `state` of an earlier stepper. A velocity
    holds the values at the faces, unless `start_filter` names the filter that made it.
    """

    # Just above the largest `cfl` that a config may set.
    courant_limit = 1.25

    def __init__(
        self, flow: NavierStokes, start: Tensor, start_filter: str = "none", t: Time = 0.0
    ) -> None:
        flow.grid.check_periodic("the spectral scheme", "staggered")
        flow.grid.check_no_body("the spectral scheme", "staggered")
        if min(flow.grid.shape) < 3:
            raise InputError(f"the spectral scheme needs 3 cells per side, not {flow.grid.shape}")
        self.flow, self.modes, self._start_filter = flow, Modes(flow.grid), start_filter
        block = _first_state(start.detach(), self.flow, start_filter).contiguous()
        self.clock = Clock(flow, start, t)
        self._forcing = modal_forcing(flow, self.modes, block, self.clock)
        steady = self._forcing.steady
        self._push = 0.0 if steady is None else 2 * steady.abs().max().item()
        # The kernels know a velocity alone.
        is_plain = not (flow.scalars or any(flow.rotation))
        fused = is_plain and kernels.path_name(block.real) == "triton"
        scheme = FusedScheme if fused else ReferenceScheme
        self._scheme = scheme(block, self.modes, flow, self._forcing, self.clock)
        self._block = self._scheme.state
        self._speeds = Graphed(
            partial(_speeds, self._scheme.values, self.modes, flow.scalars), start.device
        )

    @property
    def state(self) -> Tensor:
        """The modes as pairs of real numbers, from which a new stepper goes on bit for bit."""
        return torch.view_as_real(self._block)

    @torch.no_grad()
    def advance(self, dt: float, steps: int) -> None:
        self.clock.set_step(dt)
        self._scheme.advance(dt, steps)

    def measure_speeds(self) -> Tensor:
        """Each axis's top speed, the top frequency of a carried wave, then any other rates."""
        speeds, rate = self._speeds(), self._forcing.rate
        return torch.cat([speeds, rate(self._forcing.window(self._block))]) if rate else speeds

    def stable_step(self, speeds: Sequence[float], cfl: float) -> float:
        """The largest step, given what `measure_speeds` found."""
        frequency, *forced = speeds[self.flow.grid.dimension :]
        convection = frequency * self.courant_limit / _STABILITY
        # These bound the error, where the flow is too slow for convection to do so.
        damping = self.flow.largest_diffusivity * max(self.modes.cutoffs) ** 2 / 4
        acceleration = math.sqrt(self._push / self.flow.grid.spacing[0])
        waves = limits.wave_rate(self.flow.scalars, self.flow.rotation)
        growth = 4 * abs(self._forcing.growth)
        fastest = max(convection, damping, waves, growth, acceleration, *forced)
        return cfl / max(fastest, sys.float_info.epsilon)

    @property
    def u(self) -> Tensor:
        """The values at the faces of the flow's grid. Only `face` averages are divergence-free."""
        return to_faces(self._block, self.modes, self.flow.grid.shape)

    @u.setter
    def u(self, start: Tensor) -> None:
        self._block.copy_(_first_state(start.detach(), self.flow, self._start_filter))

    @torch.no_grad()
    def tendency(self) -> Tensor:
        """The time derivative of `u`."""
        return to_faces(self._scheme.tendency(), self.modes, self.flow.grid.shape)

    def velocity(self, kind: str, shape: Sequence[int]) -> Tensor:
        """The exactly filtered velocity on a staggered grid of any shape."""
        return to_faces(self._block, self.modes, shape, kind)

    @torch.no_grad()
    def filtered(self, targets: Iterable[tuple[str, Sequence[int]]]) -> list[Tensor]:
        """For each filter and shape, the velocities and then the tendencies, in one batch."""
        both = torch.cat([self._block, self._scheme.tendency()])
        return [to_faces(both, self.modes, shape, kind) for kind, shape in targets]

    def energy(self) -> Tensor:
        """The mean of `|u|^2 / 2`."""
        return self.modes.mean_square(self._block) / 2

    def dissipation(self) -> Tensor:
        """The mean rate at which viscosity takes energy."""
        squares = self.modes.squared_wavenumbers(self._block)
        return self.flow.viscosity * self.modes.mean_square(self._block, squares)

    def spectrum(self) -> Tensor:
        """The energy `(batch, shell)`, in the shells of `diagnostics.spectrum`."""
        return diagnostics.spectrum(self.u, self.flow.grid)[1]

    @property
    def highest_full_shell(self) -> int:
        """The last wavenumber that is kept in every direction."""
        return int(min(self.modes.cutoffs) / min(self.modes.units) + 1e-9)
