"""Whether a DNS is resolved, and what the report says of it."""

from typing import Any

import numpy as np

from ncl.evaluation import channel, turbulence
from ncl.jobs.dns import Simulate
from ncl.solver.equations import NavierStokes
from ncl.store.layout import shape_label
from ncl.store.trajectory import Trajectory

# A resolved DNS has less than this share of its dissipation in its last octave of wavenumbers.
# A spectral one in 3D is held to the usual k_max eta of about 1, which leaves more there.
_LARGEST_TAIL, _LARGEST_SPECTRAL_3D_TAIL = 0.05, 0.25
_REMEDY = "Raise dns.resolution, or lower flow.reynolds."


def _doubts_in_wall_units(flow: NavierStokes, moments: np.ndarray, duration: float) -> list[str]:
    found = channel.statistics(channel.stacked([moments]), flow, duration)
    doubts = [found["doubt"]] if found["doubt"] else []
    coarse = channel.coarse_cells(flow.grid, found["friction_reynolds"])
    if coarse and found["state"] != "laminar":
        sizes = ", ".join(coarse)
        doubts.append(f"is under-resolved: in wall units, its cells measure {sizes}. {_REMEDY}")
    return doubts


def judge_resolution(
    settings: Simulate, flow: NavierStokes, spectrum: np.ndarray, shell: int, moments: np.ndarray
) -> dict[str, Any]:
    """Returns attributes for the DNS's stores. `shell` is the last that it holds in full."""
    grid, name = flow.grid, f"The DNS at {shape_label(flow.grid.shape)}"
    if grid.walls:
        # Shells mix the unlike directions of a channel, so its cells are judged in wall units.
        doubts = _doubts_in_wall_units(flow, moments, (len(moments) - 1) * settings.save_interval)
        return {"dns_faces": grid.faces, "warnings": [f"{name} {doubt}" for doubt in doubts]}
    is_spectral_3d = (settings.scheme, grid.dimension) == ("spectral", 3)
    limit = _LARGEST_SPECTRAL_3D_TAIL if is_spectral_3d else _LARGEST_TAIL
    tail, warnings = turbulence.tail_share(spectrum, shell), []
    if tail > limit:
        warnings.append(
            f"{name} is under-resolved: over {limit:.0%} of its dissipation lies in the last "
            f"octave of wavenumbers. {_REMEDY}"
        )
    return {"dns_highest_shell": shell, "dissipation_in_last_octave": tail, "warnings": warnings}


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
