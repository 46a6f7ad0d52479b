"""A part is a closure, or any other piece that a config names: built in, or the user's own."""

from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, Field

from ncl.config.fields import Record, Section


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
