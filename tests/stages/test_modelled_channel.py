"""Wall models in the pipeline, and the measures of the outer layer."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from experiments import compute, output, tiny
from support import ROOT, distance
from test_channel_pipeline import column, miniature, table

import ncl
from ncl.config.loading import load_config
from ncl.config.physics import Physics
from ncl.config.schema import merge
from ncl.data.published_profiles import read_profiles
from ncl.errors import InputError
from ncl.evaluation.references import Reference
from ncl.export.exporting import export_closure
from ncl.flows.building import build_flow
from ncl.planning.plan import plan
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out
from ncl.store.weights import read_description

SMALL = ROOT / "config" / "channel_modelled_small.yaml"
SHORT = {"burn_in": 0.1, "duration": 0.2}
BRIEF = {
    "device": "cpu",
    "dns": {"burn_in": 0.1, "trajectories": {"test": 2}},
    "les": {"resolutions": [[8, 8, 4]], "substeps": 2},
    "posterior": {"iterations": 3, "warmup": 1, "statistics": SHORT},
    "evaluation": {"statistics": SHORT},
}
SMAGORINSKY = {"name": "smagorinsky", "closure": "smagorinsky", "options": {"constant": 0.06}}
UNTRAINED = {"prior": {"iterations": 0}, "posterior": {"iterations": 0}}
STATED_STRESS = """
import torch

class Wall:
    def __init__(self, flow, stress):
        self.stress = torch.tensor([stress, 0, 0]).view(1, 3, 1, 1, 1)

    def __call__(self, u):
        return self.stress.expand_as(u[:, :, :, :2])

class AsAForce(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.height, self.viscosity = flow.grid.spacing[1], flow.viscosity

    def forward(self, u):
        force = 0 * u
        viscous = self.viscosity * u[:, 0, :, [0, -1]] / (self.height / 2)
        force[:, 0, :, [0, -1]] = (viscous - 1) / self.height
        return force
"""


def brief(**overrides):
    return load_config([SMALL], merge(BRIEF, overrides))


def test_a_closure_and_its_wall_model_train_on_two_reynolds_numbers(here, sketched):
    local = {"name": "local", "closure": "local", "options": {"wall_model": True, "channels": 4}}
    models = [SMAGORINSKY, {**local, "train_on": ["training", "re5200"]}]
    experiment = compute(brief(models=models), "plots")
    rows = table(experiment, "summary")
    assert len(rows) == 6
    for name in ("friction_error", "mean_velocity_error", "rms_error"):
        assert all(0 < abs(value) < math.inf for value in column(rows, name))
    assert all(
        0 < margin < math.inf for margin in column(table(experiment, "channel"), "rms_error_margin")
    )
    assert ncl.load_closure(output(experiment, "posterior", "local")).wall_model.intercept.all()
    assert (output(experiment, "plots") / "figures" / "channel_errors.png").exists()
    assert "far too high" not in (output(experiment, "plots") / "summary.txt").read_text()


def test_a_stated_stress_is_reported_whether_a_wall_model_or_a_force_applies_it(here, sketched):
    Path("mine.py").write_text(STATED_STRESS)
    wall = {"kind": "mine.py:Wall", "options": {"stress": 1.21}}
    models = [
        {**SMAGORINSKY, "name": "modelled", "wall_model": wall},
        {"name": "forced", "closure": "mine.py:AsAForce", **UNTRAINED},
    ]
    experiment = compute(brief(models=models, les={"wall_model": None}), "plots")
    for model, friction in (("modelled", 1.1), ("forced", 1)):
        rows = table(experiment, "summary", model=model)
        wanted = [1000.5 * friction, 5185.9 * friction]
        assert column(rows, "friction_reynolds") == pytest.approx(wanted, rel=1e-5)
        assert column(rows, "friction_error") == pytest.approx([friction**2 - 1] * 2, abs=3e-3)
    assert max(column(table(experiment, "summary", model="none"), "friction_error")) < -0.5
    printed = (output(experiment, "plots") / "summary.txt").read_text()
    assert printed.count("far too high") == 2
    assert "no closure has its first centre at y+ = 125" in printed


BRINGS_ITS_OWN = """
import torch

class Drag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.intercept = torch.nn.Parameter(torch.zeros(1))

    def forward(self, u):
        return (0.1 + self.intercept) * u[:, :, :, [0, -1]]

class Closure(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.rate, self.wall_model = torch.nn.Parameter(torch.zeros(1)), Drag()

    def forward(self, u):
        return self.rate * (u.roll(1, 2) - u)
"""


@pytest.mark.parametrize(
    "closure",
    [{"closure": "mine.py:Closure"}, {"closure": "local", "options": {"wall_model": True}}],
    ids=["own", "local"],
)
def test_a_closures_own_wall_model_learns_through_the_solver_and_is_exported_with_it(closure, here):
    Path("mine.py").write_text(BRINGS_ITS_OWN)
    config = miniature({"models": [{"name": "m", **closure}], "posterior": {"keep": "last"}})
    for trial in trials_for(jobs := plan(config), jobs, math.inf):
        try_out(trial)
    experiment = compute(config, "posterior")
    prior, posterior = (output(experiment, stage) for stage in ("prior", "posterior"))
    assert not ncl.load_closure(prior).wall_model.intercept.any()
    assert ncl.load_closure(posterior).wall_model.intercept.all()
    export_closure(posterior, Path("closure.pt2"))
    flow = build_flow(Physics(**read_description(posterior)["physics"]))
    les, u = ncl.LES(flow, ncl.load_closure(posterior, flow)), ncl.channel_start(flow.grid)
    exported = torch.export.load("closure.pt2").module()(u)
    assert distance(exported, les.modelled_force(u)) < 1e-5 < distance(exported, les.closure(u))


def test_a_closure_with_its_own_wall_model_also_trains_in_a_box(here):
    local = {"name": "local", "closure": "local", "options": {"wall_model": True, "channels": 4}}
    experiment = compute(tiny(models=[local]), "posterior")
    assert not ncl.load_closure(output(experiment, "posterior")).wall_model.intercept.any()


def test_a_wall_model_repeats_only_the_runs_that_have_it(here):
    def keys(**overrides):
        return {job.title: job.key for job in plan(brief(**overrides)) if job.stage != "plots"}

    other = {**SMAGORINSKY, "name": "other"}
    before, after = (
        keys(models=[SMAGORINSKY, m]) for m in (other, {**other, "wall_model": "none"})
    )
    assert {title.split()[1][:5] for title in before if before[title] != after[title]} == {"other"}
    rough = {"kind": "equilibrium", "options": {"roughness": 1e-4}}
    assert not set(keys().values()) & set(keys(les={"wall_model": rough}).values())


@pytest.mark.parametrize(
    ("wall_model", "cause"),
    [
        ("equilibrum", "unknown wall model .*equilibrium"),
        ({"kind": "equilibrium", "options": {"roughnes": 1}}, "roughness"),
        ({"kind": "equilibrium", "options": {"roughness": 0.5}}, "raise the height"),
        ("whole.py:Wall", r"wall_model.*shape \(2, 3, 8, 2, 4\)"),
    ],
)
def test_a_bad_wall_model_is_refused_before_any_job(wall_model, cause, here):
    Path("whole.py").write_text("def Wall(flow):\n    return lambda u: u\n")

    def check():
        jobs = plan(brief(les={"wall_model": wall_model}))
        for trial in trials_for(jobs, jobs, math.inf):
            try_out(trial)

    with pytest.raises(InputError, match=cause):
        check()


def test_a_box_has_no_wall_model(here):
    with pytest.raises(InputError, match=r"les\.wall_model: only a flow with walls"):
        plan(load_config([], {"les": {"wall_model": "equilibrium"}}))


def test_the_example_is_near_the_law_of_the_wall():
    from examples.power_law_wall import PowerLaw

    flow = ncl.NavierStokes(ncl.Grid((8, 20, 4), (6, 2, 3), walls=True), 1e-3)
    u = ncl.channel_start(flow.grid, bulk_velocity=20, noise=0.02)
    own, usual = (model(flow)(u)[:, 0].mean().item() for model in (PowerLaw, ncl.Equilibrium))
    assert own == pytest.approx(usual, rel=0.08)


def test_the_errors_are_in_bulk_units_against_the_averages_over_rows():
    y = np.linspace(0, 1, 2001)
    reference = Reference(500, {"U": (y, 30 * y**2), "v_rms": (y, 2 - y), "w_rms": (y, 1 + 0 * y)})
    flow = ncl.NavierStokes(ncl.Grid((4, 16, 4), (1, 4, 1), walls=True), 0.01)
    faces, unit = np.linspace(0, 1, 9), 3
    exact = {
        "U": unit * 10 * np.diff(faces**3) * 8,
        "v_rms": unit * (2 - (faces[1:] + faces[:-1]) / 2) * 1.1,
        "w_rms": unit * np.ones(8) * 0.7,
        "bulk_velocity": unit * 10,
        "friction_reynolds": 1.05 * unit * 2 / 0.01,
    }
    # The first centre lies at 0.06 h, and so does not count.
    exact["U"][0] = 100
    found = reference.outer_errors(exact, flow)
    wanted = {"friction_error": 1.05**2 - 1, "mean_velocity_error": 0, "rms_error": 0.2}
    assert found == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("rows", [16, 48])
@pytest.mark.parametrize("moment", [0, 3, 5], ids=["U", "u_rms", "w_rms"])
def test_no_row_can_take_up_momentum_or_energy_unseen_by_the_loss(rows, moment):
    y = np.linspace(0, 1, 2001)
    curves = dict.fromkeys(("U", "u_rms", "w_rms"), (y, 1 + y))
    reference = Reference(100, curves, over_rows=True)
    flow = ncl.NavierStokes(ncl.Grid((4, rows, 4), (1, 2, 1), walls=True), 0.01)
    exact = torch.from_numpy(2 - abs(flow.grid.centre_positions(1) - 1))
    moments = torch.zeros(1, 8, rows, dtype=torch.float64)
    moments[0, 0], moments[0, 3], moments[0, 5] = exact, 2 * exact**2, exact**2

    def loss(moments):
        return torch.cat(reference.loss_gaps(moments, flow, friction_weight=0)).square().sum()

    assert loss(moments) < 1e-8
    for row in range(rows):
        moved = moments.clone()
        moved[0, moment, row] += 1
        # The variance stays as it was where the mean moves.
        moved[0, 3] += moved[0, 0] ** 2 - exact**2
        assert loss(moved) > 1e-6


@pytest.mark.parametrize("name", ["channel_modelled", "channel_modelled_small"])
def test_the_shipped_profiles_have_the_published_bulk_velocities(name):
    published = {1000.5: 19.990, 1994.8: 21.796, 5185.9: 24.104}
    for given in load_config([ROOT / "config" / f"{name}.yaml"]).evaluation.profiles:
        reference = Reference(**dict(read_profiles([given])))
        assert reference.bulk_velocity() == pytest.approx(
            published[given.friction_reynolds], rel=1e-3
        )
