"""A periodic run's statistics beside the filtered DNS's, with their confidence intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from ncl.report import curve_errors
from ncl.report.intervals import Estimate, estimate
from ncl.report.study import Ranking, Replicates, Row, Study
from ncl.report.style import REFERENCE, Style, label, panels, plottable, shared_legend
from ncl.report.tables import write_csv

# A title, both axes' labels, and which axes are logarithmic.
_PANELS = {
    "correlation": ("Correlation of the vorticity", "time", "correlation", ""),
    "dissipation": ("Dissipation", "time", "rate", ""),
    "spectrum": ("Spectrum", "wavenumber", "energy per shell", "xy"),
    "flux": ("Energy flux to shorter waves", "wavenumber", "flux", "x"),
    "vorticity": ("Distribution of the vorticity", "vorticity", "density", "y"),
    "increment": ("Distribution of increments", r"$\delta u$ over one cell", "density", "y"),
    "structure_2": (
        "Second-order structure function",
        "$r$",
        r"$\langle \delta u^2 \rangle$",
        "xy",
    ),
    "structure_3": ("Third-order structure function", "$r$", r"$\langle \delta u^3 \rangle$", "x"),
    "structure_4": (
        "Fourth-order structure function",
        "$r$",
        r"$\langle \delta u^4 \rangle$",
        "xy",
    ),
}
_OF_LAYERS = {
    "mean_velocity": ("Mean velocity in the last quarter", "y", "U"),
    "thickness": ("Momentum thickness of a layer", "time", "thickness"),
}
_DISTRIBUTIONS = ("vorticity", "increment")
_COLUMNS = ("run", "statistic", "at", "value", "margin", "reference", "reference_margin")
_RUNS = {"samples": "beside_data", "free_samples": "long"}


def _estimate(name: str, samples: list[Any]) -> Estimate:
    mean, margin = estimate(samples)
    if name in _DISTRIBUTIONS:
        # Where some trajectory leaves a bin empty, its rare events are too few for an interval.
        margin = np.where(np.mean(samples, 0).all(0), margin, np.nan)
    return Estimate(mean, margin)


def _estimates(entry: Replicates, key: str) -> dict[str, Estimate]:
    """Returns none if a seed's run did not get so far."""
    seeds = entry.values(key)
    if len(seeds) < len(entry.rows):
        return {}
    return {name: _estimate(name, [seed[name] for seed in seeds]) for name in seeds[0]}


def _band(plot: Axes, at: list[float], found: Estimate, line: dict[str, Any], floor: float) -> None:
    """A logarithmic axis has no place for what lies under zero, so a band ends at its `floor`."""
    mean, margin = plottable(found.mean), plottable(found.margin)
    plot.plot(at, mean, **line)
    low, high = (np.maximum(end, floor) for end in (mean - margin, mean + margin))
    plot.fill_between(at, low, high, color=line["color"], alpha=0.15, lw=0)


def _panel(plot: Axes, name: str, ranking: Ranking, key: str, style: Style) -> None:
    at, (title, x, y, logarithmic) = ranking.baseline.first["sample_axes"][name], _PANELS[name]
    reference = _estimates(ranking.baseline, "reference_samples").get(name)
    truth = np.array([0, 1]) if reference is None else reference.mean
    is_logarithmic = "y" in logarithmic and truth.max() > 0
    floor = max(truth[truth > 0].min(), 1e-12 * truth.max()) / 10 if is_logarithmic else -np.inf
    for entry in ranking.entries:
        if found := _estimates(entry, key).get(name):
            _band(plot, at, found, {**style.line(entry.first), "label": entry.title}, floor)
    if reference:
        _band(plot, at, reference, REFERENCE, floor)
    # A run that blows up, or a wide band, would hide all the others.
    if is_logarithmic:
        plot.set_yscale("log", nonpositive="mask")
        plot.set_ylim(floor, truth.max() * 10)
        plot.yaxis.set_minor_locator(NullLocator())
    elif size := np.abs(truth).max() * (3 if reference else 1.05):
        plot.set_ylim(*np.clip(plot.get_ylim(), -size, size))
    if "x" in logarithmic:
        plot.set_xscale("log")
        ticks = {"major_locator": LogLocator(4), "minor_locator": NullLocator()}
        plot.xaxis.set(major_formatter="{x:.3g}", **ticks)
    is_partial = name in ("dissipation", "flux") and not ranking.baseline.first["has_subgrid"]
    label(plot, f"{title}, resolved part" if is_partial else title, x, y)


def beside_data(ranking: Ranking, style: Style) -> Figure:
    figure, axes = panels(3, 3, height=2.8)
    for plot, name in zip(axes.flat, _PANELS, strict=True):
        _panel(plot, name, ranking, "samples", style)
    shared_legend(figure)
    return figure


def long_run(ranking: Ranking, style: Style) -> Figure:
    figure, axes = panels(3, 3, height=2.8)
    (energy, *others, spare), plain = axes.flat, ranking.baseline.first
    energy.plot(plain["times"], plain["reference_energy"], **REFERENCE)
    for row in (entry.first for entry in ranking.entries):
        values = plottable(row["energy"] + row["free_energy"])
        energy.plot(row["times"] + row["free_times"], values, **style.line(row))
    energy.set_ylim(0, min(energy.get_ylim()[1], 10 * max(plain["reference_energy"])))
    label(energy, "Kinetic energy", "time", "mean of $|u|^2 / 2$")
    for plot, name in zip(others, list(_PANELS)[2:], strict=True):
        _panel(plot, name, ranking, "free_samples", style)
    spare.set_visible(False)
    shared_legend(figure)
    return figure


def _of_layers(entry: Replicates, name: str, side: str = "run") -> Estimate:
    seeds = entry.values("layers")
    return estimate([seed[side][name] for seed in (seeds if side == "run" else seeds[:1])])


def layers(ranking: Ranking, style: Style) -> Figure:
    figure, [axes] = panels(1, 2, height=4)
    for plot, (name, titles) in zip(axes, _OF_LAYERS.items(), strict=True):
        at = ranking.baseline.first["layers"]["at"][name]
        _band(plot, at, _of_layers(ranking.baseline, name, "reference"), REFERENCE, -np.inf)
        for entry in ranking.entries:
            line = {**style.line(entry.first), "label": entry.title}
            _band(plot, at, _of_layers(entry, name), line, -np.inf)
        label(plot, *titles)
    shared_legend(figure)
    return figure


def _rows(entry: Replicates, references: dict[str, Estimate]) -> Iterator[Row]:
    for name in ("error_mean", "correlation_time"):
        if entry.values(name):
            found = {"value": entry.mean(name), "margin": entry.margin(name)}
            yield {"run": _RUNS["samples"], "statistic": name, **found}
    for name, at in (entry.first.get("layers") or {"at": {}})["at"].items():
        columns = at, *_of_layers(entry, name), *_of_layers(entry, name, "reference")
        for point in zip(*columns, strict=True):
            yield dict(zip(_COLUMNS, (_RUNS["samples"], name, *point), strict=True))
    for key, run in _RUNS.items():
        for name, own in _estimates(entry, key).items():
            curves = zip(
                entry.first["sample_axes"][name], *own, *references.get(name, ()), strict=True
            )
            yield from (dict(zip(_COLUMNS, (run, name, *point), strict=False)) for point in curves)


def write_table(study: Study, folder: Path) -> None:
    labels = [name for name in study.labels if name != "seed"]
    rows = []
    for ranking in study.rankings():
        references = _estimates(ranking.baseline, "reference_samples")
        for entry in ranking.entries:
            named = {name: entry.first[name] for name in labels}
            errors = curve_errors.of_entry(entry, study.given_spectra(ranking))
            rows += [{**named, **row} for row in _rows(entry, references)]
            rows += [{**named, "run": _RUNS["samples"], **row} for row in errors]
    write_csv(folder / "statistics.csv", [*labels, *_COLUMNS], rows)
