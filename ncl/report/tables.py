"""The CSV files, and the cells of the page's tables."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ncl.columns import COLUMNS, TRAINED_ON, summary_columns
from ncl.report.study import STAGE_WORDS, Ranking, Replicates, Row, Study, grouped, having, title_of
from ncl.store.files import write_bytes

_TITLED = sorted((measure for measure in COLUMNS if measure.title), key=lambda m: m.shown)
RANKING = {**{measure.name: measure.title for measure in _TITLED}, "step_ms": "ms per step"}
_HEADLINE = ("error_mean", "survival_time", "step_ms", "constant")
_SWEEP_LINES = 5
FILTER_ANALYSIS = {
    "divergence": "Divergence",
    "divergent_part": "Divergent part of u",
    "commutator_divergent_part": "Divergent part of c",
    "commutator_share": "Commutator's share",
    "resolved_energy": "Resolved energy",
}
FLOWS = {
    "energy": "Energy",
    "dissipation": "Dissipation",
    "power": "Power of the forcing",
    "taylor_reynolds": "Taylor Reynolds number",
    "k_max_eta": "k_max eta",
    "last_octave": "Dissipation in the last octave",
}
_THERMAL = {"thermal_layer_rows": "Rows in the thermal layer", "longest_cell": "Longest cell"}


def _text(column: str, value: Any) -> object:
    if column == TRAINED_ON:
        return origins(value or [])
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return f"{value:.7g}" if isinstance(value, float) else value


def origins(trained_on: Sequence[Sequence[str]]) -> str:
    return "; ".join(map(" ".join, trained_on))


def with_errors(*names: str) -> list[str]:
    """Gives each column, and after it that of its standard error."""
    return [column for name in names for column in (name, f"{name}_error")]


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with io.StringIO() as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_text(column, row.get(column)) for column in columns] for row in rows)
        write_bytes(path, file.getvalue().encode())


def _facts(study: Study) -> dict[str, str]:
    """Gives the titles of what is said of each DNS."""
    is_thermal = any(dns.values(name) for dns in study.flows().values() for name in _THERMAL)
    return {**FLOWS, **_THERMAL} if is_thermal else FLOWS


def write_tables(study: Study, folder: Path) -> None:
    swept = {model: member["values"] for model, member in study.swept.items()}
    by_field = [{f"error_of_{k}": e for k, e in row["field_errors"].items()} for row in study.rows]
    rows = [
        {**row, **errors, **row["own_metrics"], **swept.get(row["model"], {})}
        for row, errors in zip(study.rows, by_field, strict=True)
    ]
    columns = [*study.labels, *summary_columns({f for row in rows for f in row["features"]})]
    columns += dict.fromkeys(name for errors in by_field for name in errors)
    settings = dict.fromkeys(path for values in swept.values() for path in values)
    write_csv(folder / "summary.csv", [*columns, *study.own_metrics, *settings], rows)
    facts = _facts(study)
    flows = (entry.means(facts) for entry in study.flows().values())
    write_csv(folder / "dns.csv", ["flow", "scheme", "resolution", *facts], flows)
    write_csv(folder / "cost.csv", [*study.labels, "step_ms", "device"], study.rows)
    means = (entry.means(FILTER_ANALYSIS) for entry in study.filters())
    write_csv(folder / "filters.csv", ["filter", "grid", *FILTER_ANALYSIS], means)


def number(value: float) -> str:
    if math.isnan(value):
        return "\u2013"
    return "blows up" if math.isinf(value) else f"{value:.3g}"


def with_margin(text: str, margin: float) -> str:
    return f"{text} \u00b1\u00a0{float(f'{margin:.2g}'):g}" if math.isfinite(margin) else text


def constant_of(row: Row) -> str:
    """Returns a classical closure's constant, with the C_s that the literature would call it."""
    if row["constant"] is None:
        return ""
    text = f"{row['constant']:.3g}"
    return text if row["c_s"] is None else f"{text} (C_s {row['c_s']:.3g})"


def _cell(entry: Replicates, key: str) -> str:
    values = entry.values(key)
    if key == "constant":
        return constant_of(entry.first)
    if key == "parameters":
        return f"{values[0]:,}"
    if key == "survival_time":
        return f"all {entry.first['duration']:.3g}" if entry.survives else number(min(values))
    if key == "correlation_time" and min(values) >= entry.first["duration"]:
        return f"over {entry.first['duration']:.3g}"
    if key in ("backscatter", "symmetry_error"):
        return f"{entry.mean(key):.3f}"
    text = number(entry.mean(key))
    if key in ("error_mean", "correlation_time"):
        text = with_margin(text, entry.margin(key))
    if key in ("error_mean", "error_first_window") and len(values) > 1:
        text += f" ({number(min(values))} to {number(max(values))})"
    return text


def ranking_table(ranking: Ranking, swept: Row, own: Sequence[str]) -> list[list[str]]:
    """`own` names the user's metrics."""
    values = [swept.get(entry.first["model"], {}).get("values", {}) for entry in ranking.entries]
    settings = list(dict.fromkeys(path for member in values for path in member))
    keys = [*(measure.name for measure in _TITLED if ranking.has(measure.applies)), "step_ms"]
    fields = list(ranking.baseline.first["field_errors"])
    titles = [*(RANKING[key] for key in keys), *(f"Error of {name}" for name in fields)]
    rows = [["Model", *settings, *titles, *own]]
    for entry, member in zip(ranking.entries, values, strict=True):
        metrics = Replicates([row["own_metrics"] for row in entry.rows])
        cells = [str(member.get(path, "")) for path in settings]
        cells += [_cell(entry, key) for key in keys]
        by_field = Replicates([row["field_errors"] for row in entry.rows])
        cells += [number(by_field.mean(name)) for name in fields]
        rows.append([entry.title, *cells, *(f"{metrics.mean(name):.3g}" for name in own)])
    return rows


def meanings(ranking: Ranking) -> dict[str, str]:
    """Explains each column of the ranking's table, by its title."""
    found = {m.title: m.meaning for m in _TITLED if ranking.has(m.applies)}
    return found | {
        RANKING[
            "step_ms"
        ]: "The time of one step for one field. Other work on the machine can double it."
    }


def sweeps(study: Study) -> dict[str, list[list[str]]]:
    """Returns the tables by title. They hold no test error, so that nobody chooses on one."""
    found = {}
    for entries in study.sweeps():
        row = entries[0].first
        parts = [STAGE_WORDS[row["stage"]], row["filter"], row["formulation"]]
        title = f"Sweep {row['family']}: {', '.join(parts)}, on {origins(row['trained_on'])}"
        found[title] = [["Model", *row["values"], "Validation error"]]
        for entry in entries:
            values, error = map(str, entry.first["values"].values()), entry.mean("validation_error")
            found[title].append([entry.first["model"], *values, f"{error:.4g}"])
    return found


def matrices(study: Study) -> dict[str, list[list[str]]]:
    """Tabulates the mean error of what was trained on each flow and grid, and tested on each."""
    found, rows = {}, having(study.shown, "data")
    if not study.is_mixed and len(grouped(rows, "test_flow")) < 2:
        return {}
    for alike in grouped(rows, "filter", "formulation"):
        columns = list(dict.fromkeys((row["test_flow"], row["resolution"]) for row in alike))
        table = [["Model", "Trained on", *map(" ".join, columns)]]
        described = ({**row, "origins": origins(row["trained_on"])} for row in alike)
        for own in grouped(described, "model", "stage", "origins"):
            first, cells = own[0], {}
            for seeds in grouped(own, "test_flow", "resolution"):
                place = seeds[0]["test_flow"], seeds[0]["resolution"]
                seen = "*" if place in first["trained_on"] else ""
                cells[place] = number(Replicates(seeds).mean("error_mean")) + seen
            title = title_of({**first, "from_grid": ""})
            table.append([title, first["origins"], *(cells.get(place, "") for place in columns)])
        found[f"{alike[0]['filter']} filter, {alike[0]['formulation']}"] = table
    return found


def flows(study: Study) -> list[list[str]]:
    facts = _facts(study)
    rows = [["Flow", "DNS", *facts.values()]]
    for name, entry in study.flows().items():
        dns = f"{entry.first['scheme']}, {entry.first['resolution']}"
        rows.append([name, dns, *(_cell(entry, key) for key in facts)])
    return rows


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def findings(study: Study, rankings: Sequence[Ranking], further: Iterable[str]) -> str:
    """Returns the ranking and every warning, for a terminal."""
    lines = []
    for title, rows in sweeps(study).items():
        lines += [title, *aligned(rows[: 1 + _SWEEP_LINES]), ""]
    for ranking in rankings:
        rows = [["", *(RANKING[key] for key in _HEADLINE)]]
        for entry in ranking.entries:
            rows.append([entry.title, *(_cell(entry, key) for key in _HEADLINE)])
        cautions = (f"Warning: {text}" for text in ranking.cautions())
        lines += [ranking.title, *aligned(rows), ranking.verdict(), *cautions, ""]
    lines += further
    lines += [f"Warning: {text}" for text in study.cautions()]
    return "\n".join(lines).rstrip() + "\n"


def filter_analysis(study: Study) -> list[list[str]]:
    rows = [["Filter and grid", *FILTER_ANALYSIS.values()]]
    for entry in study.filters():
        title = f"{entry.first['filter']}, {entry.first['grid']}"
        rows.append([title, *(_cell(entry, key) for key in FILTER_ANALYSIS)])
    return rows
