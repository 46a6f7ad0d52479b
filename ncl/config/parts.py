"""A part is a closure, or any other piece that a config names: built in, or the user's own."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from ncl.config.fields import Name, Record, Section, suggestion

NetworkPrecision = Literal["float32", "bfloat16"]
# Among a part's sources, this marks code of a package elsewhere, which is imported where it lies.
IN_PLACE = "in-place/"
# And this marks code from a folder that the part adds to `sys.path`.
ON_PATH = "on-path/"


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
    """What tables call this function of yours."""
    kind: Annotated[str, built_in_or_own("function", [])]
    """The function, as `file.py:name` or `package.module:name`."""
    options: dict[str, Any] | None = None
    """Its keyword arguments."""


@dataclass(frozen=True)
class BuiltIn:
    """Raise `version` when the part's numbers change for the same options."""

    path: str
    options: type[Section] = Section
    version: int = 1


class Part(Record):
    """`kind` is a built-in's name or `place:Name`. `sources` holds the user's code by file.

    `files` holds the fingerprint of each file or folder that its options name.
    """

    kind: str
    options: dict[str, Any]
    sources: dict[str, str] = {}
    files: dict[str, str] = {}
    version: int = 1

    @property
    def is_frozen(self) -> bool:
        """Whether it holds all that it needs, and reads no code or data where they lie."""
        is_module = self.sources and not self.kind.rpartition(":")[0].endswith(".py")
        return not (self.files or is_module or any(n.startswith(IN_PLACE) for n in self.sources))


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
    elif isinstance(value, list):
        for item in value:
            yield from parts_in(item)
