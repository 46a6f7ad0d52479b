"""Value types that accept what people type: `6e3`, quoted numbers, strings from `--config`."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Item = TypeVar("Item")


def suggestion(word: object, choices: Iterable[str]) -> str:
    """A remedy for a word that is not among the choices."""
    known = list(choices)
    close = difflib.get_close_matches(str(word).lower(), known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known) or 'none'}."


def parse_scalar(value: Any) -> Any:
    """The number, truth value or null that a string spells, else the value itself."""
    if not isinstance(value, str):
        return value
    words = {"true": True, "false": False, "null": None, "~": None}
    if value.strip().lower() in words:
        return words[value.strip().lower()]
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    return value


def _number(value: Any) -> Any:
    value = parse_scalar(value)
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"{value!r} is listed twice. Remove one.")
    return values


def is_safe_name(text: Any) -> bool:
    pattern = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,58}[A-Za-z0-9])?"
    return isinstance(text, str) and bool(re.fullmatch(pattern, text))


def _safe_name(value: Any) -> str:
    is_text = isinstance(value, str | int | float) and not isinstance(value, bool)
    if not is_text or not is_safe_name(str(value)):
        raise ValueError(
            f"{value!r} is not safe as a file name. Use up to 60 letters, digits, '_', '.' or '-', "
            "starting and ending with a letter or digit."
        )
    return str(value)


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_number)]
Name = Annotated[str, BeforeValidator(_safe_name)]
# A single item stands for a list of one.
Listed = Annotated[list[Item], BeforeValidator(_listed)]
Some = Annotated[list[Item], Field(min_length=1), BeforeValidator(_listed)]
Distinct = Annotated[Some[Item], AfterValidator(_distinct)]
Resolution = Some[Annotated[Count, Field(ge=4, le=2**16)]]
Precision = Literal["float32", "float64"]


class Record(BaseModel):
    """Values that ncl has worked out, and stores as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", validate_default=True, defer_build=True)
    # Users' keys and files hold these settings even at their defaults, so a released list never
    # changes. A new setting does not belong in it.
    always_stated: ClassVar[list[str]] = []

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return {} if values is None else values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}")
        return {k: None if v in ("null", "None", "~") else v for k, v in values.items()}
