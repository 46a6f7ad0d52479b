"""One set of weights, trained on several flows and grids at once."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function

from ncl.kernels.graphs import on_streams_of_their_own

log = logging.getLogger(__name__)


class Task(NamedTuple):
    """What a target makes of a case. `loss` takes the tensors of `batches(iteration)`.

    `state` is what the loss changes in place from one iteration to the next. In a mix, `failed`
    numbers the cases whose loss or gradient has ever been other than finite.
    """

    model: nn.Module
    loss: Callable[..., Tensor]
    batches: Callable[[int], Sequence[Tensor]]
    validate: Callable[[], float]
    state: Mapping[str, Tensor] = {}
    failed: Callable[[], list[int]] = list


def tie(closure: nn.Module, source: nn.Module) -> nn.Module:
    """Has a closure that was built for another flow use the very tensors of `source`."""
    for name, tensor in source.state_dict(keep_vars=True).items():
        owner, _, attribute = name.rpartition(".")
        setattr(closure.get_submodule(owner), attribute, tensor)
    return closure


def seed_of(seed: int, task: int) -> int:
    """Each task draws its own batches, and the first draws those that it would alone."""
    return seed + (task << 64)


def joint_error(values: Sequence[float]) -> float:
    """Their geometric mean. A user's loss may be negative, and then it is the plain mean."""
    if min(values) < 0:
        return sum(values) / len(values)
    return float(math.prod(value ** (1 / len(values)) for value in values))


def _joint_loss(losses: Tensor) -> Tensor:
    """The geometric mean and its gradient, in a form that also lowers a loss of zero or less."""
    sizes = losses.detach().abs().clamp_min(torch.finfo(losses.dtype).tiny)
    return (losses * (sizes.log().mean() - sizes.log()).exp()).mean()


def _length(loss: Tensor, gradients: Sequence[Tensor | None]) -> Tensor:
    return torch.cat([loss.new_zeros(1), *(g.flatten() for g in gradients if g is not None)]).norm()


def _with_equal_pulls(losses: Tensor, lengths: Tensor) -> Tensor:
    """The same value, with the mean of the gradients' directions as its gradient."""
    pulls = (losses - losses.detach()) / lengths.where(lengths > 0, 1)
    return _joint_loss(losses.detach()) + pulls.mean()


def loss_and_gradients(
    task: Task, batch: Sequence[Tensor], parameters: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor | None]]:
    loss = task.loss(*batch)
    if not loss.requires_grad:
        return loss, [None] * len(parameters)
    return loss.detach(), torch.autograd.grad(loss, parameters, allow_unused=True)


class _WithGradients(Function):
    """A loss as a function of the parameters, where its gradients are already known."""

    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, gradients: Sequence[Tensor | None], *parameters: Tensor
    ) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> Any:
        return None, None, *(each if each is None else each * weight for each in ctx.gradients)


def together(tasks: Sequence[Task], balance: str = "losses") -> Task:
    """Every iteration takes a batch of each, so its shapes stay fixed.

    A fine grid's loss can be a hundredth of a coarse one's, and a plain mean would ignore it.
    """
    if len(tasks) == 1:
        return tasks[0]

    sizes = [len(task.batches(0)) for task in tasks]
    model = nn.ModuleList(task.model for task in tasks)
    has_failed = next(model.parameters()).new_zeros(len(tasks), dtype=torch.bool)

    def loss(*batch: Tensor) -> Tensor:
        tensors, parameters = iter(batch), [p for p in model.parameters() if p.requires_grad]
        works = [
            partial(loss_and_gradients, task, list(islice(tensors, size)), parameters)
            for task, size in zip(tasks, sizes, strict=True)
        ]
        found = on_streams_of_their_own(works, parameters[0].device)
        losses = torch.stack([_WithGradients.apply(*each, *parameters) for each in found])
        lengths = torch.stack([_length(*each) for each in found])
        has_failed.logical_or_(~(losses.isfinite() & lengths.isfinite()))
        return _with_equal_pulls(losses, lengths) if balance == "gradients" else _joint_loss(losses)

    def validate() -> float:
        errors = [task.validate() for task in tasks]
        log.info("The cases' validation errors are %s.", ", ".join(f"{e:.4g}" for e in errors))
        return joint_error(errors)

    return Task(
        model,
        loss,
        lambda iteration: [tensor for task in tasks for tensor in task.batches(iteration)],
        validate,
        {f"{i}/{name}": t for i, task in enumerate(tasks) for name, t in task.state.items()},
        lambda: [number for number, failed in enumerate(has_failed.tolist(), 1) if failed],
    )
