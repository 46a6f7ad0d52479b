"""What filters and spectra make of scalars."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from support import (
    BOX,
    DUCT,
    PLANE,
    channel,
    distance,
    each_grid,
    heated_flow,
    state,
)

import ncl
from ncl.solver import diagnostics, volumes
from ncl.solver.filters import FILTERS, face_average_onto
from ncl.solver.spectral import SpectralStepper


@pytest.mark.parametrize(
    ("fine", "kind"),
    [
        *product([PLANE, BOX], FILTERS),
        *product([channel((12, 8), (3, 2)), channel((12, 8, 6), (3, 2, 1))], ["face", "volume"]),
    ],
    ids=str,
)
def test_every_filter_keeps_a_scalars_total(fine, kind):
    coarse = fine.coarsened([n // (2 if n % 2 == 0 else 3) for n in fine.shape])
    u = state(heated_flow(fine))
    filtered = FILTERS[kind](u, coarse.shape, fine)
    assert torch.allclose(volumes.mean(filtered[:, -1], coarse), volumes.mean(u[:, -1], fine))
    assert torch.equal(filtered[:, :-2], FILTERS[kind](u[:, :-2], coarse.shape, fine))
    if kind == "face":
        assert distance(face_average_onto(u, fine, coarse), filtered) < 1e-10


def test_grids_that_share_no_faces_are_averaged_with_the_same_total():
    fine, coarse = channel((9, 14, 5), (3, 2, 1), 1.1), channel((6, 8, 3), (3, 2, 1), 1.6)
    u = state(heated_flow(fine))
    moved = face_average_onto(u, fine, coarse)
    assert torch.allclose(volumes.mean(moved[:, -1], coarse), volumes.mean(u[:, -1], fine))
    assert diagnostics.relative_divergence(moved, coarse).max() < 1e-13


@each_grid
def test_the_spectral_face_average_of_a_scalar_is_its_mean_over_the_cell(grid):
    flow = ncl.NavierStokes(grid, 0, scalars=[ncl.Scalar("c", 0)])
    k, u = 2 * math.pi / grid.lengths[0], torch.zeros(1, *flow.state_shape, dtype=torch.float64)
    u[0, -1] = (k * grid.points()[0]).cos()
    coarse = ncl.Grid((5, 4, 3)[: grid.dimension], grid.lengths)
    means = np.diff(np.sin(k * coarse.face_positions(0))) / (k * coarse.spacing[0])
    found = SpectralStepper(flow, u).velocity("face", coarse.shape)[0, -1]
    assert found.flatten(1)[:, 0].tolist() == pytest.approx(means.tolist())


@pytest.mark.parametrize("kind", FILTERS)
def test_the_spectral_dns_keeps_a_scalars_total_under_every_filter(kind):
    flow = heated_flow(PLANE)
    stepper = SpectralStepper(flow, state(flow))
    means = (u[:, -1].mean((1, 2)) for u in (stepper.velocity(kind, (4, 3)), stepper.u))
    assert torch.allclose(*means)


def test_a_scalars_spectrum_sums_to_half_its_mean_square():
    u = state(heated_flow(DUCT))
    totals = diagnostics.scalar_spectra(u, DUCT).sum(-1)
    assert torch.allclose(totals[:, 1], volumes.mean(u[:, -1].square(), DUCT) / 2)
    assert torch.equal(ncl.spectrum(u, DUCT)[1], ncl.spectrum(u[:, :3], DUCT)[1])
