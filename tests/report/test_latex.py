"""Tables hold any text and fit the page: by pdflatex where it is installed, and by font metrics."""

import random
import re
import shutil
import string
import subprocess
from pathlib import Path

import matplotlib
import pytest
from matplotlib.ft2font import FT2Font

from ncl.report.gallery import latex
from ncl.report.tables import RANKING

ALPHA, NU, DELTA = "\u03b1", "\u03bd", "\u0394"


def ranking():
    head = ["Model", "options.channels", "prior.learning_rate", *RANKING.values(), "my_metric"]
    spread = "0.0123 \u00b1\u00a00.0012 (0.0111 to 0.0145)"
    cells = ["[24, 24, 24, 24]", f"{ALPHA}=0.001", spread, spread]
    cells += (len(head) - 1 - len(cells)) * ["1.23e-05"]
    return [head, *([f"model_{n}, a-posteriori, from grid 128", *cells] for n in range(12))]


def awkward():
    """Each character of the scripts that people type, and words that are wider than a page."""
    codes = [*range(0x500), *range(0x1E00, 0x2300), 0x6D41, 0xFB01, 0xFEFF, 0x1D6FC, 0x1F30A]
    text = "".join(map(chr, codes))
    texts = [text[first : first + 16] for first in range(0, len(text), 16)]
    texts += ["[1]", "*", "", r"\end{tabular}", "a\n\nb", "^^M", 200 * "W", 90 * "m ", 99 * "1,"]
    return [["[head]", 80 * "@", "%"], *([text, text, text] for text in texts)]


def random_tables():
    draw = random.Random(0)
    alphabets = [string.digits, string.ascii_uppercase, "m@W%", "a. b: ", string.printable]

    def text():
        return "".join(draw.choices(draw.choice(alphabets), k=draw.choice([1, 4, 9, 20, 70])))

    return [[[text() for _ in range(n)] for _ in range(draw.randint(1, 4))] for n in range(1, 25)]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (f"{ALPHA}=0.1", r"$\alpha$=0.1"),
        (f"{DELTA}/{NU}", r"$\mathrm{\Delta}$/$\nu$"),
        ("\u03c9 \u03a9 \u00b5", r"$\omega$ $\mathrm{\Omega}$ $\mu$"),
        ("K\u00e1rma\u0301n", r"K\'{a}rm\'{a}n"),
        ("32\u00b3", r"32\textsuperscript{3}"),
        ("\u6d41", "{[}U+6D41]"),
        ("a<b|c--d", "a$<$b$|$c-{}-d"),
        ("[1]", "{[}1]"),
        ("*", "{*}"),
        ("a\n\nb", "a b"),
        ("$x^2$ #1", r"\$x\textasciicircum{}2\$ \#1"),
    ],
)
def test_text_is_set_as_it_was_typed(text, code):
    assert f"\n{code} & 1 \\\\\n" in latex([["x", "y"], [text, "1"]])


def test_any_text_gives_plain_ascii_with_balanced_braces():
    code = latex(awkward())
    assert set(code) <= set(string.printable) - set("\t\r\x0b\x0c")
    unescaped = re.sub(r"\\[{}$]", "", code)
    assert unescaped.count("{") == unescaped.count("}")
    assert unescaped.count("$") % 2 == 0


def parts(code):
    """The rows of cells of each tabular."""
    bodies = re.findall(r"\\toprule\n(.*?)\\bottomrule", code, re.DOTALL)
    return [[row.split(" & ") for row in re.findall(r"(.*) \\\\\n", body)] for body in bodies]


def test_a_wide_table_is_split_with_its_labels_and_loses_no_cell():
    rows = [["Model", "Trained on", *(f"grid{column}" for column in range(20))]]
    rows += [["cnn", f"flow{row}", *(f"{row}.{column}" for column in range(20))] for row in (1, 2)]
    found = parts(latex(rows))
    assert len(found) > 1
    assert all([row[:2] for row in part[1:]] == [row[:2] for row in rows[1:]] for part in found)
    joined = [[cell for part in found for cell in part[row][2:]] for row in range(3)]
    assert joined == [row[2:] for row in rows]


def test_the_ranking_fits_the_page_by_the_metrics_of_computer_modern():
    font = FT2Font(str(Path(matplotlib.get_data_path(), "fonts", "ttf", "cmr10.ttf")))
    font.set_size(100, 72)

    def ems(cell):
        if box := re.match(r"\\parbox\[.\]\{([\d.]+)em\}", cell):
            return float(box[1])
        text = re.sub(r"\$.*?\$", "W", cell).replace("{[}", "[").replace(r"\_", "n")
        return sum(font.load_char(ord(c)).linearHoriAdvance for c in text) / 65536 / 100

    assert ems("0") == pytest.approx(0.5, abs=0.01)
    for part in parts(latex(ranking())):
        # At 9 pt, the font is 2.8% wider for its size, and an article's text is 345 pt wide.
        width = sum(1 + max(map(ems, column)) for column in zip(*part, strict=True))
        assert width * 9 * 1.028 <= 345


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
@pytest.mark.parametrize("size", [10, 11, 12])
def test_tables_compile_and_fit_the_text_of_an_article(size, tmp_path):
    head, *rows = awkward()
    tables = [ranking(), *random_tables()]
    tables += [[head, *rows[first : first + 8]] for first in range(0, len(rows), 8)]
    lines = [rf"\documentclass[{size}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}"]
    for number, table in enumerate(tables):
        (tmp_path / f"t{number}.tex").write_text(latex(table))
        lines.append(rf"\input{{t{number}}}\par")
        lines.append(rf"\sbox0{{\input{{t{number}}}}}\ifdim\wd0>\textwidth\errmessage{{wide}}\fi")
    lines.append(r"\begin{table}\centering\input{t0}\caption{Ranking}\end{table}\end{document}")
    (tmp_path / "paper.tex").write_text("\n".join(lines))
    words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert re.findall(r"Overfull \\hbox.*\n.*|Missing character.*", log) == []
