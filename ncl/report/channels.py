"""The ranking of free runs and what to beware of in it, and the tables of channels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ncl.columns import Feature
from ncl.config.channel import DNS, FILTERED_DNS, QUANTITIES
from ncl.report import intervals
from ncl.report.study import Ranking, Replicates, Row, Study, having, title_of
from ncl.report.tables import aligned, constant_of, number, with_errors, with_margin, write_csv

DATA_TITLES = {DNS: "DNS", FILTERED_DNS: "filtered DNS"}
_OF_A_MEAN_FLOW = {
    "friction_reynolds": "Re_tau",
    "bulk_velocity": "Bulk velocity",
    "centre_velocity": "Centre velocity",
}
OUTER_ERRORS = {
    "friction_error": "Friction, %",
    "mean_velocity_error": "U, %",
    "rms_error": "Rms, %",
}
_ROUND_OFF = 1e-5


@dataclass(frozen=True)
class FreeRuns(Ranking):
    """Entries by the error of their profiles, beside the given ones and their trainings."""

    given: Row
    trainings: Sequence[Row]
    too_few_samples = "that takes free runs of 4 turnovers, or two or more test trajectories."

    @property
    def data(self) -> Row:
        return dict(self.baseline.first["data_statistics"])

    @property
    def references(self) -> list[str]:
        return list(self.baseline.first["statistics"]["errors"])

    @property
    def title(self) -> str:
        return super().title.replace(" none filter,", "")

    def verdict(self) -> str:
        if not self.references:
            return "There are no profiles to compare with. Give evaluation.profiles."
        best, name = self.entries[0], self.references[0]
        if not math.isfinite(best.mean("profile_error")):
            return "Every run blows up."
        opening = f"Closest to the profiles of {DATA_TITLES.get(name, name)}: {best.title}."
        return " ".join([opening, *self.doubts("profile_error")])

    def difference(self, first: Replicates, second: Replicates) -> intervals.Estimate:
        """Free runs share nothing, so they are not compared in pairs."""
        return intervals.unpaired_difference(*map(error_samples, (first, second)))

    def cautions(self) -> list[str]:
        found = []
        for row in (row for entry in self.entries for row in entry.rows):
            name, (lasted, total) = title_of(row), (row["free_survival_time"], row["free_duration"])
            if not row["free_run_lasts"]:
                found.append(
                    f"The free run of {name} blows up after t = {lasted:.3g} of {total:.3g}."
                )
            if y_plus := row["unresolved_wall"]:
                found.append(
                    f"The run of {name} has its first centre at y+ = {y_plus:.0f}, far too high "
                    "for a wall with no slip. Set les.wall_model: equilibrium, or crowd the cells "
                    "toward the walls."
                )
            if doubt := row["statistics"]["doubt"]:
                found.append(f"The free run of {name} {doubt}")
        found += [
            f"{title_of(row)} is scored on the profiles of "
            f"{DATA_TITLES.get(row['target'], row['target'])}, which it was "
            f"{'fitted to' if row['constants'] else 'trained on'}."
            for row in self.trainings
            if row["target"] in self.references
        ]
        return list(dict.fromkeys(found))

    def runs(self) -> Iterator[tuple[str, Row, Row]]:
        """Yields the title, the evaluation and the statistics of the data and of each free run."""
        yield from ((DATA_TITLES[name], {}, found) for name, found in self.data.items())
        for entry in self.entries:
            for row in entry.rows:
                title = f"{entry.title}, seed {row['seed']}" if entry.rows[1:] else entry.title
                yield title, row, row["statistics"]


@dataclass(frozen=True)
class Channel(FreeRuns):
    @property
    def has_mean_flow(self) -> bool:
        return bool(self.baseline.first["statistics"]["has_mean_flow"])

    @property
    def has_scalars(self) -> bool:
        return self.has("scalar_profiles")

    @property
    def means(self) -> dict[str, str]:
        """Gives the titles of the numbers that sum a run up, the most telling first."""
        found = self.baseline.first["statistics"]
        carried = [name for name in found["scalars"] if f"nusselt:{name}" in found]
        nusselt = {f"nusselt:{name}": f"Nu of {name}" for name in carried}
        return {**_OF_A_MEAN_FLOW, **nusselt} if self.has_mean_flow else nusselt

    def table(self) -> list[list[str]]:
        names = [f"Error from {DATA_TITLES.get(name, name)}" for name in self.references]
        outer = OUTER_ERRORS if self.references and self.has_mean_flow else {}
        rows = [["Model", "Constant", *self.means.values(), *names, *outer.values(), "State"]]
        for title, row, found in self.runs():
            means = [with_its_margin(found, key) for key in self.means]
            pairs = (found["errors"].get(name, [math.nan]) for name in self.references)
            errors = [", ".join(dict.fromkeys(map(number, pair))) for pair in pairs]
            errors += [_per_cent(row, name) for name in outer]
            constant = constant_of(row) if row else ""
            rows.append([title, constant, *means, *errors, found["state"].replace("_", " ")])
        return rows

    def findings(self) -> list[str]:
        # A terminal has room for the constant, the friction, each Nu, one error and the state.
        nusselt = [place for place, name in enumerate(self.means, 2) if name not in _OF_A_MEAN_FLOW]
        friction = [2] if self.has_mean_flow else []
        error = [2 + len(self.means)] if self.references else []
        kept = [0, 1, *friction, *nusselt, *error, -1]
        if self.references and self.baseline.first["over_rows"]:
            kept = [0, 1, *nusselt, *range(-1 - len(OUTER_ERRORS), 0)]
        table = aligned([[row[index] for index in kept] for row in self.table()])
        cautions = (f"Warning: {text}" for text in self.cautions())
        return [f"{self.title}: free runs", *table, self.verdict(), *cautions, ""]


Runs = TypeVar("Runs", bound=FreeRuns)


def error_samples(entry: Replicates) -> list[float]:
    """The scatter between seeds holds that of their free runs too."""
    if len(entry.rows) > 1:
        return entry.values("profile_error")
    return list(entry.first["profile_error_samples"])


def margin_of(statistics: Row, name: str) -> Any:
    """Returns half the width of the 95% interval of a profile or a scalar."""
    return intervals.estimate([statistics["samples"][name]]).margin


def outer_margin(row: Row, name: str) -> float:
    """Returns half the width of the 95% interval of one of the `OUTER_ERRORS`."""
    return float(intervals.estimate([row["outer_error_samples"][name]]).margin)


def _per_cent(row: Row, name: str) -> str:
    if row.get(name) is None:
        return ""
    return with_margin(f"{100 * row[name]:.1f}", 100 * outer_margin(row, name))


def with_its_margin(statistics: Row, name: str) -> str:
    value = statistics[name]
    if not math.isfinite(value):
        return number(math.nan)
    # What a forcing holds fixed scatters by round-off alone.
    margin = margin_of(statistics, name)
    return with_margin(f"{value:.4g}", margin if margin > _ROUND_OFF * abs(value) else math.nan)


def _agree(first: Row, second: Row) -> bool:
    """Whether two given references come from one table, of which each may take other columns."""
    shared = first["curves"].keys() & second["curves"].keys()
    return bool(shared) and all(first["curves"][name] == second["curves"][name] for name in shared)


def _names_here(study: Study, target: str, trained_on: str, tested_on: str) -> Iterator[str]:
    """Yields the names that a training's target has among the references of a test flow."""
    if trained_on == tested_on:
        yield target
    elif table := study.given.get(trained_on, {}).get(target):
        given = study.given.get(tested_on, {})
        yield from (name for name in given if _agree(table, given[name]))


def _trainings_of(study: Study, entries: Sequence[Replicates]) -> Iterator[Row]:
    """Yields the entries' trainings, once for each target that their test flow has too."""
    keys, flow = ("model", "stage", "filter", "formulation"), entries[0].first["test_flow"]
    shown = [[entry.first[key] for key in keys] for entry in entries]
    for row in study.trainings:
        if [row[key] for key in keys] in shown:
            targets = row["target"] if isinstance(row["target"], list) else [row["target"]]
            for (trained_on, _), target in zip(row["trained_on"], targets, strict=False):
                for name in _names_here(study, target, trained_on, flow):
                    yield {**row, "target": name}


def free_runs(study: Study, feature: Feature, kind: type[Runs]) -> list[Runs]:
    """Ranks the runs that have the feature, for each flow and grid."""
    found = []
    for entries in study.rivals(feature, "profile_error"):
        given = study.given.get(entries[0].first["test_flow"], {})
        found.append(kind(entries, given, list(_trainings_of(study, entries))))
    return found


def every_run(study: Study, feature: Feature = "channel") -> Iterator[Row]:
    """Yields the labels and statistics of the data, once each, and then of every free run."""
    data, rows = {}, having(study.rows, feature)
    for row in rows:
        for name, found in row["data_statistics"].items():
            labels = {"model": name, "stage": "none", "test_flow": row["test_flow"]}
            if name == DNS:
                labels |= {"resolution": found["resolution"], "filter": "none"}
            else:
                labels |= {"resolution": row["resolution"], "filter": row["filter"]}
            data[tuple(labels.values())] = {**found, **labels}
    yield from data.values()
    named = [*study.labels, "constant", "c_s"]
    for row in rows:
        run = {**row["statistics"], **{key: row[key] for key in named}}
        for name in row["outer_error_samples"]:
            run |= {name: row[name], f"{name}_margin": outer_margin(row, name)}
        yield run


def write_tables(study: Study, folder: Path) -> None:
    along_y = ["y", "height", *QUANTITIES, *(f"{name}_error" for name in QUANTITIES)]
    along_y += ["modelled_stress", "modelled_stress_error"]
    outer = [column for name in OUTER_ERRORS for column in (name, f"{name}_margin")]
    profiles, scalars = [], []
    for found in every_run(study):
        run = {**found, **{f"{name}_error": e for name, e in found["sampling_errors"].items()}}
        run["samples"] = len(found["samples"]["U"])
        if not found["has_mean_flow"]:
            run |= dict.fromkeys([*_OF_A_MEAN_FLOW, "modelled_wall_share"])
            run |= dict.fromkeys(f"{name}_error" for name in _OF_A_MEAN_FLOW)
        for index in range(len(run["y"])):
            profiles.append({**run, **{name: run[name][index] for name in run.keys() & along_y}})
        for name, (plain, weighted) in (run["errors"] or {None: (None, None)}).items():
            errors = {"profile_error": plain, "profile_error_weighted": weighted}
            scalars.append({**run, "reference": name, **errors})
            # The errors of the outer layer are against the first reference alone.
            run |= dict.fromkeys(outer)
    write_csv(folder / "profiles.csv", [*study.labels, *along_y], profiles)
    means = with_errors(*_OF_A_MEAN_FLOW)
    scores = ["reference", "profile_error", "profile_error_weighted"]
    columns = [*study.labels, "state", "turnovers", *means, *scores, "samples", "constant", "c_s"]
    columns += ["modelled_wall_share", *outer]
    write_csv(folder / "channel.csv", columns, scalars)
