"""The bases of closures with one free constant."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ncl.closures.tensors import eddy_force
from ncl.closures.walls import grid_beside
from ncl.config.closures import USUAL_PRANDTL, ConstantOptions, EddyOptions
from ncl.kernels.compiler.backends import run_fastest
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import flux_divergence
from ncl.solver.operators import Field, Vector
from ncl.solver.stencils import Outputs


class ConstantClosure(nn.Module):
    """A fit of `constant` scans from zero to `largest_constant`, and on while the error falls."""

    largest_constant: ClassVar[float] = 0.3
    options: ClassVar[type[ConstantOptions]] = ConstantOptions

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        self.grid = flow.grid
        self.constant = nn.Parameter(torch.tensor(self.options(**options).constant))

    def c_s(self) -> float | None:
        """Smagorinsky's constant as the literature states it, for a model that has an equivalent.

        That is the one for which the width is the side of a cube of the cell's volume.
        """
        return None

    def local_constant(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        """It broadcasts to `(batch, 1, *shape)`."""
        return self.constant.to(u).reshape([1] * u.ndim)


def _viscosity(setting: tuple[Callable[..., Field], Grid], u: Vector, constant: Vector) -> Outputs:
    formula, grid = setting
    return [[formula(u, constant[0], grid)]]


class Mixing(nn.Module):
    """A closure that mixes scalars by its eddy viscosity, over the turbulent `prandtl` number.

    That number is among its weights only once it has been fitted.
    """

    prandtl: Tensor

    def set_up_mixing(self, flow: NavierStokes, prandtl: float | None) -> None:
        self.scalars, self.states_prandtl = tuple(flow.scalars), prandtl is not None
        self.register_buffer("prandtl", torch.tensor(prandtl or USUAL_PRANDTL), persistent=False)

    def set_prandtl(self, value: float) -> None:
        """It changes in place, which a captured step then follows."""
        self.register_buffer("prandtl", self.prandtl.fill_(value))

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        if f"{prefix}prandtl" in state:
            self.register_buffer("prandtl", self.prandtl)
        super()._load_from_state_dict(state, prefix, *others)

    def eddy_force(
        self, formula: Callable[..., Field], u: Tensor, constant: Tensor, grid: Grid
    ) -> Tensor:
        """The force of the viscosity `formula(u, constant, grid)`, in two kernels."""
        grid.check_state(u, len(self.scalars))
        [viscosity] = run_fastest(_viscosity, (formula, grid), u, constant)
        return eddy_force(viscosity, u, grid, self.scalars, self.prandtl)


class EddyViscosity(ConstantClosure, Mixing, ABC):
    options: ClassVar[type[EddyOptions]] = EddyOptions

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__(flow, **options)
        self.set_up_mixing(flow, self.options(**options).prandtl)

    @staticmethod
    @abstractmethod
    def viscosity(u: Vector, constant: Field, grid: Grid) -> Field:
        """At the centres."""

    @flux_divergence
    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        grid = grid_beside(self.grid, wall_stress)
        return self.eddy_force(self.viscosity, u, self.local_constant(u, wall_stress), grid)
