"""One look for every figure: a colour per model, and dashes for the a-priori stage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ncl.report.study import Row

REFERENCE = {"color": "black", "linewidth": 2.6, "label": "filtered DNS", "zorder": 1}
COLOURS = (
    "#e69f00", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#882255",
    "#999933", "#332288", "#44aa99", "#8c564b", "#aa4499", "#117733", "#ee3377",
)  # fmt: skip
MARKERS = "osD^vP*X"
_WIDTH, _LEGEND_CHARACTERS = 11, 145


class Style:
    def __init__(self, models: Sequence[str]) -> None:
        self._places = {name: index for index, name in enumerate(models)}

    def colour(self, row: Row) -> str:
        place = self._places.get(row["model"])
        return "#808080" if place is None else COLOURS[place % len(COLOURS)]

    def marker(self, row: Row) -> str:
        """It tells apart the models that share a colour."""
        return MARKERS[self._places.get(row["model"], 0) // len(COLOURS) % len(MARKERS)]

    def point(self, row: Row) -> dict[str, Any]:
        fill = "none" if row["stage"] == "prior" else "full"
        return {"color": self.colour(row), "linestyle": "", "markersize": 8, "fillstyle": fill}

    def line(self, row: Row) -> dict[str, Any]:
        return {"color": self.colour(row), "linestyle": "--" if row["stage"] == "prior" else "-"}


def panels(
    rows: int, columns: int, height: float = 3.4, **options: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure((_WIDTH, rows * height), layout=ConstrainedLayoutEngine(h_pad=0.08))
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def shared_legend(figure: Figure) -> None:
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        lines, names = axes.get_legend_handles_labels()
        handles.update(zip(names, lines, strict=True))
    columns = min(5, len(handles), _LEGEND_CHARACTERS // (max(map(len, handles)) + 8))
    figure.set_figheight(figure.get_figheight() + 0.25 * -(-len(handles) // columns))
    place: Any = "outside lower center"
    figure.legend([*handles.values()], [*handles], loc=place, ncols=columns, frameon=False)


def plottable(values: Any) -> np.ndarray:
    """Leaves a gap where a run has blown up."""
    array = np.array(values, dtype=float)
    return np.where(np.abs(array) < 1e12, array, np.nan)
