"""A CNN that commutes with every rotation and reflection of the grid, for any weights."""

import math
from itertools import pairwise, permutations, product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncl.config.closures import EquivariantOptions
from ncl.kernels import Layer, convolve
from ncl.solver.differentiable import to_centres, to_faces
from ncl.solver.equations import NavierStokes


def _group(dimension: int) -> np.ndarray:
    """The signed permutation matrices: 8 in 2D, and 48 in 3D."""
    orders, signs = permutations(np.eye(dimension, dtype=int)), product((1, -1), repeat=dimension)
    return np.array([np.array(order) * sign for order, sign in product(orders, signs)])


def _regular(group: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Per element: the channel that each hidden one `(element, channel)` comes from, and signs."""
    places = {matrix.tobytes(): index for index, matrix in enumerate(group)}
    elements = np.array([[places[(g.T @ h).tobytes()] for h in group] for g in group])
    sources = (elements[..., None] * channels + np.arange(channels)).reshape(len(group), -1)
    return sources, np.ones_like(sources)


class GroupConvolution(nn.Module):
    """Stores one copy of each filter, and turns it by every element of the group.

    It reads `inputs` hidden channels per element, or a vector where that is None.
    """

    order: Tensor
    signs: Tensor

    def __init__(self, dimension: int, inputs: int | None, outputs: int, radius: int) -> None:
        super().__init__()
        group, taps = _group(dimension), (2 * radius + 1,) * dimension
        sources, signs = _regular(group, inputs) if inputs else (abs(group).argmax(2), group.sum(2))
        width, offsets = sources.shape[1], np.indices(taps).reshape(dimension, -1) - radius
        turned = np.array(
            [np.ravel_multi_index(tuple(g.T @ offsets + radius), taps) for g in group]
        )
        order = turned[:, :, None] * width + sources[:, None, :]
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("signs", torch.tensor(signs[:, None, :]), persistent=False)
        bound = math.sqrt(6 / (math.prod(taps) * (width + len(group) * outputs)))
        self.weight = nn.Parameter(torch.empty(outputs, *taps, width).uniform_(-bound, bound))

    def filters(self) -> Tensor:
        copies = self.weight.flatten(1).index_select(1, self.order.flatten())
        copies = copies.unflatten(1, tuple(self.order.shape)) * self.signs
        return copies.transpose(0, 1).reshape(-1, *self.weight.shape[1:])


class EquivariantCNN(nn.Module):
    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = EquivariantOptions(**options), flow.grid.dimension
        widths, radius = settings.channels, settings.radius
        self._hidden = [
            GroupConvolution(size, *pair, radius) for pair in [(None, widths[0]), *pairwise(widths)]
        ]
        self.hidden = nn.ModuleList(self._hidden)
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths)
        self.output = GroupConvolution(size, None, widths[-1], radius)

    def forward(self, u: Tensor) -> Tensor:
        layers = [
            Layer(layer.filters(), bias.repeat(len(layer.order)), "tanh")
            for layer, bias in zip(self._hidden, self.biases, strict=True)
        ]
        # Filters that lift a vector to the group, transposed, bring one back from it.
        layers.append(Layer(self.output.filters().transpose(0, -1)))
        return to_faces(convolve(to_centres(u), layers).to(u.dtype))
