"""Where a model's starting weights come from: a file, or a model listed before it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ncl.config.closures import BUILT_INS
from ncl.config.fields import suggestion
from ncl.config.parts import Recipe
from ncl.config.physics import Physics
from ncl.config.schema import merge
from ncl.config.sweeps import Member
from ncl.errors import InputError
from ncl.jobs.training import Adopt
from ncl.parts.describing import describe_closure
from ncl.store import weights


@dataclass(frozen=True)
class Lineage:
    """A model's closure, and its parent: another model by name, or weights with their file."""

    recipe: Recipe
    model: str | None = None
    adopted: tuple[Adopt, Path] | None = None


def _inherited(member: Member, dimension: int, parent: Recipe) -> Recipe:
    precision = member.model.network_precision or parent.network_precision
    model = member.model.model_copy(update={"network_precision": precision})
    key, kind, options = member.key, parent.kind, parent.options
    if (
        own := describe_closure(model.model_copy(update={"options": {}}), dimension, key)
    ).kind != kind:
        raise InputError(f"{key}.closure: '{model.start_from}' is a {kind}, not a {own.kind}.")
    if kind in BUILT_INS and BUILT_INS[kind].training != "learned":
        raise InputError(f"{key}.start_from: {kind} has no weights to learn. Remove start_from.")
    theirs, mine = (
        describe_closure(model.model_copy(update={"options": stated}), dimension, key)
        for stated in (options, merge(options, model.options))
    )
    if mine != theirs:
        raise InputError(
            f"{key}.options: they come from '{model.start_from}', which has {theirs.options}. "
            "Remove them."
        )
    return mine


def lineages(
    members: list[Member], dimension: int, with_scalars: Collection[str] = ()
) -> dict[str, Lineage]:
    """`with_scalars` names the models that are trained on some flow with scalars."""
    found: dict[str, Lineage] = {}
    names = {name for member in members for name in (member.model.name, member.family)}
    for member in members:
        name, start, key = member.model.name, member.model.start_from, f"{member.key}.start_from"
        if start is None:
            found[name] = Lineage(
                describe_closure(member.model, dimension, member.key, name in with_scalars)
            )
        elif start in found:
            parent = found[start].recipe
            if (recipe := _inherited(member, dimension, parent)).part != parent.part:
                raise InputError(f"{member.key}.closure: its code is not that of '{start}'.")
            found[name] = Lineage(recipe, start)
        elif (file := weights.weights_file(weights.shipped_or_path(start))).is_file():
            try:
                stated = weights.read_description(file)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
            recipe = _inherited(member, dimension, weights.recipe_of(stated))
            physics, fingerprint = Physics(**stated["physics"]), weights.fingerprint(file)
            settings = Adopt(recipe=recipe, fingerprint=fingerprint, physics=physics)
            found[name] = Lineage(recipe, adopted=(settings, file))
        elif start in names:
            raise InputError(f"{key}: name one model, or one member of a sweep, from above it.")
        else:
            raise InputError(
                f"{key}: '{start}' is no model, shipped weights, weights file or model's folder. "
                + suggestion(start, [*found, *weights.shipped()])
            )
    return found
