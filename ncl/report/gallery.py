"""Each figure and table for the page, and as a file for a paper."""

import base64
import io
import logging
import re
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple, TypeVarTuple

import matplotlib
from matplotlib.figure import Figure

from ncl.report.latex import latex
from ncl.report.tables import RANKING
from ncl.store.files import write_bytes

_Subjects = TypeVarTuple("_Subjects")
_TIMED = RANKING["step_ms"]
_DPI = 130


class _Drawn(NamedTuple):
    """The content of each kind of file, the page's kind first."""

    files: dict[str, bytes]
    titles: list[str]


class Picture(NamedTuple):
    name: str
    caption: str
    drawn: Future[_Drawn]

    @property
    def source(self) -> str:
        kind, content = next(iter(self.drawn.result().files.items()))
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _letter_panels(figure: Figure) -> list[str]:
    """Takes out the titles and returns them. An image keeps the name of its run."""
    plots = [plot for plot in figure.axes if plot.get_title() and not plot.images]
    titles = []
    for letter, plot in zip(ascii_lowercase, plots, strict=False):
        mark = f"({letter})" if len(plots) > 1 else ""
        titles.append(f"{mark} {plot.get_title()}.".strip())
        plot.title.set_text(mark)
    return titles


def _fix_layout(figure: Figure) -> None:
    """While a figure has a layout engine, even the one called "none", each file draws it twice."""
    if engine := figure.get_layout_engine():
        figure.set_dpi(_DPI)
        engine.execute(figure)
    with matplotlib.rc_context(
        {"figure.autolayout": False, "figure.constrained_layout.use": False}
    ):
        figure.set_layout_engine(None)


def _figure(draw: Callable[..., Figure], *subjects: object) -> _Drawn:
    # It remarks on the dates in matplotlib's own fonts, once for each PDF.
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    figure = draw(*subjects)
    _fix_layout(figure)
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, metadata={"Software": "ncl"})
    titles = _letter_panels(figure)
    # Journals refuse the default, Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return _Drawn({"png": png.getvalue(), "pdf": pdf.getvalue()}, titles)


def _film(draw: Callable[..., bytes], *subjects: object) -> _Drawn:
    return _Drawn({"gif": draw(*subjects)}, [])


class Gallery:
    """`draw(*subjects)` may run in another process, so both must pickle."""

    def __init__(self, folder: Path, workers: Executor) -> None:
        self._folder, self._workers, self._pictures = folder, workers, list[Picture]()

    def figure(
        self, name: str, caption: str, draw: Callable[[*_Subjects], Figure], *subjects: *_Subjects
    ) -> Picture:
        return self._add(Picture(name, caption, self._workers.submit(_figure, draw, *subjects)))

    def film(
        self, name: str, caption: str, draw: Callable[[*_Subjects], bytes], *subjects: *_Subjects
    ) -> Picture:
        return self._add(Picture(name, caption, self._workers.submit(_film, draw, *subjects)))

    def _add(self, picture: Picture) -> Picture:
        self._pictures.append(picture)
        return picture

    def table(self, rows: list[list[str]], name: str) -> list[list[str]]:
        """The file leaves out the time of a step, so that a rerun gives the same one."""
        kept = [[c for c, head in zip(row, rows[0], strict=True) if head != _TIMED] for row in rows]
        stem = re.sub(r"[^\w.-]+", "_", name)[:200]
        write_bytes(self._folder / "tables" / f"{stem}.tex", latex(kept).encode())
        return rows

    def close(self) -> None:
        text = ""
        for name, caption, drawn in self._pictures:
            files, titles = drawn.result()
            for kind, content in files.items():
                write_bytes(self._folder / "figures" / f"{name}.{kind}", content)
            if "pdf" in files:
                text += " ".join([f"{name}.pdf:", caption, *titles]) + "\n"
        write_bytes(self._folder / "figures" / "captions.txt", text.encode())
