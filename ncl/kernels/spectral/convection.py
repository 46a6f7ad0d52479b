"""From a velocity's modes in `padded`, through its values, to those of Basdevant's products.

`visited` is the extent of the modes that must be written before each transform.
In memory the last axis comes first.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ncl.kernels.spectral.transforms import PrunedTransform

_BLOCK = 1024


class PlaneConvection:
    """The square of `u + i v` holds both products, so one complex transform each way is all."""

    def __init__(self, state: Tensor, points: Sequence[int]) -> None:
        self.padded = self.fluxes = state.new_zeros(len(state), *reversed(points))
        self.visited = tuple(state.shape[2:])

    def _packed(self) -> Tensor:
        return torch.fft.ifft2(self.padded, norm="forward")

    def transform(self) -> None:
        values = self._packed()
        self.fluxes = torch.fft.fft2(values.mul_(values)).contiguous()

    def values(self) -> Tensor:
        return torch.view_as_real(self._packed()).permute(0, 3, 2, 1)


class SpaceConvection:
    """Three real transforms to the points, and five back."""

    def __init__(self, state: Tensor, points: Sequence[int]) -> None:
        x, y, z = points
        self._velocity, self._products = (
            PrunedTransform(state.real.new_empty(z, len(state), fields, x, y), state.shape[-1])
            for fields in (3, 5)
        )
        self.padded, self.fluxes = self._velocity.modes, self._products.modes
        self.visited = (x, y, len(self.padded))

    def transform(self) -> None:
        from ncl.kernels.spectral.stage_kernels import multiply

        u = self._velocity.field
        plane = math.prod(u.shape[3:])
        blocks = math.prod(u.shape[:2]) * math.ceil(plane / _BLOCK)
        with torch.cuda.device_of(u):
            self._velocity.inverse()
            multiply[(blocks,)](u, self._products.field, plane, _BLOCK)
            self._products.forward()

    def values(self) -> Tensor:
        with torch.cuda.device_of(self.padded):
            self._velocity.inverse()
        return self._velocity.field.movedim(0, -1)
