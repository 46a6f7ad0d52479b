"""The flags of `ncl import` and `ncl.import_data`."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ncl.config.channel import Stretching
from ncl.config.fields import Listed, Number, Positive, Section, parse_scalar
from ncl.config.flows import Forcing, Length
from ncl.config.physics import ScalarTerms, Sinusoid

Axis = Literal["sample", "time", "component", "x", "y", "z"]


def _split(value: Any) -> list[Any]:
    """Flags arrive as the words of a command, or as Python values."""
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not all(isinstance(item, str) for item in items):
        return items
    return re.findall(r"[^,]+", ",".join(word.replace(", ", ",") for word in items))


class ImportedScalar(ScalarTerms):
    """Its name is that of its array. The file may state the Prandtl number."""

    prandtl: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_words(cls, value: Any) -> Any:
        if isinstance(value, Mapping | cls):
            return value
        name, *options = value.split() if isinstance(value, str) else value
        if not all("=" in option for option in options):
            raise ValueError("give NAME [KEY=VALUE ...], such as T prandtl=0.7 walls=0.5,-0.5.")
        pairs = (option.split("=", 1) for option in options)
        return {"name": name, **{k: text.split(",") if "," in text else text for k, text in pairs}}


class ImportSettings(Section):
    reynolds: Positive | None = None
    rayleigh: Positive | None = None
    scalars: Listed[ImportedScalar] = []
    rotation: Annotated[list[Number], Field(min_length=3, max_length=3)] | None = None
    lengths: Listed[Length] = []
    save_interval: Positive | None = None
    forcing: Forcing = Field(default_factory=lambda: Forcing(amplitude=0))
    filter: Literal["none", "face", "volume"] | None = None
    axes: Listed[Axis] = []
    staggering: Literal["upper", "lower", "centres", "averaged", "nodes"] | None = None
    variable: Listed[str] = []
    join: bool = False
    walls: bool = False
    wall_normal: Literal["x", "y", "z"] | None = None
    stretching: Stretching | None = None

    @property
    def has_walls(self) -> bool:
        return self.walls or self.wall_normal is not None or self.stretching is not None

    @property
    def boundaries(self) -> tuple[str, ...]:
        """The kinds that a file may state."""
        return ("periodic", "wall") if self.has_walls else ("periodic",)

    @model_validator(mode="before")
    @classmethod
    def _without_numpy(cls, flags: dict[str, Any]) -> dict[str, Any]:
        return {name: v.tolist() if hasattr(v, "tolist") else v for name, v in flags.items()}

    @model_validator(mode="after")
    def _one_viscosity(self) -> Self:
        if self.reynolds and self.rayleigh:
            raise ValueError("reynolds and rayleigh both give the viscosity. Remove one.")
        return self

    @field_validator("variable", "lengths", "rotation", mode="before")
    @classmethod
    def _one_by_one(cls, value: Any) -> list[Any] | None:
        return None if value is None else _split(value)

    @field_validator("axes", mode="before")
    @classmethod
    def _names_in_any_case(cls, value: Any) -> list[str]:
        return [str(word).lower() for word in _split(value)]

    @field_validator("axes")
    @classmethod
    def _each_once(cls, axes: list[str]) -> list[str]:
        if len(set(axes)) < len(axes):
            raise ValueError("an axis is named twice.")
        return axes

    @field_validator("forcing", mode="before")
    @classmethod
    def _in_order(cls, value: Any) -> Any:
        if isinstance(value, Mapping | Forcing):
            return value
        words = value.split() if isinstance(value, str) else value
        value = list(map(str, words)) if isinstance(words, Iterable) else [str(words)]
        if value in (["none"], ["0"], []):
            return {"amplitude": 0}
        kind, *options = value
        if isinstance(parse_scalar(kind), str) and all("=" in option for option in options):
            return {"kind": kind, "options": dict(option.split("=", 1) for option in options)}
        if len(value) not in (2, 3):
            raise ValueError("give AMPLITUDE WAVENUMBER [DRAG], KIND [OPTION=VALUE ...], or none.")
        return dict(zip(Sinusoid.model_fields, value, strict=False))
