"""Keeps names as they were typed. YAML and Snakemake would read `1.10` as the number 1.1."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from ncl.config.fields import is_safe_name, parse_scalar

# The keys that hold a name, or refer to one.
_KEYS = ("name", "flow", "filter", "start_from", "target")
_TEXT, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"


def mark_as_text(node: yaml.Node) -> None:
    """Has the names in a YAML document read as strings. A part's options are its own affair."""
    nodes, seen = [node], set()
    while nodes:
        node = nodes.pop()
        if isinstance(node, yaml.SequenceNode) and node not in seen:
            nodes += node.value
        elif isinstance(node, yaml.MappingNode) and node not in seen:
            for index, (key, value) in enumerate(node.value):
                if key.value in _KEYS and value.tag != _NULL and is_safe_name(value.value):
                    node.value[index] = key, yaml.ScalarNode(_TEXT, value.value)
                elif key.value != "options":
                    nodes.append(value)
        seen.add(node)


def _spells(text: str, value: Any) -> bool:
    readings = [parse_scalar(text)]
    with suppress(ValueError):
        readings.append(yaml.safe_load(text))
    return repr(value) in map(repr, readings)


def restore(read: Any, typed: Any) -> Any:
    """Settings that someone else has `read`, with each name that `typed` spells put back."""
    if isinstance(read, list) and isinstance(typed, list) and len(read) == len(typed):
        return list(map(restore, read, typed))
    if not (isinstance(read, Mapping) and isinstance(typed, Mapping)):
        return read
    restored = dict(read)
    for key in read.keys() & typed.keys() - {"options"}:
        text = typed[key]
        is_name = key in _KEYS and is_safe_name(text) and _spells(text, read[key])
        restored[key] = text if is_name else restore(read[key], text)
    return restored
