"""`ncl compare`: the settings in which experiments differ, and their measures side by side."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ncl.config.loading import validate
from ncl.config.schema import Config, Runtime
from ncl.errors import InputError
from ncl.report.scores import PLACES, SCORES
from ncl.report.study import Row
from ncl.report.tables import aligned, number, with_margin
from ncl.store.files import read_json

_USUAL = (
    *("error_mean", "error_first_window", "correlation_time", "validation_error"),
    *(
        "prior_error_projected",
        "spectrum_error",
        "survival_time",
        "profile_error",
        "friction_reynolds",
    ),
)
# Errors are measured on other data, or over other windows, if one of these settings differs.
_OF_THE_TEST = (
    *("seed", "flow.", "dns.", "data", "les.resolutions", "les.filters"),
    *("evaluation.horizon", "evaluation.windows", "evaluation.statistics", "evaluation.profiles"),
    "evaluation.test_flows",
)
_NOT_OF_THE_TEST = ("dns.trajectories.train", "dns.trajectories.valid", "data.train", "data.valid")
_ABSENT, _WIDEST_SETTING = "\u2013", 40


def _flattened(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The members of a list go by their names, so that adding one does not shift the others."""
    if (
        isinstance(value, list)
        and value
        and all(isinstance(v, dict) and "name" in v for v in value)
    ):
        names = [member["name"] for member in value]
        if len(set(names)) == len(names):
            value = {m["name"]: {k: v for k, v in m.items() if k != "name"} for m in value}
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flattened(item, f"{key}.{name}" if key else name)
    elif value not in (None, []):
        yield key, value


def _shown(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _shown(value[0])
    if isinstance(value, float):
        return f"{value:.10g}"
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _WIDEST_SETTING else f"{text[: _WIDEST_SETTING - 3]}..."


class _Experiment:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(
                f"{folder} is not a folder. Name an experiment's, as in results/default."
            )
        if not (folder / SCORES).is_file():
            raise InputError(f"{folder} has no {SCORES}. Run that experiment up to its report.")
        stored = read_json(folder / SCORES)
        config = validate(Config, stored["settings"])
        values = config.model_dump(exclude={"name", *Runtime.model_fields})
        self.settings = dict(_flattened(values, ""))
        self.runs: list[Row] = stored["runs"]
        self.own_metrics = [metric.name for metric in config.evaluation.metrics]

    def varies_in(self, place: str) -> bool:
        return len({run[place] for run in self.runs}) > 1


def _differences(experiments: Sequence[_Experiment]) -> dict[str, list[str]]:
    found = {}
    for key in dict.fromkeys(key for each in experiments for key in each.settings):
        values = [each.settings.get(key, _ABSENT) for each in experiments]
        if any(value != values[0] for value in values):
            found[key] = list(map(_shown, values))
    return found


def _measure_rows(experiments: Sequence[_Experiment], measure: str) -> list[list[str]]:
    """Runs of one model share a row, unless an experiment has several that must be told apart."""
    places = [place for place in PLACES if any(each.varies_in(place) for each in experiments)]
    rows: dict[str, list[str]] = {}
    for column, experiment in enumerate(experiments):
        for run in experiment.runs:
            value, margin = run["measures"].get(measure, (math.nan, math.nan))
            if not math.isnan(value):
                title = ", ".join([run["model"], *(run[place] for place in places)])
                cells = rows.setdefault(title, [_ABSENT] * len(experiments))
                cells[column] = with_margin(number(value), margin)
    return [[title, *cells] for title, cells in rows.items()]


def _chosen(experiments: Sequence[_Experiment], asked: Sequence[str]) -> Sequence[str]:
    known = dict.fromkeys(name for e in experiments for run in e.runs for name in run["measures"])
    for name in asked:
        if name not in known:
            raise InputError(
                f"these experiments have no measure '{name}'. Choose from: {', '.join(known)}."
            )
    own = (name for each in experiments for name in each.own_metrics)
    return asked or [name for name in dict.fromkeys((*_USUAL, *own)) if name in known]


def _cautions(differences: Mapping[str, list[str]]) -> Iterator[str]:
    yield (
        "Values are means over training seeds, and \u00b1 gives the 95% interval where there is "
        "one. For error_mean it needs two test trajectories, and for most others two training "
        "seeds."
    )
    tested = [
        key
        for key in differences
        if key.startswith(_OF_THE_TEST) and not key.startswith(_NOT_OF_THE_TEST)
    ]
    if tested:
        yield (
            f"Warning: the tests themselves differ, in {', '.join(tested)}. Judge each model "
            "against the run without closure in its own experiment."
        )


def compare(folders: Sequence[Path], measures: Sequence[str] = ()) -> str:
    """Returns the text for a terminal. It describes each experiment as its last report does."""
    if len(folders) < 2:
        raise InputError("name two or more experiments, as in results/a results/b.")
    experiments, names = list(map(_Experiment, folders)), [f.absolute().name for f in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    differences, chosen = _differences(experiments), _chosen(experiments, measures)
    lines = ["The experiments have the same settings."]
    if differences:
        rows = [["", *names], *([key, *values] for key, values in differences.items())]
        lines = ["Settings that differ", *aligned(rows)]
    for measure in chosen:
        lines += ["", measure, *aligned([["", *names], *_measure_rows(experiments, measure)])]
    return "\n".join([*lines, "", *_cautions(differences)])
