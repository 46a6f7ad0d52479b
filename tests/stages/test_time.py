"""A forcing with a parameter `t` gets the time of each stage, everywhere."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from experiments import compute, output, result, tiny
from support import ROOT, distance
from test_channel_pipeline import interrupted

import ncl
from examples.random_stirring import Stirring
from ncl.config.training import Posterior
from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.evaluation.references import Reference
from ncl.flows.building import check_forcing
from ncl.learning.targets.profiles import ProfileLoss
from ncl.solver.simulation import Simulation
from ncl.solver.spectral import SpectralStepper

GRID, VISCOSITY, FREQUENCY = ncl.Grid((6, 16), (1, 2 * math.pi)), 0.3, 5
# The discrete rate at which viscosity damps the wave.
DAMPING = VISCOSITY * (2 * math.sin(GRID.spacing[1] / 2) / GRID.spacing[1]) ** 2
WAVE = torch.zeros(1, 2, *GRID.shape, dtype=torch.float64)
WAVE[0, 0] = GRID.points(0)[1].sin()
FLOW = ncl.NavierStokes(GRID, VISCOSITY, lambda u, t: torch.cos(FREQUENCY * t) * WAVE.to(u))


def exact(t, damping=DAMPING):
    """The periodic solution of `a' = cos(FREQUENCY t) - damping a`, for each of the times."""
    phase = FREQUENCY * torch.as_tensor(t, dtype=torch.float64).view(-1, 1, 1, 1)
    return WAVE * (damping * phase.cos() + FREQUENCY * phase.sin()) / (damping**2 + FREQUENCY**2)


def order(error):
    return math.log2(error(32) / error(64))


def idle(u):
    return 0 * u


@pytest.mark.parametrize("starts", [0.7, [0.7, -2.0]], ids=["one time", "each its own"])
@pytest.mark.parametrize(
    ("path", "expected"),
    [("in place", 3), ("closed", 3), ("differentiable", 3), ("reference", 3), ("rk4", 4)],
)
def test_every_path_meets_the_exact_solution_at_its_order(
    path, expected, starts, device, monkeypatch
):
    if path == "reference":
        monkeypatch.setenv("NCL_KERNELS", "reference")
    equation = ncl.LES(FLOW, idle) if path == "closed" else FLOW
    t = torch.tensor(starts, dtype=torch.float64) if isinstance(starts, list) else starts
    u = exact(t).to(device).requires_grad_(path == "differentiable")

    def error(steps):
        with torch.set_grad_enabled(path == "differentiable"):
            v = ncl.advance(
                equation, u, 1 / steps, steps, t=t, method="rk4" if path == "rk4" else "wray"
            )
        return distance(v.detach().cpu(), exact(t + 1))

    assert order(error) == pytest.approx(expected, abs=0.1)


def test_the_spectral_scheme_meets_it_at_fourth_order(device):
    def error(steps):
        stepper = SpectralStepper(FLOW, exact(0.7, VISCOSITY).to(device), t=0.7)
        stepper.advance(1 / steps, steps)
        return distance(stepper.u.cpu(), exact(1.7, VISCOSITY))

    assert order(error) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize(
    ("solver", "gradient"),
    [("wray", "direct"), ("rk4", "checkpointed"), ("tsit5", "direct"), ("rk4_38", "adjoint")],
)
def test_a_rollout_starts_each_member_at_its_time_and_is_differentiable_in_it(solver, gradient):
    times = torch.tensor([[0.5, 0.6, 0.8], [-1, -0.9, -0.85]], dtype=torch.float64)
    times.requires_grad_()
    settings = {"solver": solver, "gradient": gradient, "substeps": 16, "rtol": 1e-8, "atol": 1e-10}
    ends = ncl.rollout(FLOW, exact(times[:, 0]), times, **settings)[:, -1]
    assert distance(ends, exact(times[:, -1])) < 1e-5
    found, wanted = (
        torch.autograd.grad((states * WAVE).sum(), times)[0]
        for states in (ends, exact(times[:, -1]))
    )
    assert distance(found, wanted) < 1e-4


def test_a_block_that_is_repeated_starts_at_its_time_again(caplog):
    def push(u, t):
        return 3e3 * t**2 * torch.tensor([1.0, 0]).view(1, 2, 1, 1)

    simulation = Simulation(ncl.NavierStokes(GRID, 1e-3, push), 0.1 * WAVE.clone(), 0.9)
    with caplog.at_level("INFO"):
        u = simulation.field_after(0.5)
    assert "outran its step" in caplog.text
    assert u[0, 0].mean().item() == pytest.approx(1e3 * 0.5**3, rel=1e-9)


def test_a_forcing_that_takes_one_time_only_is_refused_before_any_job():
    flow = ncl.NavierStokes(GRID, 1, lambda u, t: math.cos(t) * u)
    with pytest.raises((ValueError, RuntimeError), match="element"):
        check_forcing(flow, torch.float32)
    with pytest.raises(InputError, match="one time, or one for each of the 1 fields"):
        ncl.advance(FLOW, WAVE, 0.1, t=torch.zeros(3))


PULSE = """
import torch

def pulse(grid):
    along_x = torch.zeros(1, 2, 1, 1)
    along_x[0, 0] = 1
    return lambda u, t: 10 * torch.cos(20 * t) * along_x.to(u)
"""
DRAG = """
import torch

class Drag(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.tensor(0.0))

    def forward(self, u):
        return -self.rate * u
"""


def pulsed(**dns):
    """Its mean flow is `sin(20 t) / 2` plus a constant, and little else moves."""
    Path("own.py").write_text(PULSE + DRAG)
    idle = {"iterations": 2, "learning_rate": 1e-30}
    return tiny(
        flow={"forcing": {"kind": "own.py:pulse"}, "initial": {"energy": 1e-8}},
        dns={"burn_in": 0.13, **dns},
        models=[{"name": "drag", "closure": "own.py:Drag", "prior": idle, "posterior": idle}],
        evaluation={"worth": True, "windows": 3, "statistics": {"until": 0.3}},
    )


@pytest.mark.parametrize("scheme", ["staggered", "spectral"])
def test_every_stage_takes_the_force_at_its_snapshots_time(scheme, here):
    experiment = compute(pulsed(scheme=scheme), "worth")
    data = ncl.open_data(output(experiment, "filter") / "data.zarr")

    def mean_flow(t):
        return (np.sin(20 * t) - math.sin(20 * -0.13)) / 2

    assert data.u[:, 0].mean((1, 2)).numpy() == pytest.approx(mean_flow(data.times), abs=1e-3)
    # The force is 10 at its peak, and none of it may pass for the closure's target.
    assert data.commutator.abs().max() < 0.05
    history = result(experiment, "posterior", "drag", "history")
    assert max(history["losses"]) < 1e-4 > history["validation"][0][1] ** 2
    found = result(experiment, "evaluate", "none", "metrics")
    assert max(found["error_mean"], *found["error"]) < 1e-2
    assert found["free_energy"] == pytest.approx(
        mean_flow(np.array(found["free_times"])) ** 2 / 2, abs=1e-3
    )
    priced = result(experiment, "worth", "", "worth")
    runs = [*priced["closures"], *(rung for rungs in priced["ladders"].values() for rung in rungs)]
    assert len(runs) > 2
    assert max(run["error_mean"] for run in runs) < 2e-2


def test_free_runs_between_walls_go_on_from_their_own_times():
    """A uniform push of `cos(t)` gives the middle of a nearly inviscid channel `sin(t)`."""
    grid, along_x = ncl.Grid((4, 8), (1, 2), walls=True), torch.tensor([1.0, 0]).view(1, 2, 1, 1)
    flow = ncl.NavierStokes(grid, 1e-9, lambda u, t: t.cos() * along_x)
    times = np.array([0.5, 2.0])
    starts = torch.tensor(np.sin(times)).view(-1, 1, 1, 1) * along_x * torch.ones(grid.shape)

    def speeds(u):
        return u[:, 0, 0, 4].tolist()

    _, ends = averaged_run(flow, flow, starts, AveragingPeriod(0.1, 2, 3, times), 2)
    assert speeds(ends) == pytest.approx(np.sin(times + 0.5), abs=1e-6)
    settings, target = Posterior(unroll=2, substeps=2, statistics={"skip": 1}), Reference(10, {})
    loss = ProfileLoss(flow, flow, target, starts, 0.1, settings, torch.tensor(times))
    for iteration in (1, 2):
        loss()
        assert speeds(loss.state["runs"]) == pytest.approx(
            np.sin(times + 0.3 * iteration), abs=1e-6
        )


def test_a_resumed_dns_has_the_same_clock(here, monkeypatch):
    job = next(job for job in compute(pulsed(), "dns").jobs if job.stage == "dns")
    whole = ncl.open_data(job.output / "dns.zarr").u
    job.artifact().outdate()
    assert torch.equal(ncl.open_data(interrupted(job, monkeypatch) / "dns.zarr").u, whole)


def test_the_examples_stirring_has_its_strength_and_its_memory(here):
    t = torch.linspace(0, 400, 8001).view(-1, 1, 1, 1)
    force = Stirring(ncl.Grid((8, 8)), rms=3, memory=0.1)(None, t)
    assert force.square().mean().sqrt().item() == pytest.approx(3, rel=0.1)
    assert (force[2:] * force[:-2]).mean().item() == pytest.approx(9 * math.exp(-1 / 2), rel=0.2)
    forcing = {"kind": f"{ROOT / 'examples' / 'random_stirring.py'}:Stirring"}
    experiment = compute(tiny(flow={"forcing": forcing}, models=[]), "filter")
    assert ncl.open_data(output(experiment, "filter") / "data.zarr").flow.is_timed
