"""An experiment's results, grouped and ranked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Row: TypeAlias = Mapping[str, Any]
_STAGE_WORDS = {"prior": "a-priori", "posterior": "a-posteriori"}


def grouped(rows: Iterable[Row], *keys: str) -> list[list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return list(groups.values())


def title_of(row: Row) -> str:
    if row["stage"] == "none":
        return "no closure" if row["model"] == "none" else str(row["model"])
    return f"{row['model']}, {'fitted' if row['seed'] is None else _STAGE_WORDS[row['stage']]}"


@dataclass(frozen=True)
class Entry:
    """One model at one stage, with a row for each training seed."""

    rows: Sequence[Row]

    @property
    def first(self) -> Row:
        return self.rows[0]

    @property
    def title(self) -> str:
        return title_of(self.first)

    def values(self, key: str) -> list[float]:
        return [row[key] for row in self.rows if row.get(key) is not None]

    def mean(self, key: str) -> float:
        return float(np.mean(self.values(key))) if self.values(key) else math.nan

    @property
    def survives(self) -> bool:
        return min(self.values("survival_time")) >= self.first["duration"]


@dataclass(frozen=True)
class Case:
    """Entries that ran on the same data in the same formulation, best first."""

    entries: list[Entry]

    @property
    def baseline(self) -> Entry:
        return next(entry for entry in self.entries if entry.first["model"] == "none")

    @property
    def slug(self) -> str:
        row = self.baseline.first
        return "_".join(row[key] for key in ("resolution", "filter", "formulation", "test_flow"))

    @property
    def title(self) -> str:
        row = self.baseline.first
        flow = "" if row["test_flow"] == "training" else f", tested on flow {row['test_flow']}"
        return f"Grid {row['resolution']}, {row['filter']} filter, {row['formulation']}{flow}"

    def verdict(self) -> str:
        best, plain = self.entries[0], self.baseline.mean("error_mean")
        if len(self.entries) == 1:
            return "No model was evaluated."
        if not best.mean("error_mean") < plain:
            return "No model beats the run without closure."
        if math.isinf(plain):
            return f"Best: {best.title}. The run without closure blows up."
        ratio = best.mean("error_mean") / plain
        return f"Best: {best.title}, with {ratio:.2f} times the error of no closure."

    def cautions(self) -> list[str]:
        plain, found = self.baseline.mean("error_mean"), []
        for entry in self.entries:
            error = entry.mean("error_mean")
            if error > plain * (1 + 1e-4):
                found.append(
                    f"{entry.title} loses to no closure: error {error:.4g} against {plain:.4g}."
                )
            if not entry.survives:
                found.append(
                    f"{entry.title} blows up after t = {min(entry.values('survival_time')):.3g}, "
                    f"of {entry.first['duration']:.3g}."
                )
        return found


@dataclass(frozen=True)
class Study:
    config: Row
    rows: Sequence[Row]
    trainings: Sequence[Row]
    analyses: Sequence[Row]
    other_flows: Sequence[Row]
    prices: Sequence[Row]
    warnings: Sequence[str]
    software: Row
    # Profiles, by flow and name.
    given: Row

    def cases(self) -> list[Case]:
        """Of the runs that had data beside them."""
        cases, forecasts = [], (row for row in self.rows if "error_mean" in row)
        for rows in grouped(forecasts, "test_flow", "resolution", "filter", "formulation"):
            entries = map(Entry, grouped(rows, "model", "stage"))
            cases.append(Case(sorted(entries, key=lambda entry: entry.mean("error_mean"))))
        return cases

    @property
    def own_metrics(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row["own_metrics"]))

    def flows(self) -> dict[str, Entry]:
        """The DNS of each flow, with a row for each trajectory."""
        training = [{**row, "flow": "training"} for e in self.filters()[:1] for row in e.rows]
        known = (row for row in (*training, *self.other_flows) if row.get("dns"))
        return {rows[0]["flow"]: Entry([r["dns"] for r in rows]) for rows in grouped(known, "flow")}

    def filters(self) -> list[Entry]:
        """One entry per filter and grid, with a row for each trajectory."""
        return [Entry(rows) for rows in grouped(self.analyses, "filter", "grid")]

    def cautions(self) -> list[str]:
        found = [*self.warnings, *(text for row in self.analyses for text in row["warnings"])]
        found += [f"Flow {r['flow']}: {text}" for r in self.other_flows for text in r["warnings"]]
        found += [
            f"Grid {row['resolution']}: {text}" for row in self.rows for text in row["warnings"]
        ]
        for row in self.trainings:
            name = (
                f"{title_of(row)} (grid {row['resolution']}, {row['filter']}, seed {row['seed']})"
            )
            if row["stopped"]:
                found.append(f"Training of {name} stopped early, since {row['stopped']}")
            elif not any(math.isfinite(score) for _, score in row["validation"]):
                found.append(f"Training of {name} never had a finite validation error.")
            elif row["skipped"]:
                found.append(f"Training of {name} skipped {row['skipped']} failed updates.")
            elif row["losses"] and row["best_iteration"] == 0:
                found.append(
                    f"Training of {name} never improved on validation data, "
                    "so it keeps its starting weights."
                )
        return list(dict.fromkeys(found))
