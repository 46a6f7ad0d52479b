"""From a part's name and options in a config to all that identifies it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ncl.config.closures import BUILT_INS
from ncl.config.fields import parse_scalar
from ncl.config.flows import FORCINGS, Forcing
from ncl.config.identity import identity
from ncl.config.loading import validate
from ncl.config.parts import BuiltIn, Named, Part, Recipe
from ncl.config.physics import Sinusoid
from ncl.config.schema import Model
from ncl.errors import InputError
from ncl.parts.data_files import fingerprints
from ncl.parts.sources import read_source, source_files


def _typed(value: Any, key: str) -> Any:
    """Options of a user's part have no schema, so strings that spell numbers become numbers."""
    if isinstance(value, dict):
        return {str(name): _typed(item, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, key) for item in value]
    if not isinstance(value, str | int | float | None):
        raise InputError(f"{key}: {value} is not a number, a word or a list. Put it in quotes.")
    return parse_scalar(value)


def describe(
    kind: str, options: dict[str, Any] | None, built_ins: Mapping[str, BuiltIn], key: str
) -> Part:
    """`key` is where the config names it."""
    if kind in built_ins:
        settings = validate(built_ins[kind].options, options, f"{key}.options")
        return Part(kind=kind, options=identity(settings), version=built_ins[kind].version)
    place, name = kind.rsplit(":", 1)
    typed = _typed(options or {}, f"{key}.options")
    try:
        files = fingerprints(typed)
        sources = {file: read_source(path) for file, path in source_files(place).items()}
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    return Part(kind=f"{Path(place).name}:{name}", options=typed, sources=sources, files=files)


def describe_forcing(forcing: Forcing, key: str) -> Sinusoid | Part:
    if forcing.kind == "none":
        return Sinusoid(amplitude=0, drag=forcing.drag)
    if forcing.kind == "kolmogorov":
        return Sinusoid(**forcing.model_dump(include={*Sinusoid.model_fields}))
    return describe(forcing.kind, forcing.options, FORCINGS, key)


def describe_named(functions: Sequence[Named], key: str) -> dict[str, Part]:
    return {own.name: describe(own.kind, own.options, {}, key) for own in functions}


def describe_closure(model: Model, dimension: int, key: str, scalars: bool = False) -> Recipe:
    """`scalars` says whether any flow that it is made for has some."""
    if model.closure in BUILT_INS and dimension not in BUILT_INS[model.closure].dimensions:
        raise InputError(f"{key}.closure: {model.closure} is not defined in {dimension}D.")
    precision, built_in = model.network_precision or "float32", BUILT_INS.get(model.closure)
    if precision != "float32" and built_in and built_in.training != "learned":
        raise InputError(f"{key}.network_precision: {model.closure} has no network. Remove it.")
    options = model.options
    if scalars and built_in and "scalars" in built_in.options.model_fields:
        options = {"scalars": True, **(options or {})}
    part = describe(model.closure, options, BUILT_INS, key)
    return Recipe(**dict(part), network_precision=precision)
