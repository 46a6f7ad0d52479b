"""Whether each closure is cheaper than a finer grid without one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ncl.report import tables
from ncl.report.study import ENTRY, Entry, Row, Study, grouped
from ncl.report.style import Style, label, panels, plottable, shared_legend
from ncl.store.layout import resolution_label, shape_label

_COST = "seconds_per_time_unit"
_GAINS = {"staggered": "gain", "spectral": "gain_spectral"}
_RIVALS = {"staggered": "a finer grid", "spectral": "a spectral solver"}
_COLUMNS = (
    *("error_mean", _COST, "gain", "gain_spectral", "gain_bound", "gain_spectral_bound"),
    *("seconds_alone", "step", "scheme", "grid", "device", "correlation_time"),
)


class Gain(NamedTuple):
    """Past the ends of a ladder, `bound` is "at least" or "at most"."""

    value: float
    bound: str = ""

    def __str__(self) -> str:
        return f"{self.bound} {self.value:.3g}".strip()

    def compared_with(self, rival: str) -> str:
        if self.bound == ("at most" if self.value > 1 else "at least"):
            return f"cannot be judged against {rival} (gain {self})"
        return f"is {'cheaper' if self.value > 1 else 'dearer'} than {rival} (gain {self})"


def gain(rungs: Sequence[Row], error: float, cost: float) -> Gain | None:
    """The ladder's cost at this error, interpolated in logarithms, over this cost."""
    front: list[Row] = []
    for rung in sorted(rungs, key=lambda rung: rung[_COST]):
        if 0 < rung["error_mean"] < (front[-1]["error_mean"] if front else math.inf):
            front.append(rung)
    if not front or not 0 < error < math.inf:
        return None
    errors, costs = ([rung[key] for rung in front[::-1]] for key in ("error_mean", _COST))
    bound = "at least" if error < errors[0] else "at most" if error > errors[-1] else ""
    return Gain(math.exp(np.interp(math.log(error), np.log(errors), np.log(costs))) / cost, bound)


@dataclass(frozen=True)
class Worth:
    """The closures of one grid and test flow, with their ladders."""

    found: Row
    study: Study

    @property
    def slug(self) -> str:
        return f"{self.found['resolution']}_{self.found['test_flow']}"

    @property
    def title(self) -> str:
        flow = self.found["test_flow"]
        tested = "" if flow == "training" else f", tested on flow {flow}"
        return f"Worth at grid {self.found['resolution']}{tested}, on {self.found['device']}"

    @property
    def measure(self) -> str:
        return "profile error" if "profiles" in self.found else "mean error"

    @cached_property
    def closures(self) -> list[Row]:
        pairs = zip(self.found["rows"], self.found["closures"], strict=True)
        return [{**labels, **price} for labels, price in pairs]

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """By title, best first."""
        groups = grouped(
            filter(self.study.is_shown, self.closures), *ENTRY, "filter", "formulation"
        )
        varied = [key for key in ("filter", "formulation") if len(grouped(self.closures, key)) > 1]
        entries = sorted(map(Entry, groups), key=lambda entry: entry.mean("error_mean"))
        return {", ".join([e.title, *(e.first[key] for key in varied)]): e for e in entries}

    def gains(self, error: float, cost: float) -> dict[str, Gain]:
        ladders = self.found["ladders"].items()
        return {scheme: g for scheme, rungs in ladders if (g := gain(rungs, error, cost))}

    def rows(self) -> Iterator[Row]:
        shared = {key: self.found[key] for key in ("resolution", "test_flow", "device")}
        for row in self.closures:
            grid, gains = row["resolution"], self.gains(row["error_mean"], row[_COST])
            yield {
                **{**row, **shared, "scheme": "staggered", "grid": grid},
                **{_GAINS[scheme]: found.value for scheme, found in gains.items()},
                **{f"{_GAINS[scheme]}_bound": found.bound for scheme, found in gains.items()},
            }
        for scheme, rungs in self.found["ladders"].items():
            plain = {
                "model": "none",
                "stage": "none",
                "filter": "face",
                "formulation": "consistent",
            }
            for rung in rungs:
                yield {
                    **plain,
                    **rung,
                    **shared,
                    "scheme": scheme,
                    "grid": resolution_label(rung["shape"]),
                }

    def verdicts(self) -> Iterator[str]:
        for title, entry in self.entries.items():
            gains = self.gains(entry.mean("error_mean"), entry.mean(_COST))
            if parts := [found.compared_with(_RIVALS[scheme]) for scheme, found in gains.items()]:
                yield f"{title} {', and '.join(parts)}."
            elif math.isinf(entry.mean("error_mean")):
                yield f"{title} blows up."

    def cautions(self) -> Iterator[str]:
        finest, ladders = self.found.get("finest_start"), self.found["ladders"]
        if finest is None and "profiles" not in self.found:
            yield "No ladder can start from these data, which hold no face averages of this grid."
            return
        lowest = min((row["error_mean"] for row in self.closures), default=math.inf)
        short = [
            scheme
            for scheme, rungs in ladders.items()
            if not any(rung["error_mean"] <= lowest for rung in rungs)
        ]
        if short and finest is None:
            yield (
                "The ladder ends short of the best closure. The next grid would be as fine as the "
                "DNS, or too large for this device."
            )
        elif short and finest:
            subject = f"The {short[0]} ladder ends" if len(short) == 1 else "Both ladders end"
            remedy = (
                " The test DNS was run before ncl kept finer ones: force it to get them."
                * self.found["lacks_starts"]
            )
            yield (
                f"{subject} short of the best closure, since the "
                f"data hold no start finer than {shape_label(finest)}.{remedy}"
            )

    def table(self) -> list[list[str]]:
        def cells(title: str, entry: Entry, gains: dict[str, Gain]) -> list[str]:
            costs = (1e3 * entry.mean(key) for key in (_COST, "seconds_alone"))
            numbers = map(tables.number, (entry.mean("error_mean"), entry.mean("step"), *costs))
            return [title, *numbers, *(str(gains.get(scheme, "\u2013")) for scheme in _GAINS)]

        costs = ["ms per time unit", "The same alone", "Gain", "Gain on spectral"]
        rows = [["Run", self.measure.capitalize(), "Step", *costs]]
        for title, entry in self.entries.items():
            rows.append(cells(title, entry, self.gains(*map(entry.mean, ("error_mean", _COST)))))
        for scheme, rungs in self.found["ladders"].items():
            for rung in rungs:
                rows.append(cells(f"{scheme} {resolution_label(rung['shape'])}", Entry([rung]), {}))
        return rows

    def findings(self) -> list[str]:
        notes = [f"  {text}" for text in (*self.verdicts(), *self.cautions())]
        return [self.title, *notes, ""] if notes else []

    def figure(self, style: Style) -> Figure:
        figure, [[plot]] = panels(1, 1, height=4.2)
        looks = {"staggered": ("#808080", "s-"), "spectral": ("black", "^:")}
        for scheme, rungs in self.found["ladders"].items():
            points = plottable([(r[_COST], r["error_mean"]) for r in rungs]).reshape(-1, 2)
            colour, line = looks[scheme]
            plot.plot(*points.T, line, color=colour, label=f"no closure, {scheme}")
            for rung, point in zip(rungs, points, strict=True):
                place = {"xytext": (5, 4), "textcoords": "offset points", "fontsize": 8}
                plot.annotate(resolution_label(rung["shape"]), point, color=colour, **place)
        for title, entry in self.entries.items():
            look = {"color": style.colour(entry.first), "markersize": 8, "label": title}
            look["fillstyle"] = "none" if entry.first["stage"] == "prior" else "full"
            marker = style.marker(entry.first)
            plot.plot(entry.mean(_COST), plottable(entry.mean("error_mean")), marker, **look)
        if plot.dataLim.ymax > 0:
            plot.set(xscale="log", yscale="log")
        cost = f"seconds per unit of simulated time on {self.found['device']}"
        label(plot, "Error against cost", cost, self.measure)
        shared_legend(figure)
        return figure


def write_table(study: Study, folder: Path) -> None:
    rows = (row for found in study.prices for row in Worth(found, study).rows())
    tables.write_csv(folder / "worth.csv", [*study.labels, *_COLUMNS], rows)
