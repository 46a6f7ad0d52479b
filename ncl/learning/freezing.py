"""Keeps some of a closure's weights out of a training."""

from collections.abc import Sequence

from torch import nn

from ncl.config.fields import suggestion
from ncl.errors import InputError


def _names_of(weight: str) -> list[str]:
    """Gives those of the modules that hold a weight, and then its own."""
    parts = weight.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def freeze(closure: nn.Module, names: Sequence[str]) -> None:
    """Each name is that of a weight in the state dict, or of a module that holds some."""
    weights = dict(closure.named_parameters(remove_duplicate=False))
    known = dict.fromkeys(name for weight in weights for name in _names_of(weight))
    for name in names:
        if name not in known:
            raise InputError(f"it has no weight '{name}' to be frozen. {suggestion(name, known)}")
    for name, weight in weights.items():
        if set(names).intersection(_names_of(name)):
            weight.requires_grad_(False)
    if names and not any(weight.requires_grad for weight in weights.values()):
        raise InputError("all of its weights are frozen. To skip the stage, set iterations: 0.")
