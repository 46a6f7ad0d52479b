"""Expands each model's sweep into a model for every combination of its values."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from ncl.config.loading import validate
from ncl.config.schema import Model, merge
from ncl.errors import InputError

_SECTIONS = ("options", "prior", "posterior")
_MOST_MEMBERS = 1000


class Member(NamedTuple):
    """`key` is where the config states it, `family` its name there, and `swept` its own values."""

    model: Model
    key: str
    family: str
    swept: dict[str, Any]


def _check(sweep: dict[str, list[Any]], key: str) -> None:
    for path in sweep:
        section, *names = path.split(".")
        if path == "network_precision":
            continue
        if section not in _SECTIONS or not names or not all(names):
            raise InputError(
                f"{key}: '{path}' is not a setting under {', '.join(_SECTIONS)}. "
                "Write each as in prior.learning_rate: [1e-3, 3e-3]."
            )
        if names[0].startswith("validation_"):
            raise InputError(f"{key}: the members must be validated alike. Remove {path}.")
    if (count := math.prod(map(len, sweep.values()))) > _MOST_MEMBERS:
        raise InputError(f"{key}: it has {count:,} members, and the limit is {_MOST_MEMBERS:,}.")


def _expanded(model: Model, key: str) -> Iterator[Member]:
    if not model.sweep:
        yield Member(model, key, model.name, {})
        return
    _check(model.sweep, f"{key}.sweep")
    for number, values in enumerate(product(*model.sweep.values()), 1):
        swept = dict(zip(model.sweep, values, strict=True))
        settings = {**model.model_dump(exclude={"sweep"}), "name": f"{model.name}_{number}"}
        for path, value in swept.items():
            for name in reversed(path.split(".")):
                value = {name: value}
            settings = merge(settings, value)
        yield Member(validate(Model, settings, key), key, model.name, swept)


def members(models: Sequence[Model]) -> list[Member]:
    found: dict[str, Member] = {}
    for index, model in enumerate(models):
        for member in _expanded(model, f"models[{index}]"):
            if found.setdefault(member.model.name.lower(), member) is not member:
                raise InputError(
                    f"models: a sweep's member is named '{member.model.name}', as another model "
                    "is. Rename one."
                )
    return list(found.values())
