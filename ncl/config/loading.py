"""Reads config files, and turns validation failures into messages that name the key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ncl.config import names
from ncl.config.fields import suggestion
from ncl.config.schema import Config, merge
from ncl.errors import InputError

Settings = TypeVar("Settings", bound=BaseModel)


class _StrictLoader(yaml.SafeLoader):
    """YAML keeps the last of two equal keys without a word, which loses a setting."""

    def construct_document(self, node: yaml.Node) -> Any:
        names.mark_as_text(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                line = key.start_mark.line + 1
                raise yaml.YAMLError(f"line {line} sets '{key.value}' again. Merge the two.")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        # From bytes, YAML recognises byte-order marks and UTF-16 by itself.
        values = yaml.load(path.read_bytes(), _StrictLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold 'key: value' lines at its top level.")
    return values or {}


def _describe(problem: Mapping[str, Any], within: str) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    key = (within + "".join(steps)).strip(".")
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        cause = "this key is required. Add it."
    elif problem["type"] == "literal_error":
        remedy = suggestion(problem["input"], problem["ctx"]["expected"].split("'")[1::2])
        cause = f"{problem['input']!r} is not a choice. {remedy}"
    elif problem["type"] == "model_type":
        cause = f"expected 'key: value' settings, not {problem['input']!r}."
    else:
        cause = f"{problem['msg'].replace('Input should', 'must')}, not {problem['input']!r}."
    return f"{key}: {cause}" if key else cause


def validate(section: type[Settings], values: Any, within: str = "") -> Settings:
    """`values` as `section`, or an error with a line for each bad key under `within`."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_describe(p, within) for p in error.errors())) from None


def load_config(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Later files override earlier ones, and `overrides` all of them."""
    values: dict[str, Any] = {}
    for path in files:
        values = merge(values, read_yaml(path))
    return validate(Config, merge(values, overrides))
