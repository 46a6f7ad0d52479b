"""Tables of the config's keys and of the built-in options, from the schema and its docstrings."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args, get_origin

from ncl.config.closures import BUILT_INS
from ncl.config.fields import Section
from ncl.config.flows import FORCINGS, STARTS
from ncl.config.parts import BuiltIn
from ncl.config.schema import Config, Runtime, Stored
from ncl.config.solid import SOLIDS
from ncl.config.training import Posterior, Prior, Training


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = list(head)
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, *rows))
    first, *others = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(head) + "|", *others])


def _docstring(section: type[Section], name: str) -> str:
    """Finds the text under a field, in the nearest class that has one."""
    for kind in section.__mro__[: section.__mro__.index(Section)]:
        for field, text in pairwise(ast.parse(inspect.getsource(kind)).body[0].body):
            is_field = isinstance(field, ast.AnnAssign) and field.target.id == name
            if is_field and isinstance(text, ast.Expr):
                return " ".join(text.value.value.split())
    return ""


def _types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def _default(section: type[Section], name: str) -> str:
    field = section.model_fields[name]
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    while isinstance(value, list) and len(value) == 1:
        [value] = value
    if value in (None, []):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def keys(section: type[Section], prefix: str = "") -> Iterator[Key]:
    """A section without a text of its own appears only through its keys."""
    for name, field in section.model_fields.items():
        types, meaning = list(_types(field.annotation)), _docstring(section, name)
        inner = [kind for kind in types if inspect.isclass(kind) and issubclass(kind, Section)]
        choices = [c for kind in types if get_origin(kind) is Literal for c in get_args(kind)]
        if not (meaning or inner):
            raise ValueError(f"the key {prefix}{name} has no docstring")
        if choices:
            meaning += f" Choose from {', '.join(f'`{choice}`' for choice in choices)}."
        if meaning:
            yield Key(prefix + name, _default(section, name), meaning)
        # Imported data have one table, wherever they stand.
        if inner and name != "data":
            yield from keys(inner[0], f"{prefix}{name}.")


def _table_of(found: Iterable[Key]) -> str:
    rows = ((f"`{key.name}`", key.default, key.meaning) for key in found)
    return table(("Key", "Default", "Meaning"), rows)


def _options(kinds: Mapping[str, BuiltIn]) -> str:
    rows = (
        (f"`{kind}`", f"`{key.name}`", key.default, key.meaning)
        for kind, built_in in kinds.items()
        for key in keys(built_in.options)
    )
    return table(("Kind", "Option", "Default", "Meaning"), rows)


def _of_both_trainings() -> Iterator[Key]:
    for key in keys(Training):
        defaults = dict.fromkeys(_default(stage, key.name) for stage in (Prior, Posterior))
        yield key._replace(default=", ".join(defaults))


def blocks() -> dict[str, str]:
    every = list(keys(Config))
    top = [key for key in every if "." not in key.name]
    staged = (key for key in every if key.name.startswith(("prior.", "posterior.")))
    sections = ("flow", "dns", "les", "models", "evaluation")
    return {
        "keys of the experiment": _table_of(k for k in top if k.name not in Runtime.model_fields),
        "keys of the runtime": _table_of(keys(Runtime)),
        **{
            f"keys {name}": _table_of(key for key in every if key.name.startswith(f"{name}."))
            for name in sections
        },
        "keys data": _table_of(keys(Stored)),
        "keys of both trainings": _table_of(_of_both_trainings()),
        "keys of one training": _table_of(
            key for key in staged if key.name.split(".")[1] not in Training.model_fields
        ),
        "options of forcings and starts": _options({**FORCINGS, **STARTS}),
        "options of solids": _options(SOLIDS),
        "options of closures": _options(BUILT_INS),
    }
