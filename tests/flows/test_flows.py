"""The built-in flows and the spectral scheme through the pipeline, and the Python route."""

import csv
import math

import numpy as np
import pytest
import scipy.io
import torch
from experiments import compute, output, smoke, summary
from experiments import ncl as command
from support import ROOT, distance

import ncl
from examples import fno_forcing, whole_study
from ncl.columns import summary_columns
from ncl.config.flows import FORCINGS
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.parts.describing import describe

ALONE = {"models": [], "dns": {"trajectories": {"train": 0, "valid": 0, "test": 1}}}


def shipped(name, **overrides):
    files = [ROOT / "config" / f"{file}.yaml" for file in ("config", name)]
    return load_config(files, merge({**ALONE, "device": "cpu"}, overrides))


def dns_table(name):
    with open(f"results/{name}/dns.csv") as file:
        [row] = csv.DictReader(file)
    return row


@pytest.mark.parametrize(("scheme", "bound"), [("spectral", 1e-5), ("staggered", 3e-3)])
def test_the_2d_taylor_green_vortex_decays_as_it_must(scheme, bound, device, here):
    config = shipped(
        "taylor_green", device=device.type, flow={"dimension": 2, "reynolds": 20},
        dns={"scheme": scheme, "resolution": 32, "store_resolution": 8, "duration": 2},
        les={"resolutions": 8},
    )  # fmt: skip
    data = ncl.open_data(output(compute(config, "dns"), "dns") / "dns.zarr")
    energy = np.exp(-4 * data.times / 20) / 4
    assert data.read("dns_energy") == pytest.approx(energy, rel=bound)
    assert data.read("dns_dissipation") == pytest.approx(4 / 20 * energy, rel=2 * bound)
    assert np.abs(data.read("dns_power")).max() < 1e-6


@pytest.mark.parametrize("kind", FORCINGS)
def test_a_built_in_forcing_is_stored_with_all_its_options(kind):
    part = describe(kind, None, FORCINGS, "flow.forcing")
    assert part.options == FORCINGS[kind].options().model_dump()


def test_a_fixed_start_is_one_dns(here):
    experiment = compute(smoke(flow={"initial": {"kind": "taylor_green"}}, models=[]), "dns")
    assert len({job.key for job in experiment.up_to("dns")}) == 1


@pytest.mark.parametrize("kind", ["face", "volume"])
def test_a_spectral_commutator_completes_the_time_derivative(kind, device, cached):
    dns = {
        **{"scheme": "spectral", "resolution": [30, 50], "store_resolution": 16},
        **{"precision": "float64", "duration": 8e-4, "save_interval": 1e-4},
        "extra_filters": {"filter": "volume", "resolutions": [[8, 16]]},
    }
    config = smoke(
        **merge(ALONE, {"dns": dns}), device=device.type, seed=int(device.type == "cuda"),
        flow={"lengths": [1, 2]}, les={"resolutions": [[8, 16]], "filters": kind},
        evaluation={"horizon": 1e-4},
    )  # fmt: skip
    data = ncl.open_data(output(compute(config, "filter"), "filter") / "data.zarr")
    u, flow = data.u, data.flow
    derivative = (u[:-4] - 8 * u[1:-3] + 8 * u[3:-1] - u[4:]) / 12e-4
    assert distance((flow.project(flow.force(u)) + data.commutator)[2:-2], derivative) < 1e-6
    assert (distance(flow.project(u), u) < 1e-12) == (kind == "face")


@pytest.mark.parametrize(("reynolds", "warns"), [(500, False), (20000, True)])
def test_a_spectral_dns_warns_only_when_it_is_under_resolved(reynolds, warns, here, caplog):
    compute(
        smoke(**merge(ALONE, {"dns": {"scheme": "spectral"}}), flow={"reynolds": reynolds}), "dns"
    )
    assert ("under-resolved" in caplog.text) == warns


@pytest.mark.slow
def test_forced_turbulence_reports_its_budget_and_its_scales(device, here, sketched):
    config = shipped(
        "forced_isotropic", device=device.type, flow={"reynolds": 12},
        dns={"resolution": 12, "store_resolution": 8, "burn_in": 8, "duration": 3},
        les={"resolutions": 8, "substeps": 1}, evaluation={"horizon": 0.2, "windows": 1},
    )  # fmt: skip
    compute(config, "plots")
    row = dns_table("forced_isotropic")
    energy, rate = float(row["energy"]), float(row["dissipation"])
    assert float(row["power"]) == pytest.approx(0.1, rel=1e-3)
    assert rate == pytest.approx(0.1, rel=0.15)
    taylor = 2 / 3 * energy * math.sqrt(15 * 12 / rate)
    assert float(row["taylor_reynolds"]) == pytest.approx(taylor, rel=0.1)
    assert float(row["k_max_eta"]) == pytest.approx(5 * (12**-3 / rate) ** 0.25, rel=0.1)
    page = (here / "results/forced_isotropic/report.html").read_text()
    assert "Taylor Reynolds number" in page
    assert "k_max eta" in page


@pytest.mark.slow
def test_decaying_turbulence_starts_from_its_table_anew_for_each_trajectory(device, here, sketched):
    dns = {"resolution": 12, "store_resolution": 8, "trajectories": {"test": 2}}
    config = shipped(
        "decaying_isotropic", device=device.type, dns=dns, les={"resolutions": 8, "substeps": 1}
    )
    compute(config, "plots")
    folder = here / "results/decaying_isotropic"
    first, second = (ncl.open_data(folder / f"dns/test_{index}.zarr") for index in (0, 1))
    assert distance(first.u[0], second.u[0]) > 1
    table, unit = config.flow.initial.options, 2 * math.pi / 45.72
    wanted = np.interp(unit * np.arange(2, 6), table["wavenumbers"], table["energies"])
    assert first.read("dns_spectra")[0, 2:6] / unit == pytest.approx(wanted, rel=0.05)
    assert list(folder.glob("figures/given_spectra_*.png"))


@pytest.mark.parametrize("model", ["none", "smagorinsky", "cnn"])
def test_evaluate_gives_the_numbers_of_the_summary(model, cached, sketched):
    experiment = compute(smoke(), "plots")
    row = [row for row in summary(cached) if row["model"] == model][-1]
    data = ncl.open_data("results/smoke/data/16x16_face/test_0.zarr")
    closure = None
    if model == "cnn":
        closure = ncl.load_closure(output(experiment, "posterior", "cnn"))
    if model == "smagorinsky":
        closure = ncl.make_closure(model, data.flow, constant=float(row["constant"]))
    found = ncl.evaluate(closure, data, horizon=0.1, windows=3, substeps=2)
    measures = summary_columns([])
    wanted = {name: float(row[name]) for name in measures if row[name]}
    # It comes from training, not from these data.
    wanted.pop("validation_error", None)
    assert {n: found[n] for n in measures if found[n] is not None} == pytest.approx(
        wanted, rel=1e-5, abs=1e-6
    )


@pytest.mark.slow
def test_the_study_without_snakemake_learns_a_closure(cached):
    compute(smoke(), "filter")
    errors = whole_study.main("results/smoke/data/16x16_face", horizon=0.1)
    assert max(errors["stress"], errors["smagorinsky"]) < 0.97 * errors["none"]
    assert (cached / "errors.png").exists()


@pytest.mark.slow
def test_fno_data_obey_the_forcing_of_the_example(here):
    """A viscous flow from rest has the vorticity of the force's curl, growing towards a balance."""
    x, times = np.arange(32) / 32, np.arange(12) / 10
    phase, rate = 2 * np.pi * (x[:, None] + x), 8 * np.pi**2 / 100
    growth = 1 - np.exp(-rate * (1 + times))
    vorticity = 0.1 * (np.sin(phase) + np.cos(phase))[None, ..., None] * growth / rate
    scipy.io.savemat("fno.mat", {"u": vorticity[..., 1:], "a": vorticity[..., 0]})
    flags = "--lengths 1 --reynolds 100 --save-interval 0.1 --forcing"
    command(
        here, "import", "fno.mat", "--out", "in", *flags.split(), f"{fno_forcing.__file__}:Diagonal"
    )
    [store] = (here / "in").glob("*.zarr")
    data = ncl.open_data(store)
    assert distance(data.flow.force(data.u)[1:-1], (data.u[2:] - data.u[:-2]) / 0.2) < 0.02


@pytest.mark.parametrize(
    ("words", "gain"), [("linear rate=0.25", 0.25), ("band power=0.5 highest=3", 1)]
)
@pytest.mark.slow
def test_import_states_the_built_in_forcings(words, gain, here):
    grid = ncl.Grid((64, 64))
    u = ncl.random_field(grid, peak_wavenumber=1, energy=0.25)
    np.save("run.npy", torch.cat([u, u]).numpy())
    flags = f"--out in --lengths 1 --reynolds 100 --save-interval 0.1 --forcing {words}"
    command(here, "import", "run.npy", *flags.split())
    flow = ncl.open_data("in/run.zarr").flow
    assert distance(flow.applied_force(u), gain * u) < 0.01
