"""A CNN that also reads what attention between patches of the whole field makes of it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ncl.closures.layers import ConvolutionStack
from ncl.config.closures import AttentionOptions
from ncl.solver.differentiable import to_centres, to_faces
from ncl.solver.equations import NavierStokes


class PatchAttention(nn.Module):
    """Maps a vector field to another. A patch that overhangs the box wraps around it."""

    def __init__(self, dimension: int, options: AttentionOptions) -> None:
        super().__init__()
        self.patch, self.heads = options.patch, options.heads
        numbers, width = dimension * self.patch**dimension, self.heads * options.head_channels
        self.embed = nn.Linear(numbers, width)
        self.questions = nn.Linear(width, 3 * width, bias=False)
        self.decode = nn.Linear(width, numbers)

    def _attend(self, tokens: Tensor) -> Tensor:
        # Written out, since torch's fused attention has no second derivative.
        parts = self.questions(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind(0)
        shares = (query @ key.transpose(2, 3) / math.sqrt(key.shape[3])).softmax(3)
        return tokens + (shares @ value).transpose(1, 2).flatten(2)

    def forward(self, x: Tensor) -> Tensor:
        shape, size = x.shape[2:], x.ndim - 2
        for dim in reversed(range(2, x.ndim)):
            whole = math.ceil(x.shape[dim] / self.patch) * self.patch
            wrapped = torch.cat([x] * math.ceil(whole / x.shape[dim]), dim).narrow(dim, 0, whole)
            x = wrapped.unflatten(dim, (-1, self.patch))
        across, within = tuple(range(2, 2 + 2 * size, 2)), tuple(range(1, size + 1))
        patches = x.movedim(across, within)
        tokens = self.embed(patches.flatten(size + 1).flatten(1, size))
        x = self.decode(self._attend(tokens)).reshape(patches.shape).movedim(within, across)
        for dim, n in enumerate(shape, 2):
            x = x.flatten(dim, dim + 1).narrow(dim, 0, n)
        return x


class AttentionCNN(nn.Module):
    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        settings, size = AttentionOptions(**options), flow.grid.dimension
        self.attention = PatchAttention(size, settings)
        self.network = ConvolutionStack(size, 2 * size, size, settings)

    def forward(self, u: Tensor) -> Tensor:
        centred = to_centres(u)
        return to_faces(self.network(torch.cat([centred, self.attention(centred)], 1)))
