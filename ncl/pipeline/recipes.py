"""What identifies a closure: its name or its source code, and its options."""

import ast
import importlib.util
import tokenize
from pathlib import Path
from typing import Any

from ncl.config.closures import BUILT_INS
from ncl.config.fields import parse_scalar
from ncl.config.loading import validate
from ncl.config.schema import Model
from ncl.errors import InputError


def _typed(value: Any, key: str) -> Any:
    """Options of a user's closure have no schema, so strings that spell numbers become numbers."""
    if isinstance(value, dict):
        return {str(name): _typed(item, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, key) for item in value]
    if not isinstance(value, str | int | float | None):
        raise InputError(f"{key}: {value} is not a number, a word or a list. Put it in quotes.")
    return parse_scalar(value)


def _sources(path: Path, key: str, found: dict[str, str]) -> dict[str, str]:
    """A file's text, and that of the files beside it that it imports."""
    try:
        with tokenize.open(path) as file:
            found[path.name] = file.read()
        tree = ast.parse(found[path.name], path.name)
    except OSError as error:
        raise InputError(f"{key}: cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"{key}: {path} is not valid Python: {error}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = node.module if isinstance(node, ast.ImportFrom) else None
            for name in [module] if module else [alias.name for alias in node.names]:
                neighbour = path.with_name(f"{name}.py")
                if neighbour.is_file() and neighbour.name not in found:
                    _sources(neighbour, key, found)
    return found


def _module_file(module: str, key: str) -> Path:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.origin:
        raise InputError(
            f"{key}: no module '{module}' is installed. For a file, write {module}.py."
        )
    return Path(spec.origin)


def recipe(model: Model, dimension: int, key: str) -> dict[str, Any]:
    if model.closure in BUILT_INS:
        built_in = BUILT_INS[model.closure]
        if dimension not in built_in.dimensions:
            raise InputError(f"{key}.closure: {model.closure} is not defined in {dimension}D.")
        options = validate(built_in.options, model.options, f"{key}.options")
        return {"closure": model.closure, "options": options.model_dump()}
    place, name = model.closure.rsplit(":", 1)
    is_file = place.endswith(".py")
    path = Path(place).expanduser() if is_file else _module_file(place, f"{key}.closure")
    return {
        "closure": f"{path.name if is_file else place}:{name}",
        "options": _typed(model.options or {}, f"{key}.options"),
        "sources": _sources(path, f"{key}.closure", {}),
    }
