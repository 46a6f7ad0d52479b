"""The statistics of channels: their ranking, their tables and what to beware of."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ncl.config.walls import DNS, FILTERED_DNS, QUANTITIES
from ncl.report.study import ENTRY, Case, Entry, Row, Study, grouped, title_of
from ncl.report.tables import aligned, number, write_csv

DATA_TITLES = {DNS: "DNS", FILTERED_DNS: "filtered DNS"}
_SCALARS = {
    "friction_reynolds": "Re_tau",
    "bulk_velocity": "Bulk velocity",
    "centre_velocity": "Centre velocity",
}


@dataclass(frozen=True)
class Channel(Case):
    """Entries by the error of their profiles, beside the given ones and their trainings."""

    given: Row
    trainings: Sequence[Row]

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
        return f"Closest to the profiles of {DATA_TITLES.get(name, name)}: {best.title}."

    def cautions(self) -> list[str]:
        found = []
        for row in (row for entry in self.entries for row in entry.rows):
            name, (lasted, total) = title_of(row), (row["free_survival_time"], row["free_duration"])
            if lasted < total:
                found.append(
                    f"The free run of {name} blows up after t = {lasted:.3g} of {total:.3g}."
                )
            if doubt := row["statistics"]["doubt"]:
                found.append(f"The free run of {name} {doubt}")
        if self.baseline.first["test_flow"] == "training":
            found += [
                f"{title_of(row)} is scored on the profiles of "
                f"{DATA_TITLES.get(row['target'], row['target'])}, which it was "
                f"{'fitted to' if 'constants' in row else 'trained on'}."
                for row in self.trainings
                if row.get("target") in self.references
            ]
        return list(dict.fromkeys(found))

    def table(self) -> list[list[str]]:
        names = [f"Error from {DATA_TITLES.get(name, name)}" for name in self.references]
        rows = [["Model", *_SCALARS.values(), *names, "State"]]
        runs = [(DATA_TITLES[name], found) for name, found in self.data.items()]
        for entry in self.entries:
            for row in entry.rows:
                seed = f", seed {row['seed']}" * (len(entry.rows) > 1)
                runs.append((entry.title + seed, row["statistics"]))
        for title, found in runs:
            scalars = [_with_error(found[key], found["sampling_errors"][key]) for key in _SCALARS]
            pairs = (found["errors"].get(name, [math.nan]) for name in self.references)
            errors = [", ".join(dict.fromkeys(map(number, pair))) for pair in pairs]
            rows.append([title, *scalars, *errors, found["state"].replace("_", " ")])
        return rows

    def findings(self) -> list[str]:
        # A terminal has room for the friction, the first reference and the state.
        kept = [0, 1, *[len(_SCALARS) + 1] * bool(self.references), -1]
        table = aligned([[row[index] for index in kept] for row in self.table()])
        cautions = (f"Warning: {text}" for text in self.cautions())
        return [f"{self.title}: free runs", *table, self.verdict(), *cautions, ""]


def _with_error(value: float, error: float) -> str:
    if not math.isfinite(value):
        return number(math.nan)
    return f"{value:.4g}" + (f" \u00b1 {error:.2g}" if math.isfinite(error) else "")


def channels(study: Study) -> list[Channel]:
    found, walled = [], (row for row in study.shown if "statistics" in row)
    for rows in grouped(walled, "test_flow", "resolution", "filter", "formulation"):
        entries = sorted(map(Entry, grouped(rows, *ENTRY)), key=_rank)
        keys, first = ("resolution", "filter", "formulation"), rows[0]
        trainings = [row for row in study.trainings if all(row[k] == first[k] for k in keys)]
        found.append(Channel(entries, study.given.get(first["test_flow"], {}), trainings))
    return found


def _rank(entry: Entry) -> float:
    return entry.mean("profile_error") if entry.values("profile_error") else 0


def _runs(study: Study) -> Iterator[Row]:
    """The labels and statistics of the data, once each, and then of every free run."""
    data = {}
    for row in study.rows:
        for name, found in row["data_statistics"].items():
            labels = {"model": name, "stage": "none", "test_flow": row["test_flow"]}
            if name == DNS:
                labels |= {"resolution": found["resolution"], "filter": "none"}
            else:
                labels |= {"resolution": row["resolution"], "filter": row["filter"]}
            data[tuple(labels.values())] = {**found, **labels}
    yield from data.values()
    yield from (
        {**row["statistics"], **{key: row[key] for key in study.labels}} for row in study.rows
    )


def write_tables(study: Study, folder: Path) -> None:
    profiles, scalars = [], []
    for found in _runs(study):
        run = {**found, **{f"{name}_error": e for name, e in found["sampling_errors"].items()}}
        lines = {name: values for name, values in run.items() if isinstance(values, list)}
        for index in range(len(run["y"])):
            profiles.append({**run, **{name: values[index] for name, values in lines.items()}})
        for name, (plain, weighted) in (run["errors"] or {None: (None, None)}).items():
            errors = {"profile_error": plain, "profile_error_weighted": weighted}
            scalars.append({**run, "reference": name, **errors})
    errors_of = [f"{name}_error" for name in QUANTITIES]
    write_csv(
        folder / "profiles.csv", [*study.labels, "y", "height", *QUANTITIES, *errors_of], profiles
    )
    means = [column for name in _SCALARS for column in (name, f"{name}_error")]
    scores = ["reference", "profile_error", "profile_error_weighted"]
    write_csv(
        folder / "channel.csv", [*study.labels, "state", "turnovers", *means, *scores], scalars
    )
