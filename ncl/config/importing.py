"""The flags of `ncl import`."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from ncl.config.fields import Listed, Positive, Section, parse_scalar
from ncl.config.flows import Forcing, Length
from ncl.config.physics import Sinusoid
from ncl.config.walls import Stretching, Walls

Axis = Literal["sample", "time", "component", "x", "y", "z"]


def _split(words: list[str]) -> list[str]:
    return re.findall(r"[^,]+", ",".join(word.replace(", ", ",") for word in words))


class ImportSettings(Section):
    reynolds: Positive | None = None
    lengths: Listed[Length] = []
    save_interval: Positive | None = None
    forcing: Forcing = Field(default_factory=lambda: Forcing(amplitude=0))
    filter: Literal["none", "face", "volume"] | None = None
    axes: Listed[Axis] = []
    staggering: Literal["upper", "lower", "centres", "nodes"] | None = None
    variable: Listed[str] = []
    join: bool = False
    walls: bool = False
    stretching: Stretching | None = None

    @property
    def stated_walls(self) -> Walls | None:
        is_channel = self.walls or self.stretching is not None
        return Walls(stretching=self.stretching) if is_channel else None

    @field_validator("variable", mode="before")
    @classmethod
    def _names(cls, words: list[str]) -> list[str]:
        return _split(words)

    @field_validator("axes", mode="before")
    @classmethod
    def _names_in_any_case(cls, words: list[str]) -> list[str]:
        return [word.lower() for word in _split(words)]

    @field_validator("lengths", mode="before")
    @classmethod
    def _numbers(cls, words: list[str]) -> list[str]:
        return _split(words)

    @field_validator("axes")
    @classmethod
    def _each_once(cls, axes: list[str]) -> list[str]:
        if len(set(axes)) < len(axes):
            raise ValueError("an axis is named twice.")
        return axes

    @field_validator("forcing", mode="before")
    @classmethod
    def _in_order(cls, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        if value in (["none"], ["0"]):
            return {"amplitude": 0}
        kind, *options = value
        if isinstance(parse_scalar(kind), str) and all("=" in option for option in options):
            return {"kind": kind, "options": dict(option.split("=", 1) for option in options)}
        if len(value) not in (2, 3):
            raise ValueError("give AMPLITUDE WAVENUMBER [DRAG], KIND [OPTION=VALUE ...], or none.")
        return dict(zip(Sinusoid.model_fields, value, strict=False))
