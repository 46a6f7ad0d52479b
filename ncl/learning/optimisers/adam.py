"""Adam and AdamW with a schedule, clipping and skipped faults, all decided on the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from ncl.config.training import Optimisation
from ncl.kernels.graphs import Graphed
from ncl.learning.objective import Objective


def learning_rate(settings: Optimisation, iteration: int) -> float:
    """A linear warm-up, then half a cosine down to the final rate."""
    peak, final = settings.learning_rate, settings.final_learning_rate
    if iteration < settings.warmup:
        return peak * (iteration + 1) / settings.warmup
    final = peak / 100 if final is None else final
    progress = (iteration - settings.warmup) / max(1, settings.iterations - settings.warmup - 1)
    return final + (peak - final) * (1 + math.cos(math.pi * progress)) / 2


class Adam:
    converged = False

    def __init__(self, objective: Objective, settings: Optimisation, cuda_graph: bool) -> None:
        self.objective, self.settings = objective, settings
        parameters = objective.parameters
        self._means = [torch.zeros_like(p) for p in parameters]
        self._squares = [torch.zeros_like(p) for p in parameters]
        self._counts = [p.new_zeros((), dtype=torch.float32) for p in parameters]
        self._rate = parameters[0].new_zeros((), dtype=torch.float32)
        groups = {"mean": self._means, "square": self._squares, "count": self._counts}
        self.state = {
            f"{name}{i}": t for name, group in groups.items() for i, t in enumerate(group)
        }
        self.graph = Graphed(self._update, objective.device, cuda_graph)

    def step(self, iteration: int, batch: tuple[Tensor, ...]) -> Tensor:
        """Returns the loss and the gradient's norm. The loss of a skipped update is NaN."""
        self._rate.fill_(learning_rate(self.settings, iteration))
        return self.graph(*batch)

    def rate(self, iteration: int) -> float:
        return learning_rate(self.settings, iteration)

    def _update(self, *batch: Tensor) -> Tensor:
        settings = self.settings
        loss, gradients = self.objective(*batch)
        norm = torch.nn.utils.get_total_norm(gradients)
        healthy = loss.isfinite() & norm.isfinite()
        if settings.clip:
            factor = (settings.clip / norm).clamp(max=1)
            gradients = list(torch._foreach_mul(gradients, factor))
        with torch.no_grad():
            self._move(gradients, healthy)
        return torch.stack([torch.where(healthy, loss, torch.nan), norm])

    def _move(self, gradients: list[Tensor], healthy: Tensor) -> None:
        self._move_by_adam(range(len(gradients)), gradients, healthy)

    def _move_by_adam(
        self, chosen: Sequence[int], gradients: list[Tensor], healthy: Tensor
    ) -> None:
        held = (self.objective.parameters, gradients, self._means, self._squares, self._counts)
        parameters, gradients, means, squares, counts = ([t[i] for i in chosen] for t in held)
        adam(
            parameters, gradients, means, squares, [], counts,
            fused=True,
            found_inf=(~healthy).float(),
            decoupled_weight_decay=self.settings.optimizer != "adam",
            lr=self._rate if self._rate.is_cuda else self._rate.item(),
            weight_decay=self.settings.weight_decay,
            beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip
