"""What counts as a part's own code, and that it loads as it was planned."""

import sys

import pytest

from ncl.errors import InputError
from ncl.parts.describing import describe
from ncl.parts.loading import blamed, load
from ncl.parts.sources import check_unchanged

# Each layout's part returns the number in the file that is listed last.
LAYOUTS = {
    "neighbour": {"mine.py": "from helper import N\nf = lambda: N", "helper.py": "N = 1"},
    "folder": {
        "mine.py": "import lib.layers\nf = lambda: lib.layers.N",
        "lib/layers.py": "N = 1",
    },
    "package": {
        "mine.py": "from lib import layers\nf = lambda: layers.N",
        "lib/__init__.py": "",
        "lib/layers.py": "from .deep.sizes import N",
        "lib/deep/sizes.py": "from ..base import *",
        "lib/base.py": "N = 1",
    },
    "late import": {
        "mine.py": "def f():\n    import helper\n    return helper.N",
        "helper.py": "N = 1",
    },
    "from the project's root": {
        "closures/my model.v2.py": "from lib.layers import N\nf = lambda: N",
        "lib/layers.py": "N = 1",
    },
    "cycle": {
        "mine.py": "import a\nf = lambda: a.b.N",
        "a.py": "import b",
        "b.py": "import a, json, numpy, ncl.errors\nN = 1",
    },
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def part(kind):
    return describe(kind, None, {}, "key")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_imported_code_identifies_a_part_and_is_frozen_with_it(layout, here):
    files = LAYOUTS[layout]
    write(here, {**files, "lib/unused.py": ""})
    main, *_, last = files
    before = part(f"{main}:f")
    assert len(before.sources) == len(files)
    (here / last).write_text(files[last].replace("N = 1", "N = 2"))
    after = part(f"{main}:f")
    (here / last).unlink()
    old, new = load(before, {}), load(after, {})
    assert (old(), new()) == (1, 2)


@pytest.mark.parametrize("kind", ["mine.py:f", "their_tools.entry:f"])
def test_code_elsewhere_on_the_path_counts_and_must_not_change_under_a_job(
    kind, here, tmp_path_factory, monkeypatch
):
    elsewhere, text = tmp_path_factory.mktemp("path"), "from their_tools.sizes import f"
    write(here, {"mine.py": text})
    write(elsewhere / "their_tools", {"__init__.py": "", "entry.py": text, "sizes.py": "f = int"})
    monkeypatch.syspath_prepend(elsewhere)
    before = part(kind)
    check_unchanged(before)
    assert load(before, {}) is int
    write(elsewhere, {"their_tools/sizes.py": "f = float"})
    assert part(kind) != before
    with pytest.raises(InputError, match=r"sizes\.py has changed since this run began"):
        check_unchanged(before)
    for name in [name for name in sys.modules if name.startswith("their_tools")]:
        del sys.modules[name]


def test_a_fault_is_placed_in_the_imported_file_that_has_it(here):
    write(here, {"mine.py": "from lib.layers import f", "lib/layers.py": "\ndef f():\n    1 / 0"})
    mine, message = part("mine.py:f"), r"loss mine.py:f: ZeroDivision.*\(lib/layers.py, line 3\)"
    with pytest.raises(InputError, match=message), blamed(mine, "loss"):
        load(mine, {})()
