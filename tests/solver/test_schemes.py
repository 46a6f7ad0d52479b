"""What every scheme of a DNS promises to the stage that drives it."""

import pytest
import torch
from support import PLANE, distance, forced_flow, noise

import ncl
from ncl import kernels
from ncl.errors import InputError
from ncl.flows.forcings import Band
from ncl.flows.initial import from_spectrum, taylor_green
from ncl.solver import diagnostics
from ncl.solver.equations import FusedForm
from ncl.solver.fused import FusedStepper
from ncl.solver.stepping import SCHEMES, make_stepper

CHANNEL = ncl.Grid((6, 4), (2.0, 1.0), walls=True, faces=[0, 0.1, 0.5, 0.8, 1])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_assigned_velocity_starts_afresh(scheme, device):
    flow, u = forced_flow(PLANE), noise(PLANE, device=device)
    fresh, used = SCHEMES[scheme](flow, u.clone()), SCHEMES[scheme](flow, 2 * u)
    used.advance(1e-3, 5)
    used.u = u
    for stepper in (fresh, used):
        stepper.advance(1e-3, 2)
    assert distance(*(s.filtered([("face", (4, 5))])[0] for s in (used, fresh))) < 1e-13
    assert distance(used.energy(), diagnostics.energy(fresh.u)) < 1e-13


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_constant_flux_is_held(scheme):
    stepper = SCHEMES[scheme](ncl.NavierStokes(PLANE, 0.01, ncl.ConstantFlux(2.0)), noise(PLANE))
    stepper.advance(1e-3, 2)
    assert diagnostics.bulk_velocity(stepper.u, PLANE).tolist() == pytest.approx([2, 2])


def test_filters_and_energy_weigh_a_channel_by_its_cells():
    flow = ncl.NavierStokes(CHANNEL, 0.01)
    u = flow.project(noise(CHANNEL))
    stepper = SCHEMES["staggered"](flow, u.clone())
    [coarse] = stepper.filtered([("face", (3, 2))])
    assert diagnostics.relative_divergence(coarse, CHANNEL.coarsened((3, 2))).max() < 1e-12
    assert distance(stepper.energy(), diagnostics.energy(u, CHANNEL)) < 1e-14


@pytest.mark.parametrize(
    "build",
    [
        lambda grid: SCHEMES["spectral"](ncl.NavierStokes(grid, 0.01), noise(grid)),
        lambda grid: Band(grid, 1, highest=1),
        lambda grid: from_spectrum(grid, wavenumbers=[1, 9], energies=[1, 1]),
        taylor_green,
    ],
)
def test_periodic_parts_refuse_walls(build):
    with pytest.raises(InputError, match="needs a periodic box"):
        build(CHANNEL)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_state_stays_in_its_memory_without_kernels_too(scheme):
    """A recording that is replayed as a CUDA graph reads it there."""
    with kernels.reference_path():
        stepper = SCHEMES[scheme](ncl.NavierStokes(PLANE, 0.01), noise(PLANE))
        state, before = stepper.state, stepper.state.clone()
        stepper.advance(1e-3, 2)
    assert torch.equal(state, stepper.state)
    assert not torch.equal(state, before)


class Damped(ncl.NavierStokes):
    def force(self, u, t=0.0):
        return super().force(u, t) - 3 * u


class DampedAndDeclared(Damped):
    def fused_form(self, u):
        return FusedForm(self.terms, lambda u, t: [-3 * u], calls_a_function=True)


@pytest.mark.parametrize(("kind", "is_fused"), [(Damped, False), (DampedAndDeclared, True)])
@pytest.mark.parametrize("closed", [False, True])
def test_an_equation_is_fused_as_its_own_class_declares(kind, is_fused, closed):
    flow, u = kind(PLANE, 0.01), ncl.NavierStokes(PLANE, 0).project(noise(PLANE))
    stepper = make_stepper(ncl.LES(flow, torch.zeros_like) if closed else flow, u.clone())
    stepper.advance(1e-3, 3)
    truth = ncl.advance(ncl.NavierStokes(PLANE, 0.01, ncl.Kolmogorov(0, drag=3)), u, 1e-3, 3)
    assert isinstance(stepper, FusedStepper) == is_fused
    assert distance(stepper.u, truth) < 1e-13
