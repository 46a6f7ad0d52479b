"""Finds all of the user's own code that a part imports, without running any of it."""

import ast
import importlib.util
import sys
import tokenize
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from ncl.config.parts import IN_PLACE, ON_PATH, Part
from ncl.errors import InputError

_PATH_METHODS = ("sys.path.append", "sys.path.insert", "sys.path.extend")


def read_source(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid Python: {error}.") from None


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(read_source(path), path.name)
    except SyntaxError as error:
        raise InputError(f"{path} is not valid Python: {error}.") from None


def _added_folders(tree: ast.Module) -> Iterator[tuple[Path, bool]]:
    """Each that the code adds to `sys.path` as plain text, and whether it goes to the front."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in _PATH_METHODS:
            for item in getattr(node.args[-1], "elts", node.args[-1:]):
                if isinstance(item, ast.Constant) and isinstance(item.value, str):
                    yield Path(item.value).resolve(), len(node.args) > 1


def _imported_names(tree: ast.Module, package: str) -> Iterator[str]:
    depth = package.count(".") + bool(package)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_module(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


@cache
def holds_installed_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _roots(spec: ModuleSpec | None) -> list[Path]:
    """The folders in which a top-level module or package lies."""
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return [Path(place).resolve().parent for place in places if place and Path(place).exists()]


class _Search:
    """Follows imports as Python would, with `homes` searched first and last."""

    def __init__(self, homes: list[Path], own_package: str = "") -> None:
        self.homes, self.own_package = homes, own_package
        self.files: dict[str, Path] = {}
        # The folders that the code puts before and after those of `sys.path`.
        self.first: list[Path] = []
        self.last: list[Path] = []

    def _own_roots(self, top: str) -> list[Path]:
        if top == "ncl":
            return []
        folders = [*self.homes[:1], *self.first, *sys.path, *self.homes[1:], *self.last]
        roots = _roots(PathFinder.find_spec(top, list(map(str, folders))) or find_module(top))
        return [
            root
            for root in roots
            if root in self.homes
            or top == self.own_package
            or not (top in sys.stdlib_module_names or holds_installed_packages(root))
        ]

    def follow(self, path: Path, package: str, may_add_folders: bool = True) -> None:
        tree = _parse(path)
        for folder, is_first in _added_folders(tree) if may_add_folders else ():
            if is_first:
                self.first.insert(0, folder)
            else:
                self.last.append(folder)
        for name in _imported_names(tree, package):
            steps = name.split(".")
            for root in self._own_roots(steps[0]):
                for depth in range(1, len(steps) + 1):
                    stem = "/".join(steps[:depth])
                    self._add(root, f"{stem}/__init__.py")
                    self._add(root, f"{stem}.py")

    def _add(self, root: Path, relative: str) -> None:
        path, mark = root / relative, IN_PLACE
        if root in self.homes:
            mark = ""
        elif root in (*self.first, *self.last):
            mark = ON_PATH
        if path.is_file() and path not in self.files.values():
            self.files[mark + relative] = path
            # Code that runs where it lies would not import a frozen copy.
            may_add_folders = mark != IN_PLACE or not self.homes
            self.follow(path, ".".join(relative.split("/")[:-1]), may_add_folders)


def source_files(place: str) -> dict[str, Path]:
    """The file of `file.py` or `package.module`, and those of the user's own that it imports."""
    if place.endswith(".py"):
        path = Path(place).expanduser()
        read_source(path)
        search, package = _Search([path.parent.resolve(), Path.cwd()]), ""
        path = search.homes[0] / path.name
    else:
        spec = find_module(place)
        if spec is None or not spec.origin:
            raise InputError(f"no module '{place}' is installed. For a file, write {place}.py.")
        search = _Search([], own_package=place.partition(".")[0])
        path, package = Path(spec.origin).resolve(), spec.parent or ""
    search.files[path.name] = path
    search.follow(path, package)
    return search.files


def modules_on_path(part: Part) -> list[Path]:
    """Where the files lie that a part reaches through the folders that it adds to `sys.path`."""
    names = [name.removeprefix(ON_PATH) for name in part.sources if name.startswith(ON_PATH)]
    trees = map(ast.parse, part.sources.values() if names else ())
    paths = (
        folder / name for tree in trees for folder, _ in _added_folders(tree) for name in names
    )
    return [path for path in paths if path.is_file()]


def check_unchanged(part: Part) -> None:
    """Code that is imported where it lies must still be what the key says."""
    place, sources = part.kind.rpartition(":")[0], part.sources
    files = source_files(place) if sources and not place.endswith(".py") else {}
    for name in sources.keys() - files.keys():
        if name.startswith(IN_PLACE):
            relative = Path(name.removeprefix(IN_PLACE))
            roots = _roots(find_module(relative.parts[0].removesuffix(".py")))
            files.update((name, root / relative) for root in roots if (root / relative).exists())
    for name, path in files.items():
        if sources.get(name) != read_source(path):
            raise InputError(f"{path} has changed since this run began. Start it again.")
