"""Each statistic on a field whose value is known, and what the report makes of them."""

import csv
import math
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from experiments import compute, summary, tiny
from PIL import Image
from scipy import stats
from support import BOX, PLANE, each_grid, solenoidal

import ncl
from benchmarks.faults import sketch
from ncl.evaluation import statistics
from ncl.jobs.job import Job
from ncl.report import curve_errors, tables
from ncl.report.gallery import latex
from ncl.report.study import Ranking, Replicates
from ncl.runtime import runner
from ncl.stages import plots

FINE = ncl.Grid((512, 8), (3.0, 0.7))


def waves(grid, component, count, phase=0.0):
    """A sine along x, in one component."""
    u = torch.zeros(1, grid.dimension, *grid.shape, dtype=torch.float64)
    u[0, component] = torch.sin(
        2 * math.pi * count * grid.points(component)[0] / grid.lengths[0] + phase
    )
    return u


def sampled(u, grid, subgrid=None):
    sampler = statistics.Sampler(grid, u)
    found = sampler(u, torch.zeros_like(u) if subgrid is None else subgrid)
    return {name: (np.array(at), found[name][0]) for name, at in sampler.axes().items()}


@pytest.mark.parametrize(("grid", "component"), [(PLANE, 1), (BOX, 1), (BOX, 2)])
def test_shifted_waves_correlate_as_the_cosine_of_their_shift(grid, component):
    found = statistics.correlation(
        3 * waves(grid, component, 1, 0.4), waves(grid, component, 1), grid
    )
    assert found.item() == pytest.approx(math.cos(0.4))


def test_a_coarser_grid_leaves_short_waves_out_of_the_correlation():
    coarse = [n // 4 for n in PLANE.shape]
    u = waves(PLANE, 1, 1)
    v = u + waves(PLANE, 1, coarse[0])
    assert statistics.correlation(v, u, PLANE).item() < 0.5
    assert statistics.correlation(v, u, PLANE, coarse).item() == pytest.approx(1)


def test_the_correlation_time_is_the_first_crossing():
    times = np.linspace(0, 7, 701)
    crossing = statistics.correlation_time(times, np.cos(times))
    assert crossing == pytest.approx(math.acos(0.95), rel=1e-3)
    assert statistics.correlation_time(times, np.ones(701)) == 7
    assert statistics.correlation_time(times, np.where(times < 1.995, 1, np.nan)) == 1.99


@each_grid
def test_the_dissipation_is_the_rate_at_which_a_closed_run_loses_energy(grid):
    flow, u = ncl.NavierStokes(grid, 0.01), solenoidal(grid)
    before, after = (ncl.advance(ncl.LES(flow, lambda v: -0.3 * v), u, t) for t in (1e-7, 2e-7))
    lost = (before.square() - after.square()).sum(1).flatten(1).mean(1) / 2e-7
    assert statistics.dissipation(u, -0.3 * u, flow) == pytest.approx(lost, rel=1e-4)


@each_grid
def test_the_flux_is_the_rate_at_which_the_longer_waves_lose_energy(grid):
    u, les = solenoidal(grid, batch=1), ncl.LES(ncl.NavierStokes(grid, 0), lambda v: -0.3 * v)
    at, flux = sampled(u, grid, -0.3 * u)["flux"]
    before, after = (ncl.spectrum(ncl.advance(les, u, t), grid)[1][0] for t in (1e-7, 2e-7))
    assert flux == pytest.approx((before - after).cumsum(0)[at.tolist()] / 1e-7, rel=1e-3)


def test_a_sine_has_one_shell_and_the_structure_functions_of_a_sine():
    found = sampled(waves(FINE, 0, 3), FINE)
    at, spectrum = found["spectrum"]
    assert spectrum == pytest.approx(0.25 * (at == 3), abs=1e-12)
    for order, share in ((2, 1 / 2), (3, 0), (4, 3 / 8)):
        r, moments = found[f"structure_{order}"]
        assert moments == pytest.approx(share * (2 * np.sin(math.pi * r)) ** order, abs=1e-12)


def test_a_sawtooth_has_a_negative_third_moment():
    u = torch.zeros(1, 2, *FINE.shape, dtype=torch.float64)
    u[0, 0] = torch.arange(512)[:, None] / 512
    r, moments = sampled(u, FINE)["structure_3"]
    assert moments == pytest.approx((1 - r / 3) * (r / 3) ** 3 + r / 3 * (r / 3 - 1) ** 3)


@pytest.mark.parametrize(
    ("name", "variance"), [("increment", 2), ("vorticity", 2 * 256**2 + 2 * 64**2)]
)
def test_white_noise_has_normal_distributions(name, variance):
    grid = ncl.Grid((256, 192), (1, 3))
    at, density = sampled(torch.randn(1, 2, *grid.shape), grid)[name]
    normal = stats.norm(scale=math.sqrt(variance))
    assert density == pytest.approx(normal.pdf(at), abs=0.03 * normal.pdf(0))


def run_beside_a_power_law(rates, factor):
    """Its box has shells at every multiple of 2, and the truth is E(k) = k^-2."""
    truth = [0, *(2 * (2.0 * shell) ** -2 for shell in range(1, 9))]
    return {
        "model": "none",
        "stage": "none",
        "features": ["data", "periodic"],
        "lengths": [math.pi, 1],
        "samples": {"dissipation": [rates]},
        "reference_samples": {"dissipation": [[1, 2, 1]]},
        "spectra": [[factor * energy for energy in truth]],
        "reference_spectra": [truth],
    }


def test_the_errors_of_curves_are_their_known_distances():
    # The first and the last lie outside the grid's shells, and the others between them.
    given = {"time": 2, "wavenumbers": [1, 3, 7, 20], "energies": [5, 10 / 9, 10 / 49, 5]}
    seeds = Replicates(
        [run_beside_a_power_law([1, 3, 0], 100), run_beside_a_power_law([1, 2, 1], 1)]
    )
    found = {row["statistic"]: row for row in curve_errors.of_entry(seeds, [given])}
    values = {name: row["value"] for name, row in found.items()}
    expected = {"dissipation_error": 0.25, "spectrum_error": 1, "given_spectrum_error": 1}
    assert values == pytest.approx(expected)
    assert found["given_spectrum_error"]["reference"] == pytest.approx(1)

    lost = Ranking([Replicates([run_beside_a_power_law([1, math.nan, math.nan], math.nan)])])
    assert curve_errors.table(lost, [given])[1:] == [
        ["no closure", *["blows up"] * 3],
        ["filtered DNS", "0", "0", "1"],
    ]
    beyond = {"time": 2, "wavenumbers": [30, 40], "energies": [1, 1]}
    assert curve_errors.table(lost, [beyond])[0] == ["Model", "Dissipation"]


def test_a_long_run_goes_on_as_the_solver_would(evaluated):
    data = ncl.open_data(evaluated / "t/data/8x8_face/test_0.zarr")
    settings = {"horizon": 0.03, "substeps": 1}
    found = ncl.evaluate(None, data, until=0.5, **settings)
    end = ncl.advance(data.flow, data.u[:1], 0.01, 50)
    assert found["free_energy"][-1] == pytest.approx(end.square().mean().item(), rel=1e-4)
    assert (found["free_survival_time"], found["free_times"][-1]) == (0.5, 0.5)

    # Its energy grows tenfold in 0.115.
    found = ncl.evaluate(lambda u: 10 * u, data, until=5, **settings)
    assert 0.2 < found["free_survival_time"] < 0.35
    assert found["free_spectrum_error"] == math.inf


def test_users_text_stays_text(here):
    assert r"a\_b \& \textbackslash{}c\% & 1 $\pm$~2" in latex(
        [["x", "y"], ["a_b & \\c%", "1 \u00b1\u00a02"]]
    )
    tables.write_csv(here / "t.csv", ["text", "number"], [{"text": "=1+1", "number": -1.0}])
    assert (here / "t.csv").read_text() == "text,number\n'=1+1,-1\n"


@pytest.mark.slow
def test_the_report_has_files_for_a_paper_and_keeps_those_that_were_edited(evaluated):
    models = [{"name": "s", "closure": "smagorinsky"}]
    compute(tiny(models=models, evaluation={"statistics": {"until": 0.3}}), "plots")
    folder = evaluated / "t"
    figures = {path.stem for path in folder.glob("figures/*.png")}
    assert figures == {path.stem for path in folder.glob("figures/*.pdf")}
    assert {"statistics", "long_run"} < {name.partition("_8_")[0] for name in figures}
    assert "(b) Dissipation." in (folder / "figures/captions.txt").read_text()
    with Image.open(folder / "figures/vorticity_8_face_consistent_training.gif") as film:
        assert film.n_frames == 11
    assert {row["free_duration"] for row in summary(".", "t")} == {"0.3"}

    data = ncl.open_data(folder / "data/8x8_face/test_0.zarr")
    with (folder / "statistics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["statistic"] == "structure_2"]
    assert {row["run"] for row in rows} == {"beside_data", "long"}
    late = data.u[8:, 0]
    truth = (late.roll(1, 1) - late).square().mean().item()
    assert float(rows[0]["reference"]) == pytest.approx(truth, rel=1e-5)

    (folder / "tables/dns.tex").rename(mine := folder / "tables/mine.tex")
    (edited := folder / "figures/long_run_8_face_consistent_training.pdf").write_text("edited")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", sketch)
        later = compute(tiny(models=models), "plots")
    later.show(later.current())
    assert (mine.exists(), list(folder.glob("figures/long_run*"))) == (True, [edited])


@pytest.mark.slow
def test_a_report_is_the_same_however_many_processes_draw_it(evaluated):
    def files(job):
        folder = job.artifact().output
        found = (path for path in folder.rglob("*.*") if path.name != "record.json")
        return {path.relative_to(folder): path.read_bytes() for path in found}

    [job] = (job for job in compute(tiny(), "plots").jobs if job.stage == "plots")
    alone = files(job)
    shutil.rmtree(evaluated / "_store" / "plots")
    runner.run(partial(plots.run, processes=2), Job.thaw(job.freeze()))
    assert {path.suffix for path in alone} > {".png", ".pdf", ".gif", ".html"}
    assert files(job) == alone


def test_workers_end_when_their_job_is_killed():
    program = """
import os, signal
from ncl.runtime.workers import workers
with workers(2) as pool:
    print(pool.submit(abs, -7).result(), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    # Workers inherit the pipes, which close only when the last of them has ended.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, b"7\n")
