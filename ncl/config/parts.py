"""A part is a closure, or any other piece that a config names: built in, or the user's own."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from ncl.config.fields import Name, Record, Section, suggestion

NetworkPrecision = Literal["float32", "bfloat16"]


def built_in_or_own(noun: str, choices: Iterable[str]) -> AfterValidator:
    """Accepts one of the choices, or the place and name of the user's own."""

    def check(value: str) -> str:
        if value not in choices and not re.fullmatch(r".+:[^\W\d]\w*", value):
            raise ValueError(
                f"unknown {noun} '{value}'. {suggestion(value, choices) if choices else ''} "
                "Name your own as file.py:Name or package.module:Name."
            )
        return value

    return AfterValidator(check)


class Named(Section):
    """A function of the user's, and what tables call it."""

    name: Name
    kind: Annotated[str, built_in_or_own("function", [])]
    options: dict[str, Any] | None = None


@dataclass(frozen=True)
class BuiltIn:
    """Raise `version` when the part's numbers change for the same options."""

    path: str
    options: type[Section] = Section
    version: int = 1


class Part(Record):
    """`kind` is a built-in's name or `place:Name`. `sources` holds the user's code by file."""

    kind: str
    options: dict[str, Any]
    sources: dict[str, str] = {}
    version: int = 1


class Recipe(Part):
    """A closure."""

    model_config = ConfigDict(validate_by_name=True)
    kind: str = Field(alias="closure")
    network_precision: NetworkPrecision = "float32"

    @property
    def part(self) -> Part:
        """Its code and options, which decide what weights it has."""
        return Part(**{name: getattr(self, name) for name in Part.model_fields})


def parts_in(value: Any) -> Iterator[Part]:
    if isinstance(value, Part):
        yield value
    elif isinstance(value, Record | dict):
        for item in dict(value).values():
            yield from parts_in(item)
