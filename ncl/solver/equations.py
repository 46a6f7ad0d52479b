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


def _fits(force: Tensor, u: Tensor) -> bool:
    sizes = zip(force.shape, u.shape, strict=False)
    return (
        force.ndim == u.ndim and force.shape[1] == u.shape[1] and all(m in (1, n) for m, n in sizes)
    )


@dataclass(frozen=True)
class NavierStokes:
    """Incompressible flow. `forcing` may be any function of `u` that gives a force on the faces."""

    grid: Grid
    viscosity: float
    forcing: Kolmogorov | Callable[[Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.viscosity < math.inf:
            raise InputError(f"viscosity must be finite and not negative, not {self.viscosity}")
        known = self.forcing is None or isinstance(self.forcing, Kolmogorov)
        if not (known or callable(self.forcing)) or isinstance(self.forcing, type):
            raise InputError(
                "forcing must be a function of u, or a built-in one such as Kolmogorov(5, 4), "
                f"not {self.forcing!r}"
            )

    @property
    def _steady(self) -> Kolmogorov:
        return self.forcing if isinstance(self.forcing, Kolmogorov) else Kolmogorov(0)

    @property
    def terms(self) -> Terms:
        return Terms(self.grid, self.viscosity, self._steady.drag)

    def body_force(self, like: Tensor) -> Tensor:
        """The steady force along x, shaped to broadcast against one component."""
        return constant(_forcing_profile, self.grid, self._steady, like=like)

    def applied_force(self, u: Tensor) -> Tensor:
        """What a forcing function gives, checked, in the dtype and on the device of `u`."""
        assert callable(self.forcing)
        force = self.forcing(u)
        if not (isinstance(force, Tensor) and _fits(force, u) and not force.is_complex()):
            name = getattr(self.forcing, "__name__", type(self.forcing).__name__)
            found = type(force).__name__
            if isinstance(force, Tensor):
                found = f"{force.dtype} of shape {tuple(force.shape)}"
            raise InputError(
                f"the forcing {name} must return a real tensor of the shape of u, "
                f"{tuple(u.shape)}, not {found}. Any axis but the component's may have length 1."
            )
        return force.to(u)

    def force(self, u: Tensor) -> Tensor:
        """Convection, diffusion and forcing, before projection."""
        self.grid.check_velocity(u)
        force = differentiable.force(u, self.body_force(u), self.terms)
        return force + self.applied_force(u) if callable(self.forcing) else force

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
