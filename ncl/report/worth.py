"""Whether each closure is cheaper than a finer grid without one, or with a classical one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from ncl.report import tables
from ncl.report.gains import COST, Gain, gain
from ncl.report.study import ENTRY, Replicates, Row, Study, grouped, ranked
from ncl.report.style import Style, label, panels, plottable, shared_legend
from ncl.store.layout import resolution_label, shape_label

_GAINS = {"staggered": "gain", "spectral": "gain_spectral", "classical": "gain_classical"}
_RIVALS = {
    "staggered": "a finer grid",
    "spectral": "a spectral solver",
    "classical": "a tuned classical closure",
}
_COLUMNS = (
    *("error_mean", COST, "gain", "gain_spectral", "gain_bound", "gain_spectral_bound"),
    *("seconds_alone", "step", "scheme", "grid", "device", "correlation_time"),
    *("gain_low", "gain_high", "gain_spectral_low", "gain_spectral_high"),
    *("gain_classical", "gain_classical_bound", "gain_classical_low", "gain_classical_high"),
    *("classical_closure", "classical_wall_model", "classical_constant"),
    "classical_prandtl",
)


def _listed(parts: list[str]) -> str:
    *earlier, last = parts
    return f"{'; '.join(earlier)}; and {last}" if earlier else last


@dataclass(frozen=True)
class Worth:
    """The closures of one grid, filter and test flow, with their ladders."""

    study: Study
    resolution: str
    filter: str
    test_flow: str
    device: str
    # The labels of each closure, with its price.
    closures: list[Row]
    ladders: dict[str, list[Row]]
    # The name of the reference, if the runs are scored by their profiles.
    profiles: str | None = None
    finest_start: list[int] | None = None
    lacks_starts: bool = False
    is_tuned_on_test_data: bool = False

    @property
    def slug(self) -> str:
        return "_".join([self.resolution, *self._other_filter, self.test_flow])

    @property
    def _other_filter(self) -> list[str]:
        """Gives its name, unless it is the face average. Profiles do not depend on a filter."""
        is_usual = self.filter == "face" or self.profiles
        return [] if is_usual else [self.filter]

    @property
    def title(self) -> str:
        tested = "" if self.test_flow == "training" else f", tested on flow {self.test_flow}"
        place = ", ".join([self.resolution, *(f"{n} filter" for n in self._other_filter)])
        return f"Worth at grid {place}{tested}, on {self.device}"

    @property
    def measure(self) -> str:
        return "profile error" if self.profiles else "mean error"

    @cached_property
    def entries(self) -> dict[str, Replicates]:
        """Groups the closures by their title, best first."""
        shown = filter(self.study.is_shown, self.closures)
        entries = ranked(shown, "error_mean", *ENTRY, "filter", "formulation")
        varied = [key for key in ("filter", "formulation") if len(grouped(self.closures, key)) > 1]
        return {", ".join([e.title, *(e.first[key] for key in varied)]): e for e in entries}

    def gains(self, closure: Replicates) -> dict[str, Gain]:
        ladders, is_paired = self.ladders.items(), not self.profiles
        return {scheme: g for scheme, rungs in ladders if (g := gain(closure, rungs, is_paired))}

    @cached_property
    def entry_gains(self) -> dict[str, dict[str, Gain]]:
        """Gives the gains by title and scheme. They are of the means over training seeds."""
        return {title: self.gains(entry) for title, entry in self.entries.items()}

    def rows(self) -> Iterator[Row]:
        shared = {"resolution": self.resolution, "test_flow": self.test_flow, "device": self.device}
        for row in self.closures:
            columns = {
                _GAINS[scheme] + ("" if part == "value" else f"_{part}"): value
                for scheme, found in self.gains(Replicates([row])).items()
                for part, value in found._asdict().items()
            }
            yield {**row, **shared, "scheme": "staggered", "grid": row["resolution"], **columns}
        kind = (*self._other_filter, "face")[0]
        plain = {"model": "none", "stage": "none", "filter": kind, "formulation": "consistent"}
        for scheme, rungs in self.ladders.items():
            for rung in rungs:
                grid = resolution_label(rung["shape"])
                yield {**plain, **rung, **shared, "scheme": scheme, "grid": grid}

    def verdicts(self) -> Iterator[str]:
        for title, gains in self.entry_gains.items():
            if not gains:
                if math.isinf(self.entries[title].mean("error_mean")):
                    yield f"{title} blows up."
            elif all(math.isnan(found.low) for found in gains.values()):
                parts = [f"{found} over {_RIVALS[scheme]}" for scheme, found in gains.items()]
                yield f"{title} has a gain of {_listed(parts)}."
            else:
                parts = [found.compared_with(_RIVALS[scheme]) for scheme, found in gains.items()]
                yield f"{title} {_listed(parts)}."

    def scope(self) -> Iterator[str]:
        """Yields sentences on what the gains can show."""
        gains = [found for by_scheme in self.entry_gains.values() for found in by_scheme.values()]
        if any(math.isnan(found.low) for found in gains):
            needed = "two test trajectories beside the one that chooses the steps"
            if self.profiles:
                needed = "free runs of 4 turnovers, or two test trajectories"
            yield f"No win or loss is claimed without an interval, which takes {needed}."
        elif any(entry.has_one_seed for entry in self.entries.values()):
            yield "These gains rest on one training seed, and another seed may give others."

    def cautions(self) -> Iterator[str]:
        if self.is_tuned_on_test_data and self.closures:
            yield (
                "The steps were chosen on the one test trajectory, since no validation trajectory "
                f"holds starts for these runs.{self._remedy}"
            )
        finest = self.finest_start
        if finest is None and not self.profiles:
            yield "No ladder can start from these data, which hold no face averages of this grid."
            return
        lowest = min((row["error_mean"] for row in self.closures), default=math.inf)
        short = [
            scheme
            for scheme, rungs in self.ladders.items()
            if not any(rung["error_mean"] <= lowest for rung in rungs)
        ]
        if short and finest is None:
            yield (
                "The ladder ends short of the best closure. The next grid would be as fine as the "
                "DNS, or would have more than evaluation.ladder_cells."
            )
        elif short and finest:
            subject = f"The {short[0]} ladder ends"
            if len(short) > 1:
                subject = f"The {', '.join(short[:-1])} and {short[-1]} ladders end"
            yield (
                f"{subject} short of the best closure, since the "
                f"data hold no start finer than {shape_label(finest)}.{self._remedy}"
            )

    @property
    def _remedy(self) -> str:
        remedy = " A DNS was run before ncl kept finer ones: force it to get them."
        return remedy if self.lacks_starts else ""

    def table(self) -> list[list[str]]:
        def cells(title: str, entry: Replicates, gains: dict[str, Gain]) -> list[str]:
            costs = (1e3 * entry.mean(key) for key in (COST, "seconds_alone"))
            numbers = map(tables.number, (entry.mean("error_mean"), entry.mean("step"), *costs))
            return [title, *numbers, *(str(gains.get(scheme, "\u2013")) for scheme in _GAINS)]

        costs = ["ms per time unit", "The same alone"]
        gains = ["Gain", "Gain on spectral", "Gain on classical"]
        rows = [["Run", self.measure.capitalize(), "Step", *costs, *gains]]
        for title, entry in self.entries.items():
            rows.append(cells(title, entry, self.entry_gains[title]))
        for scheme, rungs in self.ladders.items():
            for rung in rungs:
                title = f"{scheme} {resolution_label(rung['shape'])}"
                if rung.get("formulation") == "inconsistent":
                    title += ", inconsistent"
                if scheme == "classical":
                    title += f", {rung['classical_closure']} at {rung['classical_constant']:.3g}"
                    if "classical_prandtl" in rung:
                        title += f", Prandtl {rung['classical_prandtl']:.3g}"
                    if rung["classical_wall_model"]:
                        title += f", with {rung['classical_wall_model']}"
                rows.append(cells(title, Replicates([rung]), {}))
        return rows

    def findings(self) -> list[str]:
        notes = [f"  {text}" for text in (*self.verdicts(), *self.scope(), *self.cautions())]
        return [self.title, *notes, ""] if notes else []

    def figure(self, style: Style) -> Figure:
        figure, [[plot]] = panels(1, 1, height=4.2)
        looks = {
            "staggered": ("#808080", "s-"),
            "spectral": ("black", "^:"),
            "classical": ("#8c6d31", "d--"),
        }
        for scheme, rungs in self.ladders.items():
            if not rungs:
                continue
            points = plottable([(r[COST], r["error_mean"]) for r in rungs]).reshape(-1, 2)
            colour, line = looks[scheme]
            name = f"no closure, {scheme}"
            if scheme == "classical":
                name = f"{rungs[0]['classical_closure']}, fitted on each grid"
            plot.plot(*points.T, line, color=colour, label=name)
            for rung, point in zip(rungs, points, strict=True):
                place = {"xytext": (5, 4), "textcoords": "offset points", "fontsize": 8}
                plot.annotate(resolution_label(rung["shape"]), point, color=colour, **place)
        for title, entry in self.entries.items():
            look = {**style.point(entry.first), "marker": style.marker(entry.first), "label": title}
            plot.plot(entry.mean(COST), plottable(entry.mean("error_mean")), **look)
        if plot.dataLim.ymax > 0:
            plot.set(xscale="log", yscale="log")
        cost = f"seconds per unit of simulated time on {self.device}"
        label(plot, "Error against cost", cost, self.measure)
        shared_legend(figure)
        return figure


def write_table(study: Study, folder: Path) -> None:
    rows = (row for found in study.prices for row in Worth(study, **found).rows())
    tables.write_csv(folder / "worth.csv", [*study.labels, *_COLUMNS], rows)
