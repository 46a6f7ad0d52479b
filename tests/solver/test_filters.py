import math
from itertools import product

import pytest
import torch
from support import channel, distance, each_channel, noise, solenoidal
from test_solver import face_coordinates

import ncl
from ncl.solver.diagnostics import bulk_velocity, relative_divergence
from ncl.solver.filters import FILTERS

PAIRS = [((24, 18), (6, 6)), ((12, 8, 18), (4, 4, 3))]
each_pair = pytest.mark.parametrize(("fine", "coarse"), PAIRS, ids=["2d", "3d"])
LENGTHS = (3.0, 0.7, 1.3)


@each_pair
def test_face_averages_stay_divergence_free_and_volume_averages_do_not(fine, coarse):
    u, grid = (
        solenoidal(ncl.Grid(fine, LENGTHS[: len(fine)])),
        ncl.Grid(coarse, LENGTHS[: len(fine)]),
    )
    assert relative_divergence(ncl.face_average(u, coarse), grid).max() < 1e-14
    assert relative_divergence(ncl.volume_average(u, coarse), grid).min() > 0.01


def test_face_averages_compose():
    u = noise(ncl.Grid((24, 36)))
    assert (
        distance(
            ncl.face_average(ncl.face_average(u, (12, 12)), (4, 6)), ncl.face_average(u, (4, 6))
        )
        < 1e-14
    )


@each_pair
@pytest.mark.parametrize("kind", ["face", "volume"])
def test_averages_match_their_definition_cell_by_cell(fine, coarse, kind):
    u = noise(ncl.Grid(fine), batch=1)
    filtered = FILTERS[kind](u, coarse)
    for component, *cell in product(range(len(fine)), *map(range, coarse)):
        block = u[0, component]
        for axis, (index, n, m) in enumerate(zip(cell, fine, coarse, strict=True)):
            ratio = n // m
            face, reach = (index + 1) * ratio - 1, ratio // 2 if kind == "volume" else 0
            first, last = (
                (face - reach, face + reach) if axis == component else (index * ratio, face)
            )
            block = block.index_select(axis, torch.arange(first, last + 1) % n)
        assert filtered[0, component, *cell] == pytest.approx(block.mean().item())


@pytest.mark.parametrize("kind", ["gaussian", "spectral"])
@pytest.mark.parametrize("waves", [(0, 0), (2, 1), (1, 5)])
def test_fourier_filters_scale_each_wave_by_their_gain(kind, waves):
    def field(shape):
        places = (face_coordinates(ncl.Grid(shape), component) for component in (0, 1))
        return torch.stack(
            [(2 * math.pi * (waves[0] * x + waves[1] * y) + 1).sin() for x, y in places]
        )[None]

    widths = (2 * math.pi * waves[0] / 6, 2 * math.pi * waves[1] / 8)
    gain = math.exp(-sum(w**2 for w in widths) / 24) if kind == "gaussian" else waves[1] < 4
    assert torch.allclose(FILTERS[kind](field((18, 32)), (6, 8)), gain * field((6, 8)), atol=1e-13)


@each_channel
def test_face_averages_between_walls_keep_the_flux_and_stay_divergence_free(grid, device):
    faces = [grid.faces[j] for j in (0, 1, 4, 6, -1)]
    coarse = ncl.Grid((3, 4, 1)[: grid.dimension], grid.lengths, walls=True, faces=faces)
    u = solenoidal(grid, device=device)
    filtered = ncl.face_average(u, coarse, grid)
    assert relative_divergence(filtered, coarse).max() < 1e-14
    for v in (filtered, ncl.volume_average(u, coarse, grid)):
        assert distance(bulk_velocity(v, coarse), bulk_velocity(u, grid)) < 1e-13
        assert not v[:, 1, :, -1].any()


@pytest.mark.parametrize("kind", ["face", "volume"])
def test_averages_between_walls_are_integrals(kind):
    grid = channel((4, 240, 6), (1.0, 2.0, 3.0), 2.0)
    coarse, u = grid.coarsened((2, 6, 2)), 0 * noise(grid, batch=1)
    for axis in grid.axes:
        u[0, axis] = (math.pi * grid.points(axis)[1]).sin()
    filtered = FILTERS[kind](u, coarse.shape, grid)[0, :, 0, :, 0]

    def means(ends):
        return -(math.pi * ends).cos().diff() / (math.pi * ends.diff())

    faces, centres = torch.tensor(coarse.faces).double(), coarse.points()[1].flatten()
    normal = (math.pi * faces[1:-1]).sin() if kind == "face" else means(centres)
    assert distance(filtered[::2], means(faces).expand(2, -1)) < 3e-4
    assert distance(filtered[1, :-1], normal) < 3e-4
