"""Settings as the JSON that keys hash and files store.

A setting at its default is left out, so adding one changes no key. A default therefore never
changes. The exceptions are listed by each section, in `always_stated`.
"""

from typing import Any

from pydantic import BaseModel

from ncl.config.fields import Section


def identity(value: Any) -> Any:
    if isinstance(value, BaseModel):
        stated = value.always_stated if isinstance(value, Section) else []
        fields = type(value).model_fields
        return {
            fields[name].alias or name: identity(item)
            for name, item in value
            if name in stated or item != fields[name].get_default(call_default_factory=True)
        }
    if isinstance(value, dict):
        return {name: identity(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [identity(item) for item in value]
    return value
