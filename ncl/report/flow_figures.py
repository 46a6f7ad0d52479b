"""Figures of the DNS itself, and of spectra beside those that the config gives."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ncl.report.curve_errors import spectral_density
from ncl.report.study import Ranking, Replicates, Row
from ncl.report.style import REFERENCE, Style, label, panels, plottable, shared_legend


def budget(flow: Replicates) -> Figure:
    figure, [[energy, rates]] = panels(1, 2)
    for row in flow.rows:
        curves = row["curves"]
        energy.plot(curves["times"], curves["energy"], color="black", linewidth=1)
        rates.plot(curves["times"], curves["dissipation"], "#d55e00", label="dissipation")
        rates.plot(curves["times"], curves["power"], "#0072b2", label="power of the forcing")
    label(energy, "Kinetic energy", "time", "mean of $|u|^2 / 2$")
    label(rates, "Energy budget", "time", "rate")
    shared_legend(figure)
    return figure


def _at(time: float, times: Sequence[float], spectra: Sequence[Sequence[float]]) -> np.ndarray:
    """Between the samples, each shell grows or decays at a steady rate."""
    logarithms = np.log(np.maximum(plottable(spectra), 1e-300))
    return np.exp([np.interp(time, times, shell) for shell in logarithms.T])


def measured_spectra(
    ranking: Ranking, flow: Replicates | None, given: Sequence[Row], style: Style
) -> Figure:
    figure, [axes] = panels(1, len(given), height=4, sharey=True)
    plain = ranking.baseline.first

    for index, (plot, table) in enumerate(zip(axes, given, strict=True)):
        curves = [(plain["reference_spectra"][index], {**REFERENCE, "linewidth": 1.5})]
        if flow:
            runs = [row["curves"] for row in flow.rows]
            whole = np.mean(
                [_at(table["time"], r["spectrum_times"], r["spectra"]) for r in runs], 0
            )
            curves.append((whole, {"color": "black", "linestyle": ":", "label": "DNS"}))
        for entry in ranking.entries:
            line = {**style.line(entry.first), "label": entry.title}
            curves.append((entry.first["spectra"][index], line))
        for shells, line in curves:
            plot.loglog(*spectral_density(plottable(shells), plain["lengths"]), **line)
        plot.plot(table["wavenumbers"], table["energies"], "ko", fillstyle="none", label="given")
        label(plot, f"t = {table['time']:g}", "wavenumber, radians per length", "E(k)")
    energies = [energy for table in given for energy in table["energies"]]
    axes[0].set_ylim(min(energies) / 3, max(energies) * 5)
    shared_legend(figure)
    return figure
