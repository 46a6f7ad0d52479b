"""Loads a part. A user's files run as they were when the job was planned."""

import builtins
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from ncl.config.parts import IN_PLACE, ON_PATH, BuiltIn, Part
from ncl.errors import InputError
from ncl.parts.data_files import check_files
from ncl.parts.sources import read_source
from ncl.store.files import digest, write_bytes

# The parts of the user's that this process has loaded.
own_kinds: set[str] = set()
_PACKAGE = "ncl_part_"


class _Folder:
    """Imports a folder's files under a package name of its own.

    Two parts may bring different files of one name, and the caller may have imported a third.
    """

    def __init__(self, folder: Path, package: str) -> None:
        self.package = package
        places = [folder, folder / ON_PATH]
        self.names = {path.stem for place in places for path in place.glob("*")}
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = list(map(str, places))
        sys.modules[package] = module_from_spec(spec)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self.package}.") else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin, self)
        return spec

    def import_(
        self, name: str, scope: Any = None, local: Any = None, wanted: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self.names:
            return builtins.__import__(name, scope, local, wanted, level)
        module = builtins.__import__(f"{self.package}.{name}", scope, local, wanted)
        return module if wanted else sys.modules[f"{self.package}.{top}"]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: _Folder) -> None:
        super().__init__(name, path)
        self.folder = folder

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self.folder.import_}
        # Compiled afresh, since cached bytecode would add files to a stored result.
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))


@cache
def _folder(path: Path, content: str) -> _Folder:
    return _Folder(path, f"{_PACKAGE}{digest([str(path), content])}")


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"the code is missing: keep {path} beside the weights.")
    path = path.parent.resolve() / path.name
    texts = {str(file): read_source(file) for file in path.parent.rglob("*.py")}
    folder = _folder(path.parent, digest(texts))
    # The file's name need not be a valid name for a module.
    name = f"{folder.package}.{path.stem.replace('.', '_')}"
    loader = _Loader(name, str(path), folder)
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def write_sources(part: Part, folder: Path) -> Path:
    for name, text in part.sources.items():
        write_bytes(folder / name, text.encode())
    return folder


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ncl-parts-")


def scratch_folder() -> Path:
    """Where this process keeps the frozen code that it runs."""
    return Path(_scratch().name)


def forget_modules() -> None:
    """Has the files that parts import run again at the next load, as they would in a new job."""
    for name in [name for name in sys.modules if name.startswith(_PACKAGE) and "." in name]:
        del sys.modules[name]


def load(part: Part, built_ins: Mapping[str, BuiltIn], folder: Path | None = None) -> Any:
    """The class or function. `folder` holds its files where the part itself does not."""
    path = built_ins[part.kind].path if part.kind in built_ins else part.kind
    place, _, name = path.rpartition(":")
    if not place:
        raise InputError(f"this ncl has no part named '{part.kind}'. Upgrade ncl.")
    check_files(part)
    if part.kind not in built_ins:
        own_kinds.add(part.kind)
    if place.endswith(".py"):
        folder = folder or write_sources(part, scratch_folder() / digest(part.sources))
        module = _import_file(folder / Path(place).name)
    else:
        module = import_module(place)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{place} has no class or function named {name}.")
    return getattr(module, name)


@contextmanager
def blamed(part: Part, role: str) -> Iterator[None]:
    """Turns any failure into an error that names the part, and the file and line in its code."""
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        texts = {_unmarked(name): text for name, text in part.sources.items()}
        places = [
            f" ({name}, line {frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            for name in sorted(texts, key=len)
            if frame.filename.endswith(f"/{name}")
            and frame.line == _line(texts[name], frame.lineno or 0)
        ]
        place = places[-1] if places else _definition(part)
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{role} {part.kind}: {kind}{error}{place}") from None


def _unmarked(name: str) -> str:
    return name.removeprefix(IN_PLACE).removeprefix(ON_PATH)


def _line(text: str, number: int) -> str:
    return "".join(text.split("\n")[number - 1 : number]).strip()


def _definition(part: Part) -> str:
    """Where the part is defined, for a fault that shows only in what it returns."""
    name = part.kind.rpartition(":")[2]
    for file, text in part.sources.items():
        for number, line in enumerate(text.split("\n"), 1):
            if re.match(rf"((def|class) +)?{name}\b", line):
                return f" ({_unmarked(file)}, line {number})"
    return ""
