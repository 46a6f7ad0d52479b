"""Whether a DNS is resolved, and what the report says of it."""

import math
from typing import Any

import numpy as np
import torch

from ncl.evaluation import channel, turbulence
from ncl.evaluation.sampling import BLOCKS, drift
from ncl.jobs.dns import Simulate
from ncl.solver.equations import NavierStokes
from ncl.solver.mean_fields import mean_loads
from ncl.solver.profiles import mean_dissipation
from ncl.store.layout import shape_label
from ncl.store.trajectory import Trajectory

# A resolved DNS has less than this share of its dissipation in its last octave of wavenumbers.
# A spectral one in 3D is held to the usual k_max eta of about 1, which leaves more there.
_LARGEST_TAIL, _LARGEST_SPECTRAL_3D_TAIL = 0.05, 0.25
_REMEDY = "Raise dns.resolution, or lower flow.reynolds."
# A resolved DNS has so many rows within a scalar's layer at a wall. In free convection, no cell is
# longer than so many of the smallest scale, by Grötzbach's criterion.
_FEWEST_ROWS, _LONGEST_CELL = 5, math.pi
# In wall units. The wall of a body is placed to second order, so this is the side of a whole cell.
_LARGEST_CELL_AT_A_BODY = 10


def _prandtl_factor(flow: NavierStokes) -> float:
    """A scalar that diffuses more slowly than momentum has finer scales, by this factor."""
    slowest = min([flow.viscosity, *(scalar.diffusivity for scalar in flow.scalars)])
    return math.sqrt(flow.viscosity / slowest) if slowest else 1.0


def _thermal_resolution(
    flow: NavierStokes, found: dict[str, Any], moments: np.ndarray
) -> dict[str, float]:
    """Counts the rows in the thinnest layer of any scalar, and sizes the cells of convection."""
    grid, facts = flow.grid, {}
    layers = [
        grid.lengths[1] / abs(nusselt) / (1 if scalar.has_equal_walls else 2)
        for scalar in flow.scalars
        if (nusselt := found.get(f"nusselt:{scalar.name}")) and math.isfinite(nusselt)
    ]
    if layers:
        faces = grid.face_positions(1)
        facts["thermal_layer_rows"] = float(np.interp(min(layers), faces, np.arange(len(faces))))
    if flow.is_free_convection:
        dissipation = mean_dissipation(torch.from_numpy(moments), grid)
        smallest = (flow.viscosity**3 / max(dissipation, 1e-300)) ** 0.25 / _prandtl_factor(flow)
        facts["longest_cell"] = max(*grid.spacing, float(grid.heights.max())) / smallest
    return facts


def _between_walls(
    flow: NavierStokes, moments: np.ndarray, duration: float
) -> tuple[dict[str, float], list[str]]:
    """Returns facts on the resolution, and doubts that each complete a sentence on the DNS."""
    found = channel.statistics(channel.stacked([moments]), flow, duration)
    doubts, facts = (
        [found["doubt"]] if found["doubt"] else [],
        _thermal_resolution(flow, found, moments),
    )
    coarse = channel.coarse_cells(flow.grid, found["friction_reynolds"] * _prandtl_factor(flow))
    if coarse and found["has_mean_flow"] and found["state"] != "laminar":
        sizes = ", ".join(coarse)
        doubts.append(f"is under-resolved: in wall units, its cells measure {sizes}. {_REMEDY}")
    if (count := facts.get("thermal_layer_rows", math.inf)) < _FEWEST_ROWS:
        doubts.append(
            f"is under-resolved: its thermal layer holds {count:.1f} rows of cells, and needs "
            f"{_FEWEST_ROWS}. Raise dns.resolution along y, or the stretching."
        )
    if (size := facts.get("longest_cell", 0)) > _LONGEST_CELL:
        doubts.append(
            f"is under-resolved: its cells are up to {size:.1f} times the smallest scale, and may "
            f"be {_LONGEST_CELL:.1f} times. Raise dns.resolution, or lower flow.rayleigh."
        )
    return facts, doubts


def _around_body(flow: NavierStokes, moments: np.ndarray) -> list[str]:
    """Returns doubts that each complete a sentence on the DNS."""
    grid, loads, doubts = flow.grid, torch.from_numpy(moments), []
    friction = float(mean_loads(loads, grid).wall_stress.square().mean()) ** 0.25
    size = max(grid.spacing[:2]) * friction * _prandtl_factor(flow) / flow.viscosity
    if size > _LARGEST_CELL_AT_A_BODY:
        doubts.append(
            f"is under-resolved: its cells at the solid measure {size:.3g} wall units, and may "
            f"measure {_LARGEST_CELL_AT_A_BODY}. {_REMEDY}"
        )
    if len(loads) >= BLOCKS:
        blocks = [
            {"drag": mean_loads(part, grid).drag.numpy()} for part in loads.tensor_split(BLOCKS)
        ]
        if change := drift(blocks, "drag", "drag"):
            doubts.append(f"has not settled: {change}. Lengthen its burn_in.")
    return doubts


def judge_resolution(
    settings: Simulate, flow: NavierStokes, spectrum: np.ndarray, shell: int, moments: np.ndarray
) -> dict[str, Any]:
    """Returns attributes for the DNS's stores. `shell` is the last that it holds in full."""
    grid, name = flow.grid, f"The DNS at {shape_label(flow.grid.shape)}"
    if grid.body:
        doubts = _around_body(flow, moments)
        return {"dns_faces": grid.faces, "warnings": [f"{name} {text}" for text in doubts]}
    if grid.walls:
        # Shells mix the unlike directions of a channel, so its cells are judged in wall units.
        facts, doubts = _between_walls(flow, moments, (len(moments) - 1) * settings.save_interval)
        return {"dns_faces": grid.faces, **facts, "warnings": [f"{name} {text}" for text in doubts]}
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
    if not physics.is_bounded:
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
        **{name: stated[name] for name in ("thermal_layer_rows", "longest_cell") if name in stated},
        "curves": {
            "times": times.tolist(),
            **{name: values.tolist() for name, values in curves.items()},
            "spectrum_times": source.read("spectrum_time").tolist(),
            "spectra": spectra.tolist(),
        },
    }
