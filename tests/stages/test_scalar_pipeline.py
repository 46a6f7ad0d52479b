"""Flows with scalars or rotation, from the config to the report."""

import re

import numpy as np
import pytest
import torch
from experiments import compute, interrupted, output, result, run, smoke, table
from support import ROOT

import ncl
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.errors import InputError
from ncl.export.exporting import export_closure
from ncl.planning.plan import plan
from ncl.store.weights import read_description

HEAT = {"name": "T", "prandtl": 0.7, "walls": [0.5, -0.5], "buoyancy": 1}
LOCAL = {"name": "local", "closure": "local", "options": {"channels": 8}}
MINIATURE = {
    "device": "cpu",
    "flow": {"lengths": [2, 1], "rayleigh": 1e5},
    "dns": {"resolution": [48, 32], "store_resolution": [24, 16], "burn_in": 60}
    | {"duration": 4, "save_interval": 0.1},
    "les": {"resolutions": [[12, 8]], "substeps": 2},
    "models": [{"name": "smagorinsky", "closure": "smagorinsky"}, LOCAL],
    "prior": {"iterations": 60, "batch_size": 4, "warmup": 0},
    "posterior": {"iterations": 6, "validate_every": 3, "validation_unroll": 3, "warmup": 0},
    "evaluation": {"horizon": 0.5, "windows": 2, "worth": False}
    | {"statistics": {"burn_in": 10, "duration": 8}},
}
ONLY_TEST = {"dns": {"trajectories": {"train": 0, "valid": 0}}, "models": []}
DYED_BOX = {
    "flow": {"scalars": [{"name": "c", "prandtl": 0.5, "mean_gradient": [1, 0]}]},
    "dns": {"duration": 0.1},
    "models": [LOCAL],
    "prior": {"iterations": 10},
    "posterior": {"iterations": 2},
    "evaluation": {"horizon": 0.03},
}


def miniature(*overrides):
    values = MINIATURE
    for override in overrides:
        values = merge(values, override)
    files = [ROOT / "config" / f"{name}.yaml" for name in ("config", "convection_small")]
    return load_config(files, values)


@pytest.fixture
def finished(cached, sketched):
    return compute(miniature(), "plots")


def test_rolls_have_one_nusselt_number_by_every_route(finished):
    """Steady ones have 4.994 at Pr 1. A lower Prandtl number moves it by under a percent."""
    [dns] = table(finished, "scalars", model="dns")
    routes = [float(dns[name]) for name in dns if re.fullmatch("nusselt.*(?<!_error)", name)]
    assert len(routes) == 4
    assert routes == pytest.approx([routes[0]] * 4, rel=2e-3)
    assert routes[0] == pytest.approx(4.994, rel=0.03)
    [summary] = table(finished, "summary", model="none")
    assert summary["nusselt"] == table(finished, "scalars", model="none")[0]["nusselt"]


def test_the_data_state_the_physics_and_keep_the_scalar_and_its_commutator(finished):
    data = ncl.open_data(output(finished, "filter", "12x8_face_test") / "data.zarr")
    stored = ncl.open_data(output(finished, "dns", "test") / "dns.zarr")
    assert data.flow.viscosity == pytest.approx((0.7 / 1e5) ** 0.5)
    assert data.flow.scalars == (ncl.Scalar("T", data.flow.viscosity / 0.7, (0.5, -0.5), 1),)
    assert data.header.attributes["format_version"] == 3

    def lower_half(each):
        rows = each.flow.grid.shape[1] // 2
        return (each.u[:, 2] * each.flow.grid.heights)[..., :rows].sum(2).mean(1)

    assert lower_half(data).tolist() == pytest.approx(lower_half(stored).tolist(), abs=1e-6)
    stated = data.flow.project(data.flow.force(data.u[1:2])) + data.commutator[1:2]
    rate = (data.u[2] - data.u[0]) / 0.2
    assert (stated[0] - rate)[2].norm() < 0.01 * data.commutator[1, 2].norm()


def test_training_lowers_the_error_of_each_field(finished):
    plain, trained = (
        table(finished, "summary", model=model, stage=stage)[0]
        for model, stage in (("none", "none"), ("local", "posterior"))
    )
    for field in ("error_of_velocity", "error_of_T"):
        assert float(trained[field]) < 0.8 * float(plain[field])
    both = (float(plain["error_of_velocity"]) + float(plain["error_of_T"])) / 2
    assert float(plain["error_mean"]) == pytest.approx(both, rel=1e-4)
    assert read_description(output(finished, "posterior", "local"))["format_version"] == 3
    figures = {path.name.split("_12x8")[0] for path in output(finished, "plots").glob("figures/*")}
    assert {"scalar_profiles", "scalar_spectra"} <= figures


def test_a_fit_finds_the_turbulent_prandtl_number_unless_it_is_stated(finished):
    fitted = ncl.load_closure(output(finished, "posterior", "smagorinsky"))
    assert "prandtl" in fitted.state_dict()
    fixed = {"name": "fixed", "closure": "smagorinsky", "options": {"prandtl": 0.9}}
    experiment = compute(miniature({"models": [fixed]}), "posterior")
    assert ncl.load_closure(output(experiment, "posterior")).prandtl.item() == pytest.approx(0.9)


def test_training_on_statistics_brings_the_heat_flux_closer(cached):
    settings = {"statistics": {"burn_in": 10, "duration": 4}, "iterations": 20}
    settings |= {"validate_every": 10, "windows": 1, "validation_windows": 1}
    experiment = compute(miniature({"models": [LOCAL], "posterior": settings}), "posterior")
    scores = dict(result(experiment, "posterior", "local", "history")["validation"])
    assert min(scores[10], scores[20]) < scores[0]


def test_a_coarse_dns_is_told_of_its_thermal_layer(cached):
    coarse = {"dns": {"resolution": [24, 16], "store_resolution": None, "burn_in": 20}}
    experiment = compute(miniature(ONLY_TEST, coarse, {"flow": {"rayleigh": 3e5}}), "dns")
    data = ncl.open_data(output(experiment, "dns") / "dns.zarr")
    assert any("its thermal layer holds" in text for text in data.header.attributes["warnings"])


@pytest.mark.parametrize("scheme", ["staggered", "spectral"])
def test_an_interrupted_dns_with_a_scalar_ends_with_the_same_bits(scheme, here, monkeypatch):
    job = plan(smoke(**merge(DYED_BOX, {"dns": {"scheme": scheme}})))[0]
    run(job)
    whole = ncl.open_data(job.output / "dns.zarr").u
    (here / "again").mkdir()
    monkeypatch.chdir(here / "again")
    assert whole.shape[1] == 3
    assert torch.equal(whole, ncl.open_data(interrupted(job, monkeypatch) / "dns.zarr").u)


def test_a_box_with_a_scalar_goes_from_a_spectral_dns_to_its_worth(cached, sketched):
    settings = merge(DYED_BOX, {"dns": {"scheme": "spectral"}, "evaluation": {"worth": True}})
    experiment = compute(smoke(**settings), "plots")
    rows = table(experiment, "summary")
    assert all(float(row["error_of_c"]) > 0 and row["scalar_spectrum_error"] for row in rows)
    rungs = [row for row in table(experiment, "worth") if row["classical_constant"]]
    assert len({row["classical_prandtl"] for row in rungs}) > 1


def test_a_heated_laminar_channel_has_the_nusselt_number_of_theory(cached, sketched):
    """Under a uniform flux it is 140 / 17 on the hydraulic diameter, which is twice the gap."""
    scalar = {"name": "T", "walls": [0, 0], "mean_gradient": [-1, 0]}
    flow = {"lengths": [2, 2], "rayleigh": None, "reynolds": 1, "scalars": [scalar]}
    flow |= {"forcing": {"kind": "constant_flux", "options": {"bulk_velocity": 1}}}
    settings = {
        "flow": {**flow, "walls": {"stretching": 0}, "initial": {"kind": "channel"}},
        "dns": {"resolution": [8, 32], "store_resolution": [4, 16], "burn_in": 5}
        | {"duration": 0.1, "save_interval": 0.01},
        "les": {"resolutions": [[4, 16]], "substeps": 4},
        "evaluation": {"horizon": 0.02, "statistics": {"burn_in": 0, "duration": 0.1}},
    }
    [dns] = table(compute(miniature(ONLY_TEST, settings), "plots"), "scalars", model="dns")
    for route in ("nusselt", "nusselt_by_flux"):
        assert float(dns[route]) == pytest.approx(70 / 17, rel=5e-3)


def test_a_rotating_channel_keeps_the_profiles_of_both_walls(cached, sketched):
    flow = {"dimension": 3, "lengths": [4, 2, 2], "rayleigh": None, "reynolds": 100, "scalars": []}
    flow |= {"rotation": [0, 0, 1], "initial": {"kind": "channel"}}
    flow |= {"forcing": {"kind": "constant_flux", "options": {"bulk_velocity": 5}}}
    settings = {
        "flow": flow,
        "dns": {"resolution": [8, 16, 8], "store_resolution": None, "burn_in": 1}
        | {"duration": 0.2, "save_interval": 0.02},
        "les": {"resolutions": [[4, 8, 4]]},
        "evaluation": {"horizon": 0.04, "statistics": {"burn_in": 0, "duration": 0.2}},
    }
    experiment = compute(miniature(ONLY_TEST, settings), "plots")
    u = ncl.open_data(output(experiment, "dns") / "dns.zarr").u
    found = [float(row["U"]) for row in table(experiment, "profiles", model="dns")]
    assert found == pytest.approx(u[:, 0].mean((0, 1, 3)).tolist(), rel=1e-4)
    assert not np.allclose(found, found[::-1], rtol=1e-2)


OWN = """
import torch

def layered(grid, seed):
    state = torch.zeros(1, 3, *grid.shape)
    x, y = grid.points()
    state[:, 2] = 0.5 - y + 0.1 * torch.sin(torch.pi * y) * torch.cos(torch.pi * x + seed)
    return state

def heater(grid):
    return lambda state: torch.tensor([0, 0, 0.01]).view(1, 3, 1, 1)

class Relaxing(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.full((3, 1, 1), 0.1))

    def forward(self, state):
        return self.rates * (state.mean(2, keepdim=True) - state)
"""


def test_a_users_start_forcing_and_closure_see_the_whole_state(here):
    (here / "own.py").write_text(OWN)
    settings = {
        "flow": {"initial": {"kind": "own.py:layered"}, "forcing": {"kind": "own.py:heater"}},
        "dns": {"burn_in": 0, "duration": 1},
        "models": [{"name": "mine", "closure": "own.py:Relaxing"}],
        "evaluation": {"statistics": {"burn_in": 0, "duration": 1}},
    }
    experiment = compute(miniature(settings), "prior")
    data = ncl.open_data(output(experiment, "dns") / "dns.zarr")
    assert data.u[0, 2].std(0).max().item() == pytest.approx(0.1 / 2**0.5, rel=0.05)
    assert not any("velocity goes from" in text for text in data.header.attributes["warnings"])
    means = (data.u[:2, 2] * data.flow.grid.heights).sum(2).mean(1)
    assert (means[1] - means[0]).item() == pytest.approx(0.01 * 0.1, rel=0.1)
    rates = ncl.load_closure(output(experiment, "prior")).rates
    assert (rates - 0.1).abs().min() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_closure_of_scalars_exports(finished, suffix, tmp_path):
    model = output(finished, "posterior", "local")
    assert "Wrote" in export_closure(model, tmp_path / f"closure{suffix}")


def scalars(*entries, **flow):
    return {"flow": {"scalars": [{**HEAT, **entry} for entry in entries], **flow}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (scalars({}, {"name": "t"}), "two have the same name"),
        (scalars({"name": "velocity"}), "reserved"),
        (scalars({"walls": [-0.5, 0.5]}), "rayleigh needs a buoyant scalar"),
        (scalars({"buoyancy": 0}), "rayleigh needs a buoyant scalar"),
        (scalars({"wall_fluxes": [1, None]}), "both a value and a flux"),
        (scalars({"walls": [1]}), "flow.scalars[0].walls"),
        (scalars({"prandtl": 0}), "flow.scalars[0].prandtl"),
        (scalars({"mean_gradient": [1]}), "needs 2 numbers"),
        (scalars({}, walls=None), "needs flow.walls"),
        (scalars({}, rotation=[0, 1, 0]), "out of its plane"),
        (scalars({"prandl": 1}), "Did you mean 'prandtl'?"),
        ({"models": [{"name": "s", "closure": "stress"}]}, "the closure stress"),
        ({"evaluation": {"statistics": {"reference": "filtred_dns"}}}, "filtered_dns"),
    ],
)
def test_a_bad_scalar_names_the_key_and_the_cause(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(miniature(overrides))
