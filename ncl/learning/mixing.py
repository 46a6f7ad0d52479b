"""One set of weights, trained on several flows and grids at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor, nn


class Task(NamedTuple):
    """`loss` takes the tensors that `batches` gives for an iteration."""

    model: nn.Module
    loss: Callable[..., Tensor]
    batches: Callable[[int], Sequence[Tensor]]
    validate: Callable[[], float]


def tie(closure: nn.Module, source: nn.Module) -> nn.Module:
    """Has a closure that was built for another flow use the very tensors of `source`."""
    for name, tensor in source.state_dict(keep_vars=True).items():
        owner, _, attribute = name.rpartition(".")
        setattr(closure.get_submodule(owner), attribute, tensor)
    return closure


def seed_of(seed: int, task: int) -> int:
    """Each task draws its own batches, and the first draws those that it would alone."""
    return seed + (task << 64)


def together(tasks: Sequence[Task]) -> Task:
    """Every iteration takes a batch of each, so its shapes stay fixed. All weigh the same."""
    if len(tasks) == 1:
        return tasks[0]

    def loss(*batch: Tensor) -> Tensor:
        size = len(batch) // len(tasks)
        parts = [task.loss(*batch[i * size : (i + 1) * size]) for i, task in enumerate(tasks)]
        return sum(parts[1:], parts[0]) / len(parts)

    return Task(
        nn.ModuleList(task.model for task in tasks),
        loss,
        lambda iteration: [tensor for task in tasks for tensor in task.batches(iteration)],
        lambda: sum(task.validate() for task in tasks) / len(tasks),
    )
