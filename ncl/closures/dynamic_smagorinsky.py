"""Smagorinsky's model with the coefficient of Germano and Lilly, found anew for each field."""

from typing import Any

from torch import Tensor, nn

from ncl.closures import tensors
from ncl.closures.tensors import Matrix, contract, safe_sqrt, tabulate_symmetric
from ncl.config.closures import DynamicOptions
from ncl.solver.differentiable import to_centres
from ncl.solver.equations import NavierStokes
from ncl.solver.operators import mean_down, mean_up


def _magnitude(strain: Matrix) -> Tensor:
    return safe_sqrt(2 * contract(strain, strain))


class DynamicSmagorinsky(nn.Module):
    """The coefficient is a least-squares fit over the box, or over each plane between walls.

    It is never negative.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        self.grid, self.clipping = flow.grid, DynamicOptions(**options).clipping
        self.periodic = [axis for axis in self.grid.axes if self.grid.is_periodic(axis)]

    def _smooth(self, field: Tensor) -> Tensor:
        """The test filter, twice as wide as a cell along each periodic axis."""
        for axis in self.periodic:
            field = mean_down(mean_up(field, axis), axis)
        return field

    def _coefficient(self, u: Tensor) -> Tensor:
        """The eddy viscosity per unit of strain."""
        size, smooth = self.grid.dimension, self._smooth
        box = tuple(1 + axis for axis in self.periodic)
        # Twice the squared ratio of the filters' widths.
        gain = 2 * 4 ** (len(box) / size)
        # Without the mean flow, which would only cancel at a loss of digits.
        v = [part - part.mean(box, keepdim=True) for part in to_centres(u).unbind(1)]
        smooth_v = [smooth(part) for part in v]
        leonard = tabulate_symmetric(
            size, lambda a, b: smooth(v[a] * v[b]) - smooth_v[a] * smooth_v[b]
        )
        fine = tensors.centred_strain(u, self.grid)
        coarse = tabulate_symmetric(size, lambda a, b: smooth(fine[a][b]))
        fine_rate, coarse_rate = _magnitude(fine), _magnitude(coarse)
        modelled = tabulate_symmetric(
            size,
            lambda a, b: 2 * smooth(fine_rate * fine[a][b]) - gain * coarse_rate * coarse[a][b],
        )
        overlap = contract(leonard, modelled)
        overlap = overlap.relu() if self.clipping == "local" else overlap
        return tensors.safe_divide(
            overlap.mean(box, keepdim=True).relu(),
            contract(modelled, modelled).mean(box, keepdim=True),
        )

    def forward(self, u: Tensor) -> Tensor:
        strain = tensors.strain_rate(u, self.grid)
        viscosity = self._coefficient(u) * tensors.strain_magnitude(strain, u, self.grid)
        return tensors.eddy_force(viscosity, strain, self.grid)
