"""What counts as a part's own code, and that it loads as it was planned."""

import sys

import pytest

from ncl.errors import InputError
from ncl.parts.code_digest import code_digest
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
    "added to the path": {
        "mine.py": "import sys\nsys.path.append('lib')\nfrom sizes import N\nf = lambda: N",
        "lib/sizes.py": "from base import N",
        "lib/base.py": "N = 1",
    },
    "package at the front of the path": {
        "mine.py": "import sys\nsys.path.insert(0, 'lib')\nimport a.b\nf = lambda: a.b.N",
        "lib/a/__init__.py": "",
        "lib/a/b.py": "N = 1",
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
def test_all_imported_code_identifies_a_part_and_is_frozen_with_it(layout, here, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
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
    assert code_digest(before.sources, "f") != code_digest(after.sources, "f")


# In each, `f` returns the number that stands for N.
WAYS_TO_A_NUMBER = {
    "constant": "A = N\ndef f(): return A",
    "default": "A = N\ndef f(a=A): return a",
    "base class": "class A:\n    n = N\nclass B(A): pass\ndef f(): return B.n",
    "rebinding": "A = 0\ndef f(): return A\nA = N",
    "item": "A = {}\nA[0] = N\ndef f(): return A[0]",
    "call at import": "A = []\ndef add(): A.append(N)\nB = add()\ndef f(): return A[0]",
    "call in a default": "A = []\ndef g(b=A.append(N)): pass\ndef f(): return A[0]",
    "call in a class": "A = []\nclass B:\n    A.append(N)\ndef f(): return A[0]",
    "decorator": "A = []\n@A.append\ndef g(): return N\ndef f(): return A[0]()",
    "subclass hook": "A = []\nclass B:\n    def __init_subclass__(c): A.append(c)\n"
    "class C(B):\n    n = N\ndef f(): return A[0].n",
    "subclasses": "class B: pass\nclass C(B):\n    n = N\ndef f(): return B.__subclasses__()[0].n",
    "globals": "def g(): return N\ndef f(): return globals()['g']()",
    "eval": "def g(): return N\ndef f(): return eval('g()')",
    "getattr": "import sys\nA = N\ndef f(): return getattr(sys.modules[__name__], 'A')",
    "docstring": "def f():\n    'N'\n    return int(f.__doc__)",
    "else of the script": "def f(): return A\nif __name__ == '__main__': A = 0\nelse: A = N",
}


@pytest.mark.parametrize("way", WAYS_TO_A_NUMBER)
def test_an_edit_that_changes_what_a_part_does_changes_its_digest(way, here):
    digests = set()
    for number in (1, 2):
        write(here, {"mine.py": WAYS_TO_A_NUMBER[way].replace("N", str(number))})
        mine = part("mine.py:f")
        assert load(mine, {})() == number
        digests.add(code_digest(mine.sources, "f"))
    assert len(digests) == 2


@pytest.mark.parametrize(
    "text",
    [
        "import math  # For pi.\n\n\ndef f(x):\n    # Twice.\n    return (\n  2*math.pi * x)",
        '"""Parts."""\nimport math\ndef f(x):\n    """Twice."""\n    return 2 * math.pi * x',
        "import os, math\nWIDTH = 3\ndef f(x): return 2 * math.pi * x\n"
        "class Other:\n    @property\n    def width(self): return getattr(os, WIDTH)\n"
        "if __name__ == '__main__':\n    print(Other())",
    ],
)
def test_comments_layout_and_unused_code_leave_the_digest_as_it_is(text):
    # Users' keys hold it, so it must be the same on every version of Python.
    assert code_digest({"mine.py": text}, "f") == "c1d178b7be04430c"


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
