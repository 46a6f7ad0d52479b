"""Flows past a body: their tables, and the figures of the mean flow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ncl.config.channel import WALL_STRESS
from ncl.report.channel_figures import lines_of
from ncl.report.channels import (
    DATA_TITLES,
    FreeRuns,
    every_run,
    margin_of,
    outer_margin,
    with_its_margin,
)
from ncl.report.study import Row, Study
from ncl.report.style import Style, label, panels, plottable, shared_legend
from ncl.report.tables import aligned, constant_of, number, with_errors, with_margin, write_csv

_MEANS = {
    "separation": "Separation",
    "reattachment": "Reattachment",
    "drag": "Drag",
    "lift": "Lift",
}
_PROFILES = ("U", "V", "u_rms", "v_rms", "w_rms", "uv")
_DRAWN = {"U": "Mean velocity along x", "u_rms": "Rms of u", "uv": "Shear stress uv"}
_ALONG_THE_WALL = {WALL_STRESS: "Mean stress on the wall", "wall_pressure": "Mean pressure"}
_MOST_PICTURES = 6
# Of the stream function's largest value. They crowd toward the body's own, where the bubble is.
_LEVELS = np.array([0.002, 0.01, 0.025, 0.05, *np.arange(0.1, 1, 0.1)])
_GIVEN: dict[str, Any] = {"color": "black", "linestyle": "", "marker": "o", "markersize": 2.5}


@dataclass(frozen=True)
class PastBody(FreeRuns):
    def table(self) -> list[list[str]]:
        names = [f"Error from {DATA_TITLES.get(name, name)}" for name in self.references]
        rows = [["Model", "Constant", *_MEANS.values(), *names, "Error of U", "State"]]
        for title, row, found in self.runs():
            pairs = (found["errors"].get(name, [math.nan]) for name in self.references)
            errors = [", ".join(dict.fromkeys(map(number, pair))) for pair in pairs]
            velocity = ""
            if (error := row.get("mean_velocity_error")) is not None:
                velocity = with_margin(number(error), outer_margin(row, "mean_velocity_error"))
            means = [with_its_margin(found, name) for name in _MEANS]
            constant, state = constant_of(row) if row else "", found["state"].replace("_", " ")
            rows.append([title, constant, *means, *errors, velocity, state])
        return rows

    def findings(self) -> list[str]:
        table = aligned([[*row[:5], *row[-2:]] for row in self.table()])
        cautions = (f"Warning: {text}" for text in self.cautions())
        return [f"{self.title}: free runs", *table, self.verdict(), *cautions, ""]


def _draw_body(plot: Axes, found: Row) -> None:
    picture = found["streamlines"]
    x, y, distance = picture["x"], picture["y"], np.transpose(picture["distance"])
    plot.contourf(x, y, distance, [-np.inf, 0], colors="#c8c8c8", zorder=3)
    plot.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))


def streamlines(flow: PastBody, style: Style) -> Figure:
    runs = list(flow.runs())[:_MOST_PICTURES]
    box = runs[0][2]["streamlines"]
    height = min(5 * box["y"][-1] / box["x"][-1], 5) + 0.5
    figure, axes = panels(math.ceil(len(runs) / 2), 2, height)
    for plot, (title, _, found) in zip(axes.flat, runs, strict=False):
        picture = found["streamlines"]
        stream = np.ma.masked_invalid(plottable(picture["stream"]).T)
        if stream.count() and (size := np.abs(stream).max()) > 0:
            levels = size * np.sort([*_LEVELS, *-_LEVELS])
            lines = {"linewidths": 0.7, "linestyles": "solid", "colors": "#0072b2"}
            plot.contour(picture["x"], picture["y"], stream, levels, **lines)
        ends = [found[name] for name in ("separation", "reattachment")]
        plot.plot(
            ends, np.interp(ends, *found["surface"]), "o", color="#d55e00", clip_on=False, zorder=4
        )
        _draw_body(plot, found)
        plot.set(title=title, aspect="equal")
    for plot in axes.flat[len(runs) :]:
        plot.set_visible(False)
    return figure


def _given(flow: PastBody, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name of each given reference that has this curve, and its x, y and values."""
    for title, given in flow.given.items():
        if name in given["curves"]:
            yield title, np.array(given["curves"][name])


def stations(flow: PastBody, style: Style) -> Figure:
    """Each profile is drawn sideways from its station, to one scale."""
    plain = flow.baseline.first["statistics"]
    x, length = np.array(plain["stations"])[:, None], plain["streamlines"]["x"][-1]
    figure, axes = panels(len(_DRAWN), 1)
    for plot, (name, title) in zip(axes.flat, _DRAWN.items(), strict=True):
        lines = list(lines_of(flow, style))
        sizes = [np.nan_to_num(np.abs(plottable(found[name]))).max() for found, _ in lines]
        scale = 0.9 * length / len(x) / (np.median(sizes) or 1)
        for found, line in lines:
            values, margin = plottable(found[name]), plottable(margin_of(found, name))
            for index, (place, profile) in enumerate(zip(x, values, strict=True)):
                look = {**line, "linewidth": 1.2, "label": None if index else line["label"]}
                plot.plot(place + scale * profile, found["y"], **look)
                low, high = (place + scale * (profile + s * margin[index]) for s in (-1, 1))
                plot.fill_betweenx(found["y"], low, high, fc=line["color"], alpha=0.12)
        for source, (places, y, values) in _given(flow, name):
            plot.plot(places + scale * values, y, **_GIVEN, label=source)
        _draw_body(plot, plain)
        plot.set(xlim=(-0.02 * length, length * (1 + 0.5 / len(x))), xticks=x[:, 0].round(2))
        label(plot, title, f"x + {scale:.3g} {name}", "y")
    shared_legend(figure)
    return figure


def _broken(x: np.ndarray, values: Any) -> np.ndarray:
    """Puts a gap into a curve wherever the surface has one."""
    gaps = np.flatnonzero(np.diff(x) > 1.5 * np.diff(x).min(initial=np.inf)) + 1
    return np.insert(plottable(values), gaps, np.nan)


def wall(flow: PastBody, style: Style) -> Figure:
    figure, [axes] = panels(1, 2, height=4)
    for plot, (name, title) in zip(axes, _ALONG_THE_WALL.items(), strict=True):
        bands = []
        for found, line in lines_of(flow, style):
            curves = found["surface"][0], found[name], margin_of(found, name)
            x, values, margin = (_broken(curves[0], curve) for curve in curves)
            plot.plot(x, values, **line)
            bands.append((x, values - margin, values + margin, line["color"]))
        for source, (x, _, values) in _given(flow, name):
            plot.plot(x, values, **_GIVEN, label=source)
        plot.set_ylim(plot.get_ylim())
        for x, low, high, colour in bands:
            plot.fill_between(x, low, high, fc=colour, alpha=0.12)
        plot.axhline(0, color="black", linewidth=0.6)
        label(plot, title, "x", "")
    shared_legend(figure)
    return figure


def write_tables(study: Study, folder: Path) -> None:
    runs = [
        {**found, **{f"{name}_error": error for name, error in found["sampling_errors"].items()}}
        for found in every_run(study, "body")
    ]
    if not runs:
        return
    means = ["state", "turnovers", *with_errors(*_MEANS, "wall_drag")]
    errors = ["mean_velocity_error", "mean_velocity_error_margin"]
    write_csv(folder / "body.csv", [*study.labels, *means, *errors], runs)
    columns = with_errors(*_ALONG_THE_WALL)
    along_the_wall = (
        {**run, "x": x, "y": y, **{name: run[name][index] for name in columns}}
        for run in runs
        for index, (x, y) in enumerate(zip(*run["surface"], strict=True))
    )
    write_csv(folder / "wall.csv", [*study.labels, "x", "y", *columns], along_the_wall)
    profiles = with_errors(*_PROFILES)
    at_stations = (
        {**run, "x": x, "y": y, **{name: run[name][station][row] for name in profiles}}
        for run in runs
        for station, x in enumerate(run["stations"])
        for row, y in enumerate(run["y"])
        if not math.isnan(run["U"][station][row])
    )
    write_csv(folder / "stations.csv", [*study.labels, "x", "y", *profiles], at_stations)
