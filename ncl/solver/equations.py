"""Equations. Steppers, losses and training see only `force` and `project`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver import differentiable
from ncl.solver.grid import Grid
from ncl.solver.stencils import Terms


class Equation(Protocol):
    """`du/dt = project(force(u))`, where `project` is linear and idempotent."""

    def force(self, u: Tensor) -> Tensor: ...

    def project(self, u: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Kolmogorov:
    """The force `amplitude * sin(2 pi wavenumber y / L_y)` along x, and `-drag * u`."""

    amplitude: float = 5.0
    wavenumber: int = 4
    drag: float = 0.0


def _forcing_profile(grid: Grid, forcing: Kolmogorov) -> np.ndarray:
    rows = grid.shape[1]
    phase = 2 * np.pi * forcing.wavenumber * (np.arange(rows) + 0.5) / rows
    return forcing.amplitude * np.sin(phase).reshape(1, 1, 1, rows, *[1] * (grid.dimension - 2))


@dataclass(frozen=True)
class NavierStokes:
    """Incompressible flow in a periodic box."""

    grid: Grid
    viscosity: float
    forcing: Kolmogorov | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.viscosity < math.inf:
            raise InputError(f"viscosity must be finite and not negative, not {self.viscosity}")

    @property
    def terms(self) -> Terms:
        return Terms(self.grid, self.viscosity, self.forcing.drag if self.forcing else 0)

    def body_force(self, like: Tensor) -> Tensor:
        """The steady force along x, shaped to broadcast against one component."""
        return constant(_forcing_profile, self.grid, self.forcing or Kolmogorov(0), like=like)

    def force(self, u: Tensor) -> Tensor:
        """Convection, diffusion and forcing, before projection."""
        self.grid.check_velocity(u)
        return differentiable.force(u, self.body_force(u), self.terms)

    def project(self, u: Tensor) -> Tensor:
        """The divergence-free part of `u`."""
        self.grid.check_velocity(u)
        return differentiable.project(u, self.grid)


@dataclass(frozen=True)
class LES:
    """`dv/dt = P(F(v) + m(v))`: the closure `m` acts inside the projection."""

    flow: NavierStokes
    closure: Callable[[Tensor], Tensor]

    def force(self, u: Tensor) -> Tensor:
        return self.flow.force(u) + self.closure(u)

    def project(self, u: Tensor) -> Tensor:
        return self.flow.project(u)


@dataclass(frozen=True)
class InconsistentLES:
    """`dv/dt = P F(v) + m(v)`: the closure may add divergence."""

    flow: NavierStokes
    closure: Callable[[Tensor], Tensor]

    def force(self, u: Tensor) -> Tensor:
        return self.flow.project(self.flow.force(u)) + self.closure(u)

    def project(self, u: Tensor) -> Tensor:
        return u


FORMULATIONS: dict[str, Callable[[NavierStokes, Callable[[Tensor], Tensor]], Equation]] = {
    "consistent": LES,
    "inconsistent": InconsistentLES,
}
