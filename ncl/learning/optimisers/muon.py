"""Muon, after Jordan and others: momentum whose singular values are all brought close to one.

torch's own takes two-dimensional weights only, and cannot skip an update inside a CUDA graph.
"""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor

from ncl.config.training import Optimisation
from ncl.kernels.graphs import on_streams_of_their_own
from ncl.learning.objective import Objective
from ncl.learning.optimisers.adam import Adam

_MOMENTUM = 0.9
# Newton and Schulz's iteration applies this odd polynomial to each singular value.
_LINEAR, _CUBIC, _QUINTIC, _ITERATIONS = 3.4445, -4.775, 2.0315, 5
# The root mean square of an update per unit of rate. It is about Adam's, so both share one rate.
_SIZE = 0.2


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-20)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x


class Muon(Adam):
    """A weight is a matrix of its first axis by all the others. Vectors and scalars get AdamW."""

    def __init__(self, objective: Objective, settings: Optimisation, cuda_graph: bool) -> None:
        super().__init__(objective, settings, cuda_graph)
        # Weights of one shape move together, in as few kernels as one of them would take.
        self._alike: dict[object, list[int]] = defaultdict(list)
        self._others: list[int] = []
        for index, p in enumerate(objective.parameters):
            is_matrix = p.ndim > 1 and 1 < len(p) < p.numel()
            (self._alike[p.shape, p.dtype] if is_matrix else self._others).append(index)

    def _move(self, gradients: list[Tensor], healthy: Tensor) -> None:
        rate = self._rate * healthy
        moves = [
            partial(self._move_alike, chosen, gradients, healthy, rate)
            for chosen in self._alike.values()
        ]
        if self._others:
            moves.append(partial(self._move_by_adam, self._others, gradients, healthy))
        on_streams_of_their_own(moves, self.objective.device)

    def _move_alike(
        self, chosen: list[int], gradients: list[Tensor], healthy: Tensor, rate: Tensor
    ) -> None:
        held = (self.objective.parameters, self._means, gradients)
        weights, means, slopes = ([tensors[i] for i in chosen] for tensors in held)
        weight, mean, slope = (torch.stack(tensors) for tensors in (weights, means, slopes))
        slope = torch.where(healthy, slope, mean)
        mean.lerp_(slope, 1 - _MOMENTUM)
        direction = _orthogonalised(slope.lerp(mean, _MOMENTUM).flatten(2))
        update = (_SIZE * max(direction.shape[1:]) ** 0.5) * direction.reshape_as(weight)
        weight -= rate * update.add(weight, alpha=self.settings.weight_decay)
        torch._foreach_copy_([*weights, *means], [*weight, *mean])
