"""Identifies a part by the code that it can run, whatever the comments and the layout.

Keys hash this digest, so what it leaves out must never change a result. In doubt, code counts.
"""

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from ncl.store.files import digest

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# These change what they decorate, and register it nowhere.
_PLAIN_DECORATORS = {
    *("dataclass", "staticmethod", "classmethod", "property", "setter", "abstractmethod"),
    *("cache", "lru_cache", "cached_property", "no_grad", "compile", "script", "override"),
}
# With these, code can reach a definition without spelling its name.
_INDIRECT_FUNCTIONS = {"globals", "locals", "vars", "dir", "eval", "exec", "__import__"}
_INDIRECT_NAMES = {
    *("__dict__", "__globals__", "__getattribute__", "__subclasses__", "import_module"),
    *("inspect", "attrgetter", "methodcaller", "pickle"),
}
_DOCSTRING_READERS = {"__doc__", "getdoc"}


def _mentioned(node: ast.AST) -> Iterator[str]:
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name):
            yield inner.id
        elif isinstance(inner, ast.Attribute):
            yield inner.attr
        elif isinstance(inner, ast.alias):
            yield from inner.name.split(".")
        elif isinstance(inner, ast.ImportFrom):
            yield from (inner.module or "").split(".")


def _is_text(statement: Any) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_script_only(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and ast.unparse(statement.test) == "__name__ == '__main__'"
        and not statement.orelse
    )


def _calls_nothing(*nodes: ast.AST) -> bool:
    inner = (each for node in nodes for each in ast.walk(node))
    return not any(isinstance(node, ast.Call | ast.NamedExpr) for node in inner)


def _is_plain(decorator: ast.expr) -> bool:
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    return ast.unparse(called).rpartition(".")[2] in _PLAIN_DECORATORS


def _bound_names(statement: ast.stmt) -> list[str]:
    """The names that a statement defines, if it does nothing else. Otherwise there are none."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        names = [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        return [] if "*" in names else names
    if isinstance(statement, ast.Assign | ast.AnnAssign) and _calls_nothing(statement):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) else []
    if not isinstance(statement, _DEFINITIONS) or not all(map(_is_plain, statement.decorator_list)):
        return []
    if not isinstance(statement, ast.ClassDef):
        return [statement.name] if _calls_nothing(statement.args) else []
    is_passive = all(
        _is_text(member) or isinstance(member, ast.Pass) or _bound_names(member)
        for member in statement.body
    )
    has_plain_bases = not statement.keywords and _calls_nothing(*statement.bases)
    return [statement.name] if is_passive and has_plain_bases else []


def _statements(text: str) -> Iterator[ast.stmt]:
    """Those at the top of a file, with one for each imported name."""
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module, level = statement.module, statement.level
            yield from (ast.ImportFrom(module, [alias], level) for alias in statement.names)
        elif not _is_script_only(statement):
            yield statement


def _looks_up_by_text(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr" and node.args:
        return ast.unparse(node.args[0]) not in ("self", "torch", "torch.nn", "nn", "np")
    if isinstance(node, ast.Attribute):
        return node.attr == "modules" and ast.unparse(node.value) == "sys"
    return isinstance(node, ast.Name) and node.id in _INDIRECT_FUNCTIONS


def _reachable(statements: list[ast.stmt], entry: str) -> list[ast.stmt]:
    """Those that act when their file is imported, and all that these and `entry` name."""
    bound = {statement: _bound_names(statement) for statement in statements}
    inner = (node for statement in statements for node in ast.walk(statement))
    # A base class with this method sees each class that is derived from it.
    has_registry = any(getattr(node, "name", "") == "__init_subclass__" for node in inner)
    if has_registry or not any(entry in names for names in bound.values()):
        return statements
    # Python itself looks up names such as `__getattr__`.
    wanted = {entry, *(name for names in bound.values() for name in names if name[:2] == "__")}
    kept: set[ast.stmt] = set()
    while found := [
        statement
        for statement, names in bound.items()
        if statement not in kept and (not names or wanted.intersection(names))
    ]:
        kept.update(found)
        wanted.update(name for statement in found for name in _mentioned(statement))
    inner = (node for statement in kept for node in ast.walk(statement))
    return statements if wanted & _INDIRECT_NAMES or any(map(_looks_up_by_text, inner)) else [*kept]


def _as_json(node: Any, with_docstrings: bool) -> Any:
    """Unlike `ast.dump`, this leaves out the empty fields that new versions of Python add."""
    if isinstance(node, list):
        items = (item for item in node if with_docstrings or not _is_text(item))
        return [_as_json(item, with_docstrings) for item in items]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, {name: _as_json(value, with_docstrings) for name, value in fields}]


@cache
def _code_digest(sources: tuple[tuple[str, str], ...], entry: str) -> str:
    files = {name: list(_statements(text)) for name, text in sources}
    kept = set(_reachable([statement for own in files.values() for statement in own], entry))
    with_docstrings = any(_DOCSTRING_READERS.intersection(_mentioned(each)) for each in kept)
    trees = {
        name: _as_json([statement for statement in own if statement in kept], with_docstrings)
        for name, own in files.items()
    }
    return digest({name: tree for name, tree in trees.items() if tree})


def code_digest(sources: Mapping[str, str], entry: str) -> str:
    """`entry` is the name of the part's class or function."""
    return _code_digest(tuple(sources.items()), entry)


def with_code_digests(stated: Any) -> Any:
    """Settings as JSON, with the code of each of the user's parts replaced by its digest."""
    if isinstance(stated, list):
        return [with_code_digests(item) for item in stated]
    if not isinstance(stated, dict):
        return stated
    kind = stated.get("kind", stated.get("closure"))
    if isinstance(kind, str) and "sources" in stated:
        return {**stated, "sources": code_digest(stated["sources"], kind.rpartition(":")[2])}
    return {
        name: item if name == "options" else with_code_digests(item)
        for name, item in stated.items()
    }
