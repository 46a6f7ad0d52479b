"""L-BFGS whose state is a fixed set of tensors on the model's device.

torch's own waits on the host for each stored pair, drops pairs by an absolute threshold that
stalls small losses, and cannot back away from a step whose loss is not finite.
"""

import math

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ncl.config.training import Optimisation
from ncl.kernels.graphs import Graphed
from ncl.learning.objective import Objective

_DECREASE, _CURVATURE, _TRIALS = 1e-4, 0.9, 30


def _flatten(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


class Lbfgs:
    def __init__(self, objective: Objective, settings: Optimisation, cuda_graph: bool) -> None:
        self.objective, self.weight_decay = objective, settings.weight_decay
        self.converged = False
        self.point = _flatten([*objective.parameters])
        self.gradient, self.loss = torch.zeros_like(self.point), self.point.new_full((), torch.nan)
        # Oldest first; a row of zeros is an empty place.
        self.steps = self.point.new_zeros(settings.history, len(self.point))
        self.changes = torch.zeros_like(self.steps)
        names = ("point", "gradient", "loss", "steps", "changes")
        self.state: dict[str, Tensor] = {name: getattr(self, name) for name in names}
        self.graph = Graphed(self._evaluate, objective.device, cuda_graph)

    def _assign(self, point: Tensor) -> None:
        parameters = self.objective.parameters
        with torch.no_grad():
            for p, values in zip(
                parameters, point.split([p.numel() for p in parameters]), strict=True
            ):
                p.copy_(values.view(p.shape))

    def _evaluate(self, point: Tensor, *batch: Tensor) -> tuple[Tensor, Tensor]:
        self._assign(point)
        loss, gradients = self.objective(*batch)
        gradient = _flatten(gradients) + self.weight_decay * point
        loss = loss.to(point) + self.weight_decay / 2 * point.dot(point)
        return torch.where(gradient.isfinite().all(), loss, torch.nan), gradient

    def reset(self) -> None:
        self.steps.zero_()
        self.changes.zero_()

    def direction(self) -> Tensor:
        """The two-loop recursion, written as two triangular solves."""
        steps, changes, gradient = self.steps, self.changes, self.gradient
        products = (steps @ changes.T).triu()
        curvatures = products.diagonal().clone()
        products.diagonal().add_(curvatures == 0)
        cautious = gradient.abs().sum().clamp(min=1).reciprocal()
        scale = torch.where(
            curvatures[-1] > 0, curvatures[-1] / changes[-1].square().sum(), cautious
        )
        first = solve_triangular(products, (steps @ gradient)[:, None], upper=True)[:, 0]
        guess = scale * (gradient - first @ changes)
        remainder = (curvatures * first - changes @ guess)[:, None]
        return -(guess + solve_triangular(products.T, remainder, upper=False)[:, 0] @ steps)

    def step(self, iteration: int, batch: tuple[Tensor, ...]) -> Tensor:
        """Returns the loss and the gradient's norm. Both are NaN if there is no way to descend."""
        if not self.loss.isfinite():
            loss, gradient = self.graph(self.point, *batch)
            self.loss.copy_(loss)
            self.gradient.copy_(gradient)
            if not self.loss.isfinite():
                return self.loss.new_full([2], torch.nan)
        before = torch.stack([self.loss, self.gradient.norm()])
        if not self._search(batch):
            self.reset()
            self.converged = not self._search(batch)
        self._assign(self.point)
        return before

    def rate(self, iteration: int) -> float:
        """A line search has none."""
        return math.nan

    def _search(self, batch: tuple[Tensor, ...]) -> bool:
        """Bracket a step that meets the Wolfe conditions, and say whether the loss fell."""
        direction = self.direction()
        start, slope = torch.stack([self.loss, self.gradient.dot(direction)]).tolist()
        if not slope < 0:
            return False
        low, high, length, accepted = 0.0, math.inf, 1.0, None
        for _ in range(_TRIALS):
            point = self.point + length * direction
            loss, gradient = self.graph(point, *batch)
            value, new_slope = torch.stack([loss, gradient.dot(direction)]).tolist()
            if math.isfinite(value) and value < start + _DECREASE * length * slope:
                accepted, low = (point, loss.clone(), gradient.clone()), length
                if new_slope >= _CURVATURE * slope:
                    break
            else:
                high = length
            length = 3 * low if high == math.inf else low + (high - low) / 3
        if accepted:
            self._move(*accepted)
        return accepted is not None

    def _move(self, point: Tensor, loss: Tensor, gradient: Tensor) -> None:
        step, change = point - self.point, gradient - self.gradient
        curved = step.dot(change) > torch.finfo(step.dtype).eps * step.norm() * change.norm()
        for history, newest in ((self.steps, step), (self.changes, change)):
            history.copy_(torch.where(curved, torch.cat([history[1:], newest[None]]), history))
        for held, value in ((self.point, point), (self.loss, loss), (self.gradient, gradient)):
            held.copy_(value)
