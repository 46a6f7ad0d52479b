"""What the report says of the DNS behind a trajectory."""

from typing import Any

import numpy as np

from ncl.evaluation import turbulence
from ncl.store.layout import shape_label
from ncl.store.trajectory import Trajectory


def dns_facts(source: Trajectory) -> dict[str, Any] | None:
    """Returns None for imported data, and for a DNS that kept no energy budget."""
    if "dns_dissipation" not in source:
        return None
    stated, physics = source.header.attributes, source.header.physics
    times, spectra = source.read("budget_time"), source.read("dns_spectra")
    curves = {
        "energy": np.interp(times, source.times, source.read("dns_energy")),
        "dissipation": source.read("dns_dissipation"),
        "power": source.read("dns_power"),
    }
    isotropic: dict[str, float] = {}
    if not physics.faces:
        fluid, shell = (physics.lengths, physics.viscosity), stated["dns_highest_shell"]
        isotropic = {
            "taylor_reynolds": turbulence.taylor_reynolds(spectra.mean(0), *fluid),
            "k_max_eta": min(turbulence.k_max_eta(spectrum, *fluid, shell) for spectrum in spectra),
            "last_octave": stated["dissipation_in_last_octave"],
        }
        spectra = spectra[:, : shell + 1]
    return {
        "scheme": stated["dns_scheme"],
        "resolution": shape_label(stated["dns_shape"]),
        **{name: float(values.mean()) for name, values in curves.items()},
        **isotropic,
        "curves": {
            "times": times.tolist(),
            **{name: values.tolist() for name, values in curves.items()},
            "spectrum_times": source.read("spectrum_time").tolist(),
            "spectra": spectra.tolist(),
        },
    }
