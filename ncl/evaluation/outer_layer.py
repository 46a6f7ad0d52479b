"""The errors by which wall-modelled LES is judged: those of the friction and of the outer flow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ncl.evaluation.references import Reference
from ncl.evaluation.sampling import jackknife
from ncl.solver.equations import NavierStokes

_RMS = ("u_rms", "v_rms", "w_rms")


@np.errstate(all="ignore")
def outer_errors(
    statistics: Mapping[str, Any], reference: Reference, flow: NavierStokes
) -> dict[str, float]:
    """Compares in units of the bulk velocity, or in the flow's own if the reference has none.

    An error is NaN if the reference lacks its profiles.
    """
    unit, bulk = reference.friction_velocity(flow), reference.bulk_velocity()
    if np.isfinite(bulk):
        unit = statistics["bulk_velocity"] / np.float64(bulk)
    friction = statistics["friction_reynolds"] * flow.viscosity / (flow.grid.lengths[1] / 2)

    def distance(name: str) -> float:
        wanted = reference.outer_averages(name, flow) * (unit if name == "U" else abs(unit))
        covered = np.isfinite(wanted)
        gap = np.subtract(statistics[name], wanted)
        return float(np.linalg.norm(gap[covered]) / np.linalg.norm(wanted[covered]))

    rms = [distance(name) for name in _RMS if name in reference.curves and name in statistics]
    return {
        "friction_error": float(np.square(friction / unit) - 1),
        "mean_velocity_error": distance("U") if "U" in reference.curves else np.nan,
        "rms_error": float(np.mean(rms)) if rms else np.nan,
    }


def outer_error_samples(
    statistics: Mapping[str, Any], reference: Reference, flow: NavierStokes
) -> dict[str, list[float]]:
    """Returns values for each error that scatter as independent samples of it would."""
    samples = {name: np.array(values) for name, values in statistics["samples"].items()}

    def samples_of(name: str) -> list[float]:
        def error(spans: np.ndarray) -> float:
            means = {quantity: values[spans].mean(0) for quantity, values in samples.items()}
            return outer_errors(means, reference, flow)[name]

        return jackknife(error, len(samples["U"]))

    return {name: samples_of(name) for name in outer_errors(statistics, reference, flow)}
