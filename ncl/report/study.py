"""An experiment's results, grouped and ranked."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from ncl.columns import LABELS, TRAINED_ON, Feature
from ncl.report import intervals
from ncl.report.trainings import training_cautions

Row: TypeAlias = Mapping[str, Any]
STAGE_WORDS = {"prior": "a-priori", "posterior": "a-posteriori"}
# The rows that share these differ only by their seed.
ENTRY = ("model", "stage", "from_grid")
# Where an evaluation keeps a measure's value for each trajectory.
_SAMPLES = {"error_mean": "error_samples", "correlation_time": "correlation_time_samples"}
# More curves than this cannot be told apart.
_MOST_CURVES = 10
_MOST_WARNINGS = 6
_LARGEST_ROUNDING = 0.1
# A run follows the data until its error is this share of the level at which it saturates.
_FOLLOWING = 0.5
# Up to this ratio, two errors along one run differ by chance.
_WORSE = 1.1
_NEAR_ONE = 0.8


def grouped(rows: Iterable[Row], *keys: str) -> list[list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return list(groups.values())


def having(rows: Iterable[Row], feature: Feature) -> list[Row]:
    return [row for row in rows if feature in row["features"]]


def title_of(row: Row) -> str:
    parts = ["no closure" if row["model"] == "none" else row["model"]]
    if row["stage"] != "none":
        parts.append("fitted" if row["seed"] is None else STAGE_WORDS[row["stage"]])
    if row.get("from_grid"):
        parts.append(f"from grid {row['from_grid']}")
    return ", ".join(parts)


@dataclass(frozen=True, eq=False)
class Replicates:
    """Rows that differ by chance alone, such as the training seeds of one model at one stage."""

    rows: Sequence[Row]

    @property
    def first(self) -> Row:
        return self.rows[0]

    @property
    def title(self) -> str:
        return title_of(self.first)

    def values(self, key: str) -> list[Any]:
        return [row[key] for row in self.rows if row.get(key) is not None]

    def mean(self, key: str) -> float:
        return float(np.mean(self.values(key))) if self.values(key) else math.nan

    def means(self, keys: Iterable[str]) -> Row:
        """Returns the first row, with the mean of each of these keys that has any values."""
        return {**self.first, **{key: self.mean(key) for key in keys if self.values(key)}}

    def margin(self, key: str) -> float:
        """Returns half the width of the 95% interval of `error_mean` or `correlation_time`."""
        return float(intervals.estimate(self.values(_SAMPLES[key])).margin)

    @property
    def has_one_seed(self) -> bool:
        """Tells whether it was trained from a random seed, and only once."""
        return len(self.rows) == 1 and self.first.get("seed") is not None

    @property
    def survives(self) -> bool:
        return min(self.values("survival_time")) >= self.first["duration"]


def ranked(rows: Iterable[Row], measure: str, *keys: str) -> list[Replicates]:
    """Groups the rows by these keys, and sorts the groups by their mean of the measure."""
    return sorted(map(Replicates, grouped(rows, *keys)), key=lambda entry: entry.mean(measure))


@dataclass(frozen=True)
class Ranking:
    """Entries that ran on the same data in the same formulation, best first."""

    entries: list[Replicates]
    too_few_samples: ClassVar[str] = "that takes two or more test trajectories."

    @property
    def baseline(self) -> Replicates:
        return next(entry for entry in self.entries if entry.first["model"] == "none")

    def has(self, feature: Feature) -> bool:
        return feature in self.baseline.first["features"]

    def leading(self) -> Self:
        """Returns the best entries, and the run without closure."""
        best = self.entries[:_MOST_CURVES]
        return replace(self, entries=best if self.baseline in best else [*best, self.baseline])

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
            return "No model has a lower error than the run without closure."
        if math.isinf(plain):
            opening = f"Best: {best.title}. The run without closure blows up."
        else:
            ratio = best.mean("error_mean") / plain
            opening = f"Best: {best.title}, with {ratio:.2f} times the error of no closure."
        return " ".join([opening, *self.doubts("error_mean")])

    def difference(self, first: Replicates, second: Replicates) -> intervals.Estimate:
        """Subtracts the errors that rank two entries."""
        samples = (entry.values("error_samples") for entry in (first, second))
        return intervals.paired_difference(*samples)

    def doubts(self, measure: str) -> Iterator[str]:
        """Yields sentences on how far the best entry's lead in this measure can be trusted."""
        best, *rivals = self.leading().entries
        same, untested, tied, beaten = [], [], [], []
        for rival in (rival for rival in rivals if math.isfinite(rival.mean(measure))):
            gap, margin = self.difference(rival, best)
            if rival.values(measure) == best.values(measure):
                same.append(rival.title)
            elif math.isnan(margin):
                untested.append(rival.title)
            elif gap <= margin:
                tied.append(rival.title)
            else:
                beaten.append(rival)
        if same:
            yield f"It has the very same error as: {'; '.join(same)}."
        if beaten:
            yield f"Its lead is beyond the noise over: {'; '.join(r.title for r in beaten)}."
        if tied:
            yield f"Its lead is within the noise over: {'; '.join(tied)}."
        if untested:
            lead = f"Its lead over {'; '.join(untested)}" if same or tied or beaten else "Its lead"
            yield f"{lead} is not tested against noise, since {self.too_few_samples}"
        if beaten and any(entry.has_one_seed for entry in (best, *beaten)):
            yield "This rests on one training seed, and another seed may rank the models otherwise."

    def _falls_behind(self) -> Iterator[str]:
        """Says where the best model does worse than none, while that still follows the data."""
        best, plain = self.entries[0], self.baseline.first
        errors = np.array(plain["error"])
        saturated = min(errors[np.isfinite(errors)].max(), 1)
        following = np.logical_and.accumulate(errors < _FOLLOWING * saturated)
        behind = following & (np.mean(best.values("error"), 0) > _WORSE * errors)
        if best is not self.baseline and behind.any():
            times = np.array(plain["times"])[behind]
            yield (
                f"{best.title} is worse than no closure at times from {times[0]:.3g} to "
                f"{times[-1]:.3g}, while that still follows the test trajectories."
            )

    def _loses(self, entry: Replicates) -> bool:
        """Tells whether its error is above that of no closure, and not known to be by chance."""
        if not entry.mean("error_mean") > self.baseline.mean("error_mean") * (1 + 1e-4):
            return False
        gap, margin = self.difference(entry, self.baseline)
        return not gap <= margin

    def _rounded(self) -> Iterator[str]:
        shares = {entry.title: entry.mean("rounding_share") for entry in self.entries}
        if noisy := [f"{title} ({s:.0%})" for title, s in shares.items() if s > _LARGEST_ROUNDING]:
            yield (
                f"Rounding is much of the force of: {'; '.join(noisy)}. Train with the CNN's "
                "option exact_input: true, or else in network_precision: float32."
            )

    def _losers(self) -> Iterator[str]:
        losers, plain = list(filter(self._loses, self.entries)), self.baseline.mean("error_mean")
        if len(losers) > _MOST_WARNINGS:
            yield f"{len(losers)} models lose to no closure: those ranked below it."
            return
        for entry in losers:
            error = entry.mean("error_mean")
            yield f"{entry.title} loses to no closure: error {error:.4g} against {plain:.4g}."

    def _blow_ups(self) -> Iterator[str]:
        for entry in self.entries:
            if not entry.survives:
                lasted, total = min(entry.values("survival_time")), entry.first["duration"]
                yield f"{entry.title} blows up after t = {lasted:.3g}, of {total:.3g}."
            elif self.has("long_run") and not all(entry.values("free_run_lasts")):
                end, total = min(entry.values("free_survival_time")), entry.first["free_duration"]
                yield f"{entry.title} blows up in the long run, after t = {end:.3g} of {total:.3g}."

    def notes(self) -> list[str]:
        """Explains the figures in the table that look like a fault, and are none."""
        titles = [
            entry.title
            for entry in self.entries
            if entry.mean("prior_error")
            > max(_NEAR_ONE, entry.mean("prior_error_projected") + 0.15)
        ]
        if not titles or self.baseline.first["formulation"] != "consistent":
            return []
        return [
            f"The a-priori error is near 1 or above for: {'; '.join(titles)}. Much of such a force "
            "is a gradient, which the pressure takes up, so it has no effect on the flow. Training "
            "with prior.projected leaves that part free. Judge these models by the projected error."
        ]

    def cautions(self) -> list[str]:
        return [*self._falls_behind(), *self._rounded(), *self._losers(), *self._blow_ups()]


def _training(row: Row) -> tuple[Any, ...]:
    return *(row[key] for key in ("model", "stage", "filter", "formulation")), *row["trained_on"]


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
    # The family and the values of each sweep's member, by model.
    swept: Row

    @cached_property
    def is_mixed(self) -> bool:
        """Tells whether any model was trained beyond the grid tested and the main flow."""
        return any(r["trained_on"] not in ([], [("training", r["resolution"])]) for r in self.rows)

    @property
    def labels(self) -> list[str]:
        return [*LABELS, TRAINED_ON] if self.is_mixed else list(LABELS)

    def sweeps(self) -> list[list[Replicates]]:
        """Groups the trainings of each sweep that compete, the best on validation first."""
        rows = (
            {**row, **self.swept[row["model"]], "scope": tuple(row["trained_on"])}
            for row in self.rows
            if row["model"] in self.swept and row["validation_error"] is not None
        )
        sweeps = grouped(rows, "family", "stage", "filter", "formulation", "scope")
        return [ranked(rivals, "validation_error", "model") for rivals in sweeps]

    @cached_property
    def _passed_over(self) -> set[tuple[Any, ...]]:
        return {_training(entry.first) for _, *losers in self.sweeps() for entry in losers}

    def is_shown(self, row: Row) -> bool:
        """Of a sweep, only the member that validates best is ranked on test data."""
        if row["formulation"] is None:
            formulations = self.config["les"]["formulations"]
            return any(self.is_shown({**row, "formulation": name}) for name in formulations)
        return _training(row) not in self._passed_over

    def tested(self, training: Row) -> Row:
        """Returns the first evaluation of what a training gave."""
        return next(row for row in self.rows if _training(row) == _training(training))

    @property
    def shown(self) -> list[Row]:
        return list(filter(self.is_shown, self.rows))

    def rivals(self, feature: Feature, measure: str) -> Iterator[list[Replicates]]:
        """Yields each group of models that ran alike and have the feature, best first."""
        rows = having(self.shown, feature)
        for alike in grouped(rows, "test_flow", "resolution", "filter", "formulation"):
            yield ranked(alike, measure, *ENTRY)

    def rankings(self) -> list[Ranking]:
        """Ranks the runs that had data beside them."""
        return list(map(Ranking, self.rivals("data", "error_mean")))

    def given_spectra(self, ranking: Ranking) -> list[Row]:
        flow = ranking.baseline.first["test_flow"]
        tables = self.config["evaluation"].get("spectra", [])
        return [table for table in tables if table.get("flow", "training") == flow]

    @property
    def own_metrics(self) -> list[str]:
        """Names the user's metrics, in the config's order."""
        return [metric["name"] for metric in self.config["evaluation"].get("metrics", [])]

    def flows(self) -> dict[str, Replicates]:
        """Returns the DNS of each flow, with a row for each trajectory."""
        training = [{**row, "flow": "training"} for e in self.filters()[:1] for row in e.rows]
        rows = (*training, *self.other_flows)
        known = ({**row["dns"], "flow": row["flow"]} for row in rows if row.get("dns"))
        return {alike[0]["flow"]: Replicates(alike) for alike in grouped(known, "flow")}

    def filters(self) -> list[Replicates]:
        """Returns one entry per filter and grid, with a row for each trajectory."""
        return [Replicates(rows) for rows in grouped(self.analyses, "filter", "grid")]

    def cautions(self) -> list[str]:
        found = [*self.warnings, *(text for row in self.analyses for text in row["warnings"])]
        found += [f"Flow {r['flow']}: {text}" for r in self.other_flows for text in r["warnings"]]
        found += [
            f"Grid {row['resolution']}: {text}" for row in self.rows for text in row["warnings"]
        ]
        for row in self.trainings:
            seed = "" if row["seed"] is None else f", seed {row['seed']}"
            name = f"{title_of(row)} (grid {row['resolution']}, {row['filter']}{seed})"
            found += [f"Training of {name} {text}" for text in training_cautions(row)]
        return list(dict.fromkeys(found))
