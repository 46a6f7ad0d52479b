"""Each figure and table for the page, and as a file for a paper."""

import base64
import io
import re
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

from ncl.report.tables import RANKING
from ncl.store.files import write_bytes

_TIMED = RANKING["step_ms"]
# What the page's cells hold beyond ASCII, in a form that any LaTeX takes.
_LATEX = str.maketrans(
    {"\u00b1": r"$\pm$", "\u00a0": "~", "\u00ad": "", "\u2011": "-", "\u2013": "--"}
)


class Picture(NamedTuple):
    source: str
    caption: str


def latex(rows: list[list[str]]) -> str:
    columns = ["left", *["right"] * (len(rows[0]) - 1)] if rows[1:] else None
    text = tabulate(rows[1:], rows[0], "latex_booktabs", disable_numparse=True, colalign=columns)
    return text.translate(_LATEX) + "\n"


def _letter_panels(figure: Figure) -> list[str]:
    """Takes out the titles and returns them. An image keeps the name of its run."""
    plots = [plot for plot in figure.axes if plot.get_title() and not plot.images]
    titles = []
    for letter, plot in zip(ascii_lowercase, plots, strict=False):
        mark = f"({letter})" * (len(plots) > 1)
        titles.append(f"{mark} {plot.get_title()}.".strip())
        plot.title.set_text(mark)
    return titles


class Gallery:
    def __init__(self, folder: Path) -> None:
        self._folder, self._captions = folder, list[str]()

    def image(self, content: bytes, name: str, kind: str, caption: str) -> Picture:
        write_bytes(self._folder / "figures" / f"{name}.{kind}", content)
        return Picture(f"data:image/{kind};base64,{base64.b64encode(content).decode()}", caption)

    def figure(self, figure: Figure, name: str, caption: str) -> Picture:
        figure.savefig(png := io.BytesIO(), format="png", dpi=130, metadata={"Software": "ncl"})
        # The layout takes most of the time, and it stays valid.
        figure.set_layout_engine("none")
        self._captions.append(" ".join([f"{name}.pdf:", caption, *_letter_panels(figure)]))
        # Journals refuse the default, Type 3 fonts.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        write_bytes(self._folder / "figures" / f"{name}.pdf", pdf.getvalue())
        return self.image(png.getvalue(), name, "png", caption)

    def table(self, rows: list[list[str]], name: str) -> list[list[str]]:
        """The file leaves out the time of a step, so that a rerun gives the same one."""
        kept = [[c for c, head in zip(row, rows[0], strict=True) if head != _TIMED] for row in rows]
        stem = re.sub(r"[^\w.-]+", "_", name)[:200]
        write_bytes(self._folder / "tables" / f"{stem}.tex", latex(kept).encode())
        return rows

    def close(self) -> None:
        text = "".join(f"{line}\n" for line in self._captions)
        write_bytes(self._folder / "figures" / "captions.txt", text.encode())
