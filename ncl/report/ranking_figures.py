"""The figures of one grid, filter, formulation and test flow. Curves show each first seed."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ncl.report.study import Ranking, Row
from ncl.report.style import REFERENCE, Style, label, panels, plottable, shared_legend

_PICTURES_PER_ROW = 7


def errors(ranking: Ranking, style: Style) -> Figure:
    figure, [axes] = panels(1, 2, height=1.1 + 0.36 * len(ranking.entries), sharey=True)
    titles = {"error_mean": "Mean over all windows", "error_first_window": "First window"}
    for plot, (key, title) in zip(axes, titles.items(), strict=True):
        means = [entry.mean(key) for entry in ranking.entries]
        plain = ranking.baseline.mean(key)
        limit = min(max(filter(math.isfinite, means), default=1), 3 * plain) or 1
        for place, (entry, mean) in enumerate(zip(ranking.entries, means, strict=True)):
            faded = 0.5 if entry.first["stage"] == "prior" else 1
            plot.barh(place, min(mean, limit), color=style.colour(entry.first), alpha=faded)
            seeds = np.minimum(entry.values(key), limit)
            if len(seeds) > 1:
                plot.plot(seeds, [place] * len(seeds), "k|")
            text = f"{mean:.3g}" if math.isfinite(mean) else "blows up"
            plot.annotate(
                text, (seeds.max(), place), (4, 0), textcoords="offset points", va="center"
            )
        plot.set_yticks(range(len(means)), [entry.title for entry in ranking.entries])
        plot.set(xlim=(0, 1.17 * limit), ylim=(len(means) - 0.4, -0.6))
        label(plot, title, "relative error", "")
        plot.grid(axis="y", visible=False)
    return figure


def evolution(ranking: Ranking, style: Style) -> Figure:
    figure, [[window, error], [energy, divergence]] = panels(2, 2)
    plain = ranking.baseline.first
    energy.plot(plain["times"], plain["reference_energy"], **REFERENCE)
    for entry in ranking.entries:
        row, line = entry.first, {**style.line(entry.first), "label": entry.title}
        window.plot(row["window_times"], plottable(row["window_error"]), **line)
        for plot, key in ((error, "error"), (energy, "energy"), (divergence, "divergence")):
            plot.plot(row["times"], plottable(row[key]), **line)
    window.set_ylim(0, min(window.get_ylim()[1], 2))
    error.set_ylim(0, min(error.get_ylim()[1], 2))
    low, high = energy.get_ylim()
    energy.set_ylim(max(low, 0), min(high, 2.2 * max(plain["reference_energy"])))
    if divergence.dataLim.ymax > 0:
        divergence.set_yscale("log", nonpositive="mask")
        low, high = divergence.get_ylim()
        divergence.set_ylim(low / 3, high * 3)
    label(window, "Error within a window, mean of all", "time since its start", "relative error")
    label(error, "Error along the test trajectory", "time", "relative error")
    label(energy, "Kinetic energy", "time", "mean of $|u|^2 / 2$")
    label(divergence, "Divergence", "time", r"$h\,|\mathrm{div}\,u|\;/\;|u|$")
    shared_legend(figure)
    return figure


def spectra(ranking: Ranking, style: Style) -> Figure:
    figure, [[energy, transfer]] = panels(1, 2, height=4)
    plain = ranking.baseline.first
    reference = np.array(plain["reference_spectrum"][1:])
    waves = np.arange(1, len(reference) + 1)
    energy.loglog(waves, reference, **REFERENCE)
    if plain["reference_transfer"]:
        transfer.plot(waves, plain["reference_transfer"][1:], **REFERENCE)
    for entry in ranking.entries:
        line = {**style.line(entry.first), "label": entry.title}
        energy.plot(waves, plottable(entry.first["spectrum"][1:]), **line)
        transfer.plot(waves, plottable(entry.first["transfer"][1:]), **line)
    low, high = energy.get_ylim()
    energy.set_ylim(max(low, reference.min() / 1e3), min(high, reference.max() * 30))
    for plot in (energy, transfer):
        plot.set_xscale("log")
        plot.xaxis.set(
            major_locator=LogLocator(2),
            major_formatter="{x:g}",
            minor_formatter=NullFormatter(),
        )
    label(energy, "Spectrum in the last quarter of the run", "wavenumber", "energy per shell")
    label(
        transfer, "Energy that the closure adds, on DNS snapshots", "wavenumber", "rate per shell"
    )
    shared_legend(figure)
    return figure


def vorticity(ranking: Ranking, style: Style) -> Figure:
    plain: Row = ranking.baseline.first["vorticity"]
    runs = {"filtered DNS": plain["reference"]}
    runs |= {entry.title: entry.first["vorticity"]["forecast"] for entry in ranking.entries}
    lines = math.ceil(len(runs) / _PICTURES_PER_ROW)
    columns = math.ceil(len(runs) / lines)
    width, height = plain["lengths"]
    size = min(3.2, 9.6 / columns * height / width) + 0.9
    figure, axes = panels(lines * len(plain["times"]), columns, size, sharex=True, sharey=True)
    for moment, time in enumerate(plain["times"]):
        block = axes[moment * lines : (moment + 1) * lines]
        scale = float(np.quantile(np.abs(plain["reference"][moment]), 0.995)) or 1
        for plot, (title, pictures) in zip(block.flat, runs.items(), strict=False):
            picture = plottable(pictures[moment])
            image = plot.imshow(
                picture.T, "RdBu_r", vmin=-scale, vmax=scale, origin="lower",
                extent=(0, width, 0, height), interpolation="nearest",
            )  # fmt: skip
            if np.isnan(picture).any():
                plot.text(0.5, 0.5, "blown up", ha="center", transform=plot.transAxes)
            plot.set_title("\n".join([*title.split(", "), f"t = {time:.3g}"]), fontsize=10)
            plot.set(xlabel="x", ylabel="y")
            plot.locator_params(nbins=2)
            plot.label_outer()
        for plot in block.flat[len(runs) :]:
            plot.set_visible(False)
        figure.colorbar(image, ax=block, label=plain["title"], shrink=0.8, pad=0.015, extend="both")
    return figure
