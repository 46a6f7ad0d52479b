"""Figures that span an experiment: training, cost and what the filters do."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ncl.report.study import Ranking, Replicates, Row, grouped, title_of
from ncl.report.style import COLOURS, MARKERS, Style, label, panels, plottable, shared_legend

_LOSS_POINTS = 100
_CHOSEN = {"color": "k", "marker": "o", "linestyle": "", "fillstyle": "none", "markersize": 9}


def _block_means(losses: Sequence[float]) -> tuple[list[float], list[float]]:
    """Single batches are too noisy to read, so neighbouring iterations are averaged."""
    values = plottable(losses)
    steps = np.flatnonzero(np.isfinite(values))
    blocks = np.array_split(steps, min(_LOSS_POINTS, len(steps))) if len(steps) else []
    return [block.mean() + 1 for block in blocks], [values[block].mean() for block in blocks]


def training(rows: Sequence[Row], style: Style) -> Figure:
    """Loss and validation error of trainings at one stage, on one grid and filter."""
    figure, [[loss, score]] = panels(1, 2)
    for seeds in grouped(rows, "model"):
        for row in seeds:
            line = {"color": style.colour(row), "label": title_of(row)}
            loss.plot(*_block_means(row["losses"]), **line)
            steps, scores = plottable(row["validation"]).T
            score.plot(steps, scores, marker=".", **line)
            kept = steps == row["best_iteration"]
            score.plot(steps[kept], scores[kept], **_CHOSEN, label="weights kept")
    for plot in (loss, score):
        plot.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if plot.dataLim.ymax > 10 * plot.dataLim.ymin > 0:
            plot.set_yscale("log")
    target = "commutator" if rows[0]["stage"] == "prior" else "velocity in a rollout"
    target = "profiles in a free run" if rows[0]["target"] else target
    label(loss, "Training loss", "iteration", "loss")
    label(score, f"Validation error of the {target}", "iteration", "relative error")
    shared_legend(figure)
    return figure


def constants(rows: Sequence[Row], style: Style) -> Figure:
    columns = min(4, len(rows))
    figure, axes = panels(math.ceil(len(rows) / columns), columns, height=2.8)
    for plot, row in zip(axes.flat, rows, strict=False):
        tried, errors = np.array(row["constants"]), plottable(row["validation"])[:, 1]
        order, best = tried.argsort(), np.nan_to_num(errors, nan=np.inf).argmin()
        plot.plot(tried[order], errors[order], marker=".", color=style.colour(row))
        plot.plot(tried[best], errors[best], **_CHOSEN)
        measure = "error of the profiles" if row["target"] else "error on training data"
        label(plot, f"{row['model']}: {row['fitted']}", "constant", measure)
    for plot in axes.flat[len(rows) :]:
        plot.set_visible(False)
    return figure


def cost(rankings: Sequence[Ranking], style: Style) -> Figure:
    """Draws error against time per step, over the grids of one filter, formulation and flow."""
    figure, [[plot]] = panels(1, 1, height=4.2)
    baselines = [ranking.baseline for ranking in rankings]
    plain = [(baseline.mean("step_ms"), baseline.mean("error_mean")) for baseline in baselines]
    plot.plot(*plottable(plain).T, ":", color=style.colour(rankings[0].baseline.first))
    for index, ranking in enumerate(rankings):
        marker = MARKERS[index % len(MARKERS)]
        for entry in ranking.entries:
            look = style.point(entry.first)
            plot.plot(entry.mean("step_ms"), plottable(entry.mean("error_mean")), marker, **look)
            plot.plot([], [], marker="o", label=entry.title, **look)
    for index, ranking in enumerate(rankings):
        name = f"grid {ranking.baseline.first['resolution']}"
        plot.plot([], [], "k", linestyle="", marker=MARKERS[index % len(MARKERS)], label=name)
    if plot.dataLim.xmax > 10 * plot.dataLim.xmin > 0:
        plot.set_xscale("log")
    if plot.dataLim.ymax > 10 * plot.dataLim.ymin > 0:
        plot.set_yscale("log")
    device = rankings[0].baseline.first["device"]
    label(plot, "Error against cost", f"milliseconds per LES step on {device}", "mean error")
    shared_legend(figure)
    return figure


def filter_spectra(filters: Sequence[Replicates]) -> Figure:
    figure, [[plot]] = panels(1, 1, height=4.2)

    def draw(entry: Replicates, key: str, **line: object) -> np.ndarray:
        spectrum = np.mean([row[key] for row in entry.rows], 0)[1:]
        plot.loglog(np.arange(1, len(spectrum) + 1), spectrum, **line)
        return spectrum

    if all(row["dns_spectrum"] for row in filters[0].rows):
        draw(filters[0], "dns_spectrum", color="black", linewidth=2.6, label="DNS")
    kinds = list(dict.fromkeys(entry.first["filter"] for entry in filters))
    grids = list(dict.fromkeys(entry.first["grid"] for entry in filters))
    for entry in filters:
        kind, grid = entry.first["filter"], entry.first["grid"]
        colour = COLOURS[grids.index(grid) % len(COLOURS)]
        dashes = ("-", "--", ":", "-.")[kinds.index(kind) % 4]
        draw(entry, "spectrum", color=colour, linestyle=dashes, label=f"{kind}, {grid}")
    low, high = plot.get_ylim()
    plot.set_ylim(max(low, high * 1e-14), high)
    label(plot, "Mean spectrum of the data", "wavenumber", "energy per shell")
    shared_legend(figure)
    return figure
