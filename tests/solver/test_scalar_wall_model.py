"""The flux of a scalar through a modelled wall."""

import math

import pytest
import torch
from support import (
    each_channel,
    heated_flow,
)

import ncl


@each_channel
def test_the_wall_model_becomes_conduction_in_slow_flow_and_keeps_a_stated_flux(grid):
    flow = heated_flow(grid)
    les = ncl.LES(flow, torch.zeros_like, "equilibrium")
    u, y = torch.zeros(1, *flow.state_shape, dtype=torch.float64), grid.points()[1]
    u[0, -2], u[0, -1] = 0.5 - 2 * y / grid.lengths[1], 2 + grid.lengths[1] - y
    assert les.modelled_force(u).abs().max() < 1e-6 * flow.force(u).abs().max()
    u[0, 0] = 50
    changed = les.modelled_wall_flux(u)[0, -2:].transpose(1, 2).flatten(2).abs().amax(2) > 1e-3
    assert changed.tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize(("prandtl", "measured"), [(0.71, 15.9), (7, 53)])
def test_far_from_the_wall_the_flux_follows_the_logarithmic_law(prandtl, measured):
    """At y+ = 300, Kader's law is `2.12 ln(y+) + beta`, with beta 3.8 for air and 41 for water."""
    grid, viscosity = ncl.Grid((2, 20), (1, 2), walls=True), 1 / 2000
    heat = ncl.Scalar("T", viscosity / prandtl, walls=(1, 1))
    flow = ncl.NavierStokes(grid, viscosity, scalars=[heat])
    u = torch.ones(1, 3, 2, 20, dtype=torch.float64)
    u[:, 0], u[:, 1], u[:, 2] = math.log(300) / 0.41 + 5.2, 0, 1 + measured
    stress = ncl.Equilibrium(flow)(u)
    assert stress[0, ::2].flatten().tolist() == pytest.approx([1] * 8, rel=0.03)
