"""A pointwise stress in Pope's tensor basis, with learned coefficients."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ncl.closures.layers import ConvolutionStack
from ncl.closures.tensors import force_of_centred, packed, safe_divide, safe_sqrt
from ncl.config.closures import CNNOptions, TensorBasisOptions
from ncl.solver.equations import NavierStokes
from ncl.solver.operators import centred_gradient

# Brings an untrained network's coefficients to the size of those of the classical models.
_COEFFICIENT_SCALE = 0.05


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Of matrix fields `(batch, row, column, *grid)`."""
    return (left.unsqueeze(3) * right.unsqueeze(1)).sum(2)


def _trace(matrix: Tensor) -> Tensor:
    return torch.stack([matrix[:, a, a] for a in range(matrix.shape[1])]).sum(0)


def _commutator(left: Tensor, right: Tensor) -> Tensor:
    return _product(left, right) - _product(right, left)


def _basis(direction: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The invariants and the tensors, for a velocity gradient of unit norm."""
    strain = (direction + direction.transpose(1, 2)) / 2
    spin = direction - strain
    strains, spins = _product(strain, strain), _product(spin, spin)
    invariants, tensors = [strains, spins], [strain, _commutator(strain, spin)]
    if direction.shape[1] == 3:
        invariants += [_product(strains, strain), *(_product(s, spins) for s in (strain, strains))]
        wrapped = _product(_product(spin, strain), spin)
        tensors += [strains, spins, wrapped, _commutator(spin, strains), _commutator(wrapped, spin)]
    return [_trace(matrix) for matrix in invariants], tensors


class TensorBasis(nn.Module):
    """The stress is `width^2 |A|^2 sum(a_i T_i)`; a small network maps invariants to `a`."""

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        self.grid, size = flow.grid, flow.grid.dimension
        layers = CNNOptions(channels=TensorBasisOptions(**options).channels, radii=[0])
        self.network = ConvolutionStack(size, *{2: (2, 2), 3: (5, 7)}[size], layers)

    def forward(self, u: Tensor) -> Tensor:
        grid = self.grid
        grid.check_velocity(u)
        slopes = centred_gradient(u.unbind(1), grid)
        gradient = torch.stack([torch.stack(row, 1) for row in slopes], 1)
        square = gradient.square().sum((1, 2), keepdim=True)
        invariants, tensors = _basis(safe_divide(gradient, safe_sqrt(square)))
        coefficients = self.network(torch.stack(invariants, 1))[:, :, None, None]
        scale = _COEFFICIENT_SCALE * math.hypot(*grid.spacing) ** 2
        stress = scale * square * (coefficients * torch.stack(tensors, 1)).sum(1)
        pressure = _trace(stress) / grid.dimension
        entries = packed(
            grid.dimension, lambda a, b: stress[:, a, a] - pressure if a == b else stress[:, a, b]
        )
        return force_of_centred(torch.stack(entries, 1), grid)
