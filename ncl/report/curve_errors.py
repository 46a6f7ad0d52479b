"""How far a run's dissipation and spectra lie from the curves that they are drawn beside."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ncl.report.intervals import estimate
from ncl.report.study import Ranking, Replicates, Row
from ncl.report.tables import number

_HEADS = {
    "dissipation_error": "Dissipation",
    "spectrum_error": "Spectrum at t = {at:g}",
    "given_spectrum_error": "Given spectrum at t = {at:g}",
}


@np.errstate(all="ignore")
def _dissipation_errors(run: Row) -> np.ndarray:
    """Returns one error for each trajectory."""
    own, truth = (np.array(run[f"{side}samples"]["dissipation"]) for side in ("", "reference_"))
    return np.abs(own - truth).sum(1) / np.abs(truth).sum(1)


def spectral_density(
    shells: Sequence[float] | np.ndarray, lengths: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Turns the energy of a box's shells into wavenumbers, in radians per length, and E(k)."""
    unit = 2 * np.pi / max(lengths)
    return unit * np.arange(1, len(shells)), np.divide(shells[1:], unit)


@np.errstate(all="ignore")
def _logarithms(shells: Sequence[float], lengths: Sequence[float], table: Row) -> np.ndarray:
    """Interpolates log E(k) to the table's wavenumbers. It is NaN past the shells."""
    waves, energies = np.log10(spectral_density(shells, lengths))
    return np.interp(np.log10(table["wavenumbers"]), waves, energies, left=np.nan, right=np.nan)


def _summary(samples: Sequence[Sequence[float]]) -> Row:
    mean, margin = estimate(samples)
    return {"value": mean if math.isfinite(mean) else math.inf, "margin": margin}


def of_entry(entry: Replicates, tables: Sequence[Row]) -> Iterator[Row]:
    """`tables` are the spectra that the config gives for the entry's flow."""
    if "periodic" in entry.first["features"]:
        errors = [_dissipation_errors(row).tolist() for row in entry.rows]
        yield {"statistic": "dissipation_error", **_summary(errors)}
    for index, table in enumerate(tables):
        lengths, given = entry.first["lengths"], np.log10(table["energies"])
        truth = _logarithms(entry.first["reference_spectra"][index], lengths, table)
        if not (held := np.isfinite(truth)).any():
            continue
        runs = [_logarithms(row["spectra"][index], lengths, table) for row in entry.rows]
        for name, target in (("spectrum_error", truth), ("given_spectrum_error", given)):
            # A distance between means over the trajectories is one sample, and has no margin.
            *own, floor = ([np.abs(found - target)[held].mean()] for found in (*runs, truth))
            yield {"statistic": name, "at": table["time"], **_summary(own), "reference": floor[0]}


def table(ranking: Ranking, tables: Sequence[Row]) -> list[list[str]]:
    found = {entry.title: list(of_entry(entry, tables)) for entry in ranking.entries}
    columns = found[ranking.baseline.title]
    return [
        ["Model", *(_HEADS[row["statistic"]].format(**row) for row in columns)],
        *([title, *(number(row["value"]) for row in rows)] for title, rows in found.items()),
        ["filtered DNS", *(number(row.get("reference", 0)) for row in columns)],
    ]
