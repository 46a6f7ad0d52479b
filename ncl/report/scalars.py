"""The scalars between walls: their Nusselt numbers, their profiles, and their spectra."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ncl.report.channel_figures import lines_of
from ncl.report.channels import Channel, every_run, margin_of, with_its_margin
from ncl.report.study import Ranking, Row, Study
from ncl.report.style import REFERENCE, Style, label, panels, plottable, shared_legend
from ncl.report.tables import with_errors, write_csv

# The routes to the Nusselt number, with their columns and their titles.
_ROUTES = {
    "nusselt": ("nusselt", "Nu at the walls"),
    "by_flux": ("nusselt_by_flux", "By the flux"),
    "by_scalar_dissipation": ("nusselt_by_scalar_dissipation", "By the scalar's dissipation"),
    "by_dissipation": ("nusselt_by_dissipation", "By the dissipation"),
}
_PROFILES = ("mean", "rms", "flux", "modelled_flux")


def _peak(found: Row, scalar: str) -> int:
    return int(np.nan_to_num(found[f"rms:{scalar}"]).argmax())


def table(channel: Channel) -> list[list[str]]:
    """Has a row for each run and scalar."""
    rows = [["Model", "Scalar", *(title for _, title in _ROUTES.values()), "Peak rms"]]
    for title, _, found in channel.runs():
        for scalar in found["scalars"]:
            routes = (f"{route}:{scalar}" for route in _ROUTES)
            cells = [with_its_margin(found, name) if name in found else "" for name in routes]
            rows.append([title, scalar, *cells, f"{max(found[f'rms:{scalar}']):.3g}"])
    return rows


def profiles(channel: Channel, style: Style) -> Figure:
    """Without a mean flow there are no wall units, so the velocity is drawn here too."""
    plain = channel.baseline.first["statistics"]
    drawn = [
        (f"{quantity}:{scalar}", f"{title} of {scalar}")
        for scalar in plain["scalars"]
        for quantity, title in (("mean", "Mean"), ("rms", "Rms"), ("flux", "Vertical flux"))
    ]
    if not plain["has_mean_flow"]:
        drawn += [(f"{c}_rms", f"Rms of {c}") for c in "uvw" if f"{c}_rms" in plain]
    figure, axes = panels(math.ceil(len(drawn) / 3), 3)
    for plot, (name, title) in zip(axes.flat, drawn, strict=False):
        bands = []
        for found, line in lines_of(channel, style):
            values, error = plottable(found[name]), plottable(margin_of(found, name))
            plot.plot(found["y"], values, **line)
            bands.append((found["y"], values - error, values + error, line["color"]))
            if name.startswith("flux:") and any(modelled := found[f"modelled_{name}"]):
                look = {"color": line["color"], "linestyle": "-.", "linewidth": 1}
                plot.plot(found["y"], plottable(modelled), **look)
        # The lines set the limits, since one wide band would flatten them all.
        plot.set_ylim(plot.get_ylim())
        for y, low, high, colour in bands:
            plot.fill_between(y, low, high, fc=colour, alpha=0.12)
        label(plot, title, "y", "")
    for plot in axes.flat[len(drawn) :]:
        plot.set_visible(False)
    shared_legend(figure)
    return figure


def spectra(ranking: Ranking, style: Style) -> Figure:
    references = ranking.baseline.first["reference_scalar_spectra"]
    figure, [axes] = panels(1, len(references), height=4)
    for plot, (name, reference) in zip(axes, references.items(), strict=True):
        waves = np.arange(1, len(reference))
        plot.plot(waves, reference[1:], **REFERENCE)
        for entry in ranking.entries:
            line = {**style.line(entry.first), "label": entry.title}
            plot.plot(waves, plottable(entry.first["scalar_spectra"][name][1:]), **line)
        if plot.dataLim.ymax > 0:
            plot.set(xscale="log", yscale="log")
        label(plot, f"Spectrum of {name}", "wavenumber", "half the variance per shell")
    shared_legend(figure)
    return figure


def _of_scalar(run: Row, scalar: str) -> Row:
    """Gives the run's labels, and the scalar's quantities with their errors, by their columns."""
    columns = {
        **{route: column for route, (column, _) in _ROUTES.items()},
        "wall_flux": "wall_flux",
    }
    found = {**run, "scalar": scalar}
    for quantity, column in (*columns.items(), *zip(_PROFILES, _PROFILES, strict=True)):
        found[column] = run.get(f"{quantity}:{scalar}")
        found[f"{column}_error"] = run["sampling_errors"].get(f"{quantity}:{scalar}")
    peak = _peak(run, scalar)
    return found | {"peak_rms": found["rms"][peak], "peak_rms_error": found["rms_error"][peak]}


def write_tables(study: Study, folder: Path) -> None:
    runs = [_of_scalar(run, scalar) for run in every_run(study) for scalar in run["scalars"]]
    if not runs:
        return
    labels, along_y = [*study.labels, "scalar"], ["y", "height", *with_errors(*_PROFILES)]
    means = with_errors(*(column for column, _ in _ROUTES.values()), "wall_flux", "peak_rms")
    write_csv(folder / "scalars.csv", [*labels, "state", *means], runs)
    rows = (
        {**run, **{name: run[name][index] for name in along_y}}
        for run in runs
        for index in range(len(run["y"]))
    )
    write_csv(folder / "scalar_profiles.csv", [*labels, *along_y], rows)
