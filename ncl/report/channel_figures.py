"""The figures of a channel's free runs. Each shows a model's first seed."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ncl.config.channel import DNS, FILTERED_DNS, QUANTITIES
from ncl.report.channels import (
    DATA_TITLES,
    OUTER_ERRORS,
    Channel,
    FreeRuns,
    margin_of,
    outer_margin,
)
from ncl.report.study import ENTRY, Row, grouped, title_of
from ncl.report.style import REFERENCE, Style, label, panels, plottable, shared_legend

_DATA_LINES = {
    DNS: {**REFERENCE, "label": DATA_TITLES[DNS]},
    FILTERED_DNS: {**REFERENCE, "linewidth": 1.5, "linestyle": ":"},
}
_TITLES = {
    "U": ("Mean velocity", "$U^+$"),
    **{f"{c}_rms": (f"Fluctuation of {c}", f"${c}^+_{{rms}}$") for c in "uvw"},
    "uv": ("Resolved and modelled shear stress", "$-uv^+$"),
}
_MARKERS, _MOST_MARKS = "osD^v", 40
_SLICES_PER_ROW = 3
# The log law is drawn from this many wall units on.
_LOGARITHMIC_FROM = 30


def lines_of(channel: FreeRuns, style: Style) -> Iterator[tuple[Row, dict[str, Any]]]:
    yield from ((found, _DATA_LINES[name]) for name, found in channel.data.items())
    for entry in channel.entries:
        yield entry.first["statistics"], {**style.line(entry.first), "label": entry.title}


def profiles(channel: Channel, style: Style) -> Figure:
    figure, axes = panels(2, 3)
    plots = dict(zip(QUANTITIES, axes.flat, strict=False))
    friction, highest, bands = axes.flat[-1], 1.0, []
    for place, (found, line) in enumerate(lines_of(channel, style)):
        velocity, reynolds = found["friction_velocity"] or math.nan, found["friction_reynolds"]
        y = plottable(found["y"]) / found["half_height"] * reynolds
        highest = max(highest, reynolds)
        for name, plot in plots.items():
            if name in found:
                unit = -(velocity**2) if name == "uv" else velocity
                values = plottable(found[name]) / unit
                error = plottable(margin_of(found, name)) / unit
                plot.plot(y, values, **line)
                bands.append((plot, y, values - error, values + error, line["color"]))
        if any(found["modelled_stress"]):
            modelled = plottable(found["modelled_stress"]) / velocity**2
            plots["uv"].plot(y, modelled, color=line["color"], linestyle="-.", linewidth=1)
        error = margin_of(found, "friction_reynolds")
        hollow = "none" if line.get("linestyle", "-") != "-" else "full"
        look = {"fmt": "o", "color": line["color"], "fillstyle": hollow}
        friction.errorbar(place, plottable(reynolds), plottable(error), **look)
    for index, (title, given) in enumerate(channel.given.items()):
        marks = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 4, "fillstyle": "none"}
        for name, (y, values) in given["curves"].items():
            plots[name].plot(
                np.multiply(y, given["friction_reynolds"]),
                np.multiply(values, -1 if name == "uv" else 1),
                "k", linestyle="", label=title, markevery=1 + len(y) // _MOST_MARKS, **marks,
            )  # fmt: skip
        friction.axhline(given["friction_reynolds"], color="black", linewidth=0.8)
        highest = max(highest, given["friction_reynolds"])
    if highest > _LOGARITHMIC_FROM:
        ends = np.array([_LOGARITHMIC_FROM, highest])
        plots["U"].plot(ends, np.log(ends) / 0.41 + 5.2, "k--", linewidth=0.8, label="log law")
    for name, plot in plots.items():
        label(plot, _TITLES[name][0], "$y^+$", _TITLES[name][1])
        plot.set_visible(bool(plot.lines))
        # The lines set the limits, since one wide band would flatten them all.
        plot.set_ylim(plot.get_ylim())
    for plot, y, low, high, colour in bands:
        plot.fill_between(y, low, high, fc=colour, alpha=0.12)
    plots["U"].set_xlim(0.5, 1.1 * highest)
    plots["U"].set_xscale("log", nonpositive="mask")
    label(friction, "Friction Reynolds number", "", r"$Re_\tau$")
    friction.set_xticks([])
    shared_legend(figure)
    return figure


def errors(channels: Sequence[Channel], style: Style) -> Figure:
    """Draws a line over the references' Reynolds numbers, for each model and grid."""
    figure, axes = panels(1, len(OUTER_ERRORS))
    firsts = (entry.first for channel in channels for entry in channel.entries)
    rows = sorted(
        (row for row in firsts if row["model"] != "none"), key=itemgetter("reference_reynolds")
    )
    numbers = sorted({row["reference_reynolds"] for row in rows})
    grids = list(dict.fromkeys(row["resolution"] for row in rows))
    for plot, (name, title) in zip(axes.flat, OUTER_ERRORS.items(), strict=True):
        for own in grouped((row for row in rows if row[name] is not None), *ENTRY, "resolution"):
            grid = own[0]["resolution"]
            plot.errorbar(
                [row["reference_reynolds"] for row in own],
                100 * plottable([row[name] for row in own]),
                100 * plottable([outer_margin(row, name) for row in own]),
                marker=_MARKERS[grids.index(grid) % len(_MARKERS)],
                label=f"{title_of(own[0])}, {grid}",
                **style.line(own[0]),
            )
        plot.axhline(0, color="black", linewidth=0.8)
        plot.set_xscale("log")
        plot.set_xticks(numbers, [f"{number:.0f}" for number in numbers])
        plot.set_xticks([], minor=True)
        label(plot, name.replace("_", " ").capitalize(), r"$Re_\tau$", title)
    shared_legend(figure)
    return figure


def slices(channel: Channel, style: Style) -> Figure:
    runs = {line["label"]: f["slice"] for f, line in lines_of(channel, style) if f["slice"]}
    columns = min(_SLICES_PER_ROW, len(runs))
    x, across = next(iter(runs.values()))["faces"]
    height = min(3.2, 9.6 / columns * across[-1] / x[-1]) + 0.8
    figure, axes = panels(math.ceil(len(runs) / columns), columns, height, sharex=True, sharey=True)
    for plot, (title, picture) in zip(axes.flat, runs.items(), strict=False):
        values, level = plottable(picture["values"]), picture["height"]
        image = plot.pcolormesh(x, across, values.T, cmap="RdBu_r", vmin=-6, vmax=6)
        if np.isnan(values).any():
            plot.text(0.5, 0.5, "blown up", ha="center", transform=plot.transAxes)
        elif level is not None:
            title += f", $y^+$ = {level:.0f}" if channel.has_mean_flow else f", y = {level:.2g}"
        plot.set_title(title, fontsize=10)
        plot.set(xlabel="x", ylabel="y" if level is None else "z")
        plot.label_outer()
    for plot in axes.flat[len(runs) :]:
        plot.set_visible(False)
    unit = "$u'^+$" if channel.has_mean_flow else "$2 T' / T_{rms}$"
    figure.colorbar(image, ax=axes, label=unit, shrink=0.8, pad=0.015, extend="both")
    return figure
