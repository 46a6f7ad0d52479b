"""One set of weights, trained on several flows and grids at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Task(NamedTuple):
    """What a target makes of a case. `loss` takes the tensors of `batches(iteration)`.

    `state` is what the loss changes in place from one iteration to the next.
    """

    model: nn.Module
    loss: Callable[..., Tensor]
    batches: Callable[[int], Sequence[Tensor]]
    validate: Callable[[], float]
    state: Mapping[str, Tensor] = {}


def tie(closure: nn.Module, source: nn.Module) -> nn.Module:
    """Has a closure that was built for another flow use the very tensors of `source`."""
    for name, tensor in source.state_dict(keep_vars=True).items():
        owner, _, attribute = name.rpartition(".")
        setattr(closure.get_submodule(owner), attribute, tensor)
    return closure


def seed_of(seed: int, task: int) -> int:
    """Each task draws its own batches, and the first draws those that it would alone."""
    return seed + (task << 64)


def joint_error(errors: Sequence[Callable[[], float]]) -> float:
    """Their geometric mean. A user's loss may be negative, and then it is the plain mean."""
    values = [error() for error in errors]
    if min(values) < 0:
        return sum(values) / len(values)
    return float(math.prod(value ** (1 / len(values)) for value in values))


def _joint_loss(losses: Tensor) -> Tensor:
    """The geometric mean and its gradient, in a form that also lowers a loss of zero or less."""
    sizes = losses.detach().abs().clamp_min(torch.finfo(losses.dtype).tiny)
    return (losses * (sizes.log().mean() - sizes.log()).exp()).mean()


def together(tasks: Sequence[Task]) -> Task:
    """Every iteration takes a batch of each, so its shapes stay fixed.

    A fine grid's loss can be a hundredth of a coarse one's, and a plain mean would ignore it.
    """
    if len(tasks) == 1:
        return tasks[0]

    sizes = [len(task.batches(0)) for task in tasks]

    def loss(*batch: Tensor) -> Tensor:
        tensors = iter(batch)
        parts = [task.loss(*islice(tensors, n)) for task, n in zip(tasks, sizes, strict=True)]
        return _joint_loss(torch.stack(parts))

    return Task(
        nn.ModuleList(task.model for task in tasks),
        loss,
        lambda iteration: [tensor for task in tasks for tensor in task.batches(iteration)],
        lambda: joint_error([task.validate for task in tasks]),
        {f"{i}/{name}": t for i, task in enumerate(tasks) for name, t in task.state.items()},
    )
