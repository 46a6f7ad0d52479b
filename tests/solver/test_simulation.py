"""The DNS step under flows that accelerate."""

import json
import math

import numpy as np
import pytest
import torch
from support import distance

import ncl
from ncl.errors import InputError
from ncl.solver.simulation import BLOCK, Simulation

GRID = ncl.Grid((64, 64))


def kolmogorov(reynolds, energy, peak_wavenumber=10, device="cpu"):
    u = ncl.random_field(GRID, energy=energy, peak_wavenumber=peak_wavenumber, device=device)
    return ncl.NavierStokes(GRID, 1 / reynolds, ncl.Kolmogorov()), u


def simulate(flow, u, spans, cfl=0.9, resume=None):
    """`resume` says what a checkpoint, taken after every block, keeps of the speeds."""
    simulation = Simulation(flow, u.clone(), cfl)
    for remaining in spans:
        while remaining != 0:
            remaining, _ = simulation.advance(remaining)
            if resume:
                saved = resume(json.loads(json.dumps(simulation.earlier_speeds)))
                simulation = Simulation(flow, simulation.stepper.u.clone(), cfl, saved)
    return simulation.stepper.u


def lagged(flow, u, spans, cfl=0.9):
    """Steps from the speeds of one block earlier, with no safeguard. Stored results rest on it."""
    earlier = flow.measure_speeds(u).tolist()
    for remaining in spans:
        while remaining != 0:
            needed = math.ceil(remaining / flow.stable_step(earlier, cfl))
            earlier, steps = flow.measure_speeds(u).tolist(), min(needed, BLOCK)
            u = ncl.advance(flow, u, remaining / needed, steps)
            remaining = remaining * (needed - steps) / needed
    return u


@pytest.mark.parametrize(
    ("energy", "cfl", "spans"),
    [
        (0.01, 0.9, [2]),
        (0.01, 0.3, [2]),
        (1e-12, 1.2, [1]),
        (0.01, 0.9, [1e-9, 1e-9, 1e-9, 1]),
        (0.01, 0.9, [0.01, 0.01, 0.01, 1]),
    ],
)
def test_a_flow_that_starts_slowly_is_followed(energy, cfl, spans, device):
    flow, u = kolmogorov(500, energy, device=device)
    result, truth = simulate(flow, u, spans, cfl), ncl.advance(flow, u, sum(spans) / 800, 800)
    assert distance(result, truth) < 0.03


def test_exponential_growth_under_any_forcing_is_followed(device):
    """A shear wave grows at the forcing's rate, less that of the discrete diffusion."""
    grid = ncl.Grid((16, 16))
    flow = ncl.NavierStokes(grid, 0.01, lambda u: 2 * u)
    wave = torch.zeros(1, 2, 16, 16, dtype=torch.float64, device=device)
    wave[0, 0] = torch.sin(2 * math.pi * (torch.arange(16) + 0.5) / 16)
    # Without a ripple along the stream there would be nothing for a long step to amplify.
    ripple = ncl.random_field(grid, energy=1e-18, dtype=torch.float64, device=device)
    rate = 2 - 0.01 * (32 * math.sin(math.pi / 16)) ** 2
    result = simulate(flow, 40 * math.exp(-8 * rate) * wave + ripple / 1e3, [8], cfl=0.5)
    assert distance(result, 40 * wave) < 0.01


@pytest.mark.parametrize("resume", [None, lambda saved: saved[:2]], ids=["whole", "speeds alone"])
@pytest.mark.parametrize(
    ("energy", "peak_wavenumber", "spans"),
    [(1.6, 6, [0.05, *[0.01] * 8]), (0.3, 10, [1]), (0.1, 4, [0.8]), (0.01, 4, [0.4])],
    ids=["steady", "speeding up", "past the limit", "far past the limit"],
)
def test_a_run_that_the_lagged_step_gets_right_keeps_its_bits(
    energy, peak_wavenumber, spans, resume, device
):
    flow, u = kolmogorov(500, energy, peak_wavenumber, device)
    assert torch.equal(simulate(flow, u, spans, resume=resume), lagged(flow, u, spans))


def test_a_run_with_repeated_blocks_resumes_to_the_same_bits_and_decisions(device, monkeypatch):
    flow, u = kolmogorov(2000, 0.01, device=device)
    spans, copy, copies = [0.01, 0.01, 1.5, 0.1, 0.1], Simulation._copy, []
    monkeypatch.setattr(Simulation, "_copy", lambda *given: copies.append(1) or copy(*given))
    whole, checks = simulate(flow, u, spans), len(copies)
    assert torch.equal(simulate(flow, u, spans, resume=list), whole)
    assert len(copies) == 2 * checks


@pytest.mark.gpu
def test_a_block_is_repeated_alike_from_the_card_and_from_the_host(monkeypatch):
    flow, u = kolmogorov(2000, 0.01, device="cuda")
    return_to, places = Simulation._return_to, []

    def noting_the_place(self, start):
        places.append(start.device.type)
        return_to(self, start)

    monkeypatch.setattr(Simulation, "_return_to", noting_the_place)
    roomy, repeats = simulate(flow, u, [1.5]), len(places)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * u.nbytes, 10**11))
    assert torch.equal(simulate(flow, u, [1.5]), roomy)
    assert repeats
    assert places == ["cuda"] * repeats + ["cpu"] * repeats


def test_a_developed_flow_never_waits_for_the_block_in_flight(monkeypatch):
    flow, u = kolmogorov(500, 1.6)
    simulation = Simulation(flow, simulate(flow, u, [1]), 0.9)
    for _ in range(2):
        simulation.advance(0.03)
    for name in ("_copy", "_courant"):
        monkeypatch.setattr(simulation, name, lambda *_: pytest.fail("the host waited"))
    for _ in range(20):
        assert simulation.advance(0.03)[0] == 0


def test_a_flow_that_no_step_can_follow_is_reported():
    grid = ncl.Grid((4, 4))
    flow = ncl.NavierStokes(grid, 0.01, lambda u: (2 - u).sqrt() + 1)
    with pytest.raises(InputError, match="blown up"):
        simulate(flow, torch.zeros(1, 2, 4, 4), [10])


def pushed(push, span, scheme="staggered", dtype=torch.float64, t=0.0):
    """The speed of a uniform flow from rest, which is the integral of the push, and the steps."""
    grid, along = ncl.Grid((8, 8)), torch.tensor([1.0, 0], dtype=dtype).view(1, 2, 1, 1)
    flow = ncl.NavierStokes(grid, 1e-3, lambda u, t: push(t) * along)
    simulation, taken = (
        Simulation(flow, torch.zeros(1, 2, 8, 8, dtype=dtype), 0.9, t=t, scheme=scheme),
        0,
    )
    while span:
        span, steps = simulation.advance(span)
        taken += steps
    return simulation.stepper.u[0, 0].mean().item(), taken


@pytest.mark.parametrize("scheme", ["staggered", "spectral"])
@pytest.mark.parametrize("frequency", [3, 40, 6 * math.pi, 24 * math.pi, 500])
def test_a_forcing_is_followed_however_fast_it_oscillates(frequency, scheme):
    speed, steps = pushed(lambda t: 0.1 * torch.sin(frequency * t), 1.25, scheme)
    exact = 0.1 * (1 - math.cos(1.25 * frequency)) / frequency
    assert speed == pytest.approx(exact, abs=3e-4 / frequency)
    assert steps < 3 * frequency + 10


@pytest.mark.parametrize(
    ("push", "impulse", "tolerance"),
    [
        (lambda t: torch.exp(-(((t - 0.4) / 0.03) ** 2)), 0.03 * math.pi**0.5, 1e-3),
        (lambda t: torch.sin(100 * t**2) * t, (1 - math.cos(100)) / 200, 2e-2),
        (lambda t: 1.0 * (t > 0.377), 0.623, 2e-2),
        (lambda t: 1.0 * (t > 0), 1, 2e-2),
        (lambda t: 0 * t, 0, 0),
    ],
    ids=["pulse", "chirp", "jump", "jump at the start", "nothing"],
)
def test_the_impulse_of_any_forcing_is_right(push, impulse, tolerance):
    assert pushed(push, 1)[0] == pytest.approx(impulse, rel=tolerance)


def test_the_rounding_of_a_late_time_does_not_shorten_the_step():
    late, early = (
        pushed(lambda t: torch.sin(50 * t), 1, dtype=torch.float32, t=t) for t in (3e3, 0)
    )
    assert late[1] <= 1.2 * early[1]


def test_a_forcing_that_no_step_can_follow_is_reported():
    with pytest.raises(InputError, match="changes too fast at t = 0"):
        pushed(lambda t: torch.sin(1e9 * t), 1)


@pytest.mark.parametrize("start", np.geomspace(1e-3, 1e-2, 12))
def test_no_unchecked_block_is_outrun_by_a_growth_that_speeds_up(start):
    """So does convection from rest. Viscosity sets the step at first, so the speed is no limit."""
    grid, dt = ncl.Grid((8, 8)), 0.9 / (256 * 0.01)
    rate = 0.2 / (32 * dt) ** 2
    flow = ncl.NavierStokes(grid, 0.01, lambda u, t: 2 * rate * t * u)
    simulation = Simulation(flow, torch.full((1, 2, 8, 8), start), 0.9)
    while simulation.stepper.u.max() < 3:
        simulation.advance(1e3)
        speeds = simulation.stepper.measure_speeds().tolist()
        assert simulation._past.last_unchecked_step <= flow.stable_step(speeds, 3**0.5)
