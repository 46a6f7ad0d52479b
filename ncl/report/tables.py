"""The CSV files, and the cells of the page's tables."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from ncl.config.columns import CHANNEL, LABELS, SUMMARY
from ncl.report.study import Case, Entry, Row, Study
from ncl.store.files import write_bytes

RANKING = {
    "error_mean": "Mean error",
    "error_first_window": "First window",
    "prior_error": "A\u2011priori error",
    "prior_error_projected": "A\u2011priori, projected",
    "survival_time": "Survival time",
    "spectrum_error": "Late spectrum error",
    "energy_transfer": "Energy transfer",
    "backscatter": "Back\u00adscatter",
    "symmetry_error": "Symmetry error",
    "parameters": "Para\u00admeters",
    "step_ms": "ms per step",
}
_HEADLINE = ("error_mean", "survival_time", "step_ms")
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


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    def text(value: object) -> object:
        return f"{value:.7g}" if isinstance(value, float) else value

    with io.StringIO() as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([text(row.get(column)) for column in columns] for row in rows)
        write_bytes(path, file.getvalue().encode())


def write_tables(study: Study, folder: Path) -> None:
    rows = [{**row, **row["own_metrics"]} for row in study.rows]
    walled = CHANNEL if "statistics" in rows[0] else ()
    write_csv(folder / "summary.csv", [*SUMMARY, *walled, *study.own_metrics], rows)
    flows = [
        {
            **entry.first,
            "flow": name,
            **{key: entry.mean(key) for key in FLOWS if entry.values(key)},
        }
        for name, entry in study.flows().items()
    ]
    write_csv(folder / "dns.csv", ["flow", "scheme", "resolution", *FLOWS], flows)
    write_csv(folder / "cost.csv", [*LABELS, "step_ms", "device"], study.rows)
    means = [
        {**entry.first, **{key: entry.mean(key) for key in FILTER_ANALYSIS if entry.values(key)}}
        for entry in study.filters()
    ]
    write_csv(folder / "filters.csv", ["filter", "grid", *FILTER_ANALYSIS], means)


def number(value: float) -> str:
    if math.isnan(value):
        return "\u2013"
    return "blows up" if math.isinf(value) else f"{value:.3g}"


def _cell(entry: Entry, key: str) -> str:
    values = entry.values(key)
    if key == "parameters":
        return f"{values[0]:,}"
    if key == "survival_time":
        return f"all {entry.first['duration']:.3g}" if entry.survives else number(min(values))
    if key in ("backscatter", "symmetry_error"):
        return f"{entry.mean(key):.3f}"
    text = number(entry.mean(key))
    if key in ("error_mean", "error_first_window") and len(values) > 1:
        text += f" ({number(min(values))} to {number(max(values))})"
    return text


def ranking(case: Case) -> list[list[str]]:
    own = list(case.baseline.first["own_metrics"])
    rows = [["Model", *RANKING.values(), *own]]
    for entry in case.entries:
        metrics = Entry([row["own_metrics"] for row in entry.rows])
        cells = [_cell(entry, key) for key in RANKING]
        rows.append([entry.title, *cells, *(f"{metrics.mean(name):.3g}" for name in own)])
    return rows


def flows(study: Study) -> list[list[str]]:
    rows = [["Flow", "DNS", *FLOWS.values()]]
    for name, entry in study.flows().items():
        dns = f"{entry.first['scheme']}, {entry.first['resolution']}"
        rows.append([name, dns, *(_cell(entry, key) for key in FLOWS)])
    return rows


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def findings(study: Study, cases: Sequence[Case], further: Iterable[str]) -> str:
    """The ranking and every warning, for a terminal."""
    lines = []
    for case in cases:
        rows = [["", *(RANKING[key] for key in _HEADLINE)]]
        rows += [[entry.title, *(_cell(entry, key) for key in _HEADLINE)] for entry in case.entries]
        cautions = (f"Warning: {text}" for text in case.cautions())
        lines += [case.title, *aligned(rows), case.verdict(), *cautions, ""]
    lines += further
    lines += [f"Warning: {text}" for text in study.cautions()]
    return "\n".join(lines).rstrip() + "\n"


def filter_analysis(study: Study) -> list[list[str]]:
    rows = [
        [
            f"{entry.first['filter']}, {entry.first['grid']}",
            *(_cell(entry, key) for key in FILTER_ANALYSIS),
        ]
        for entry in study.filters()
    ]
    return [["Filter and grid", *FILTER_ANALYSIS.values()], *rows]
