"""Training a closure to damp grid-scale noise."""

import pytest
import torch
from experiments import compute, output, result, smoke
from support import distance, forced_flow, noise, solenoidal

import ncl
from ncl.learning.noise import NoiseDamping, damping, patchy_noise
from ncl.store.trajectory import Trajectory

GRIDS = [ncl.Grid((20, 12), (3.0, 1.0)), ncl.Grid((10, 6, 9), (1.0, 2.0, 0.5))]
each_grid = pytest.mark.parametrize("grid", GRIDS, ids=["2d", "3d"])


@each_grid
def test_the_damping_drains_the_noise_and_conserves_momentum(grid):
    u = solenoidal(grid)
    added = patchy_noise(u, 0, 0)
    force = damping(u, added, grid)
    assert ((force * added).flatten(1).sum(1) < 0).all()
    assert force.flatten(2).sum(2).abs().max() < 1e-12 * force.abs().sum()
    assert distance(damping(3 * u + 5, 3 * added, grid), 9 * force) < 1e-12


@each_grid
def test_the_noise_depends_on_the_seed_and_the_iteration_alone(grid):
    u = noise(grid)
    drawn = patchy_noise(u, 1, 2)
    assert (drawn.shape, drawn.dtype) == (u.shape, u.dtype)
    assert torch.equal(drawn, patchy_noise(2 * u, 1, 2))
    assert not any(torch.equal(drawn, patchy_noise(u, *other)) for other in [(0, 2), (1, 3)])


@each_grid
@pytest.mark.parametrize("windows", [False, True])
def test_the_loss_grows_with_the_distance_from_the_damping(grid, windows):
    flow, u = forced_flow(grid), solenoidal(grid)
    fields = torch.stack([u, 2 * u], 1) if windows else u

    def factor(gain):
        def closure(both):
            noisy, clean = both.chunk(2)
            return torch.cat([gain * damping(clean, noisy - clean, grid) + u, u])

        term = NoiseDamping(closure, flow, 0.5)
        return term.loss(torch.Tensor.norm, *term.batch(lambda _: [fields], 0, 0)) / fields.norm()

    assert [factor(gain).item() for gain in (1, 0, -1)] == pytest.approx([1, 2, 5])


def test_a_flow_at_rest_adds_nothing_to_the_loss():
    rest, gain = torch.zeros(2, 2, 20, 12), torch.ones((), requires_grad=True)
    term = NoiseDamping(lambda u: gain * u, forced_flow(GRIDS[0]), 1)
    error = term.error(rest, patchy_noise(rest, 0, 0))
    assert (error, *torch.autograd.grad(error, gain)) == (0, 0)


@pytest.mark.parametrize("stage", ["prior", "posterior"])
@pytest.mark.slow
def test_a_closure_trained_with_noise_answers_it_better(stage, device, cached):
    def error(amplitude):
        stages = {"prior": {"iterations": 0}, "posterior": {"iterations": 0, "unroll": 1}}
        stages[stage].update(iterations=40, optimizer="muon", learning_rate=0.02, noise=amplitude)
        model = {"name": "stress", "closure": "stress", "options": {"channels": 8, "blocks": 1}}
        seed = int(device.type == "cuda")
        config = smoke(device=device.type, training_seeds=seed, models=[model], **stages)
        experiment = compute(config, stage)
        assert result(experiment, stage, "stress", "record")["cuda_graph"] == bool(seed)
        data = Trajectory(output(experiment, "filter", "16x16_face_valid") / "data.zarr")
        u = torch.from_numpy(data.read("u", slice(None)))
        flow = ncl.NavierStokes(ncl.Grid(u.shape[2:]), 0)
        term = NoiseDamping(ncl.load_closure(output(experiment, stage)), flow, 1)
        return term.error(u, patchy_noise(u, 7, 0))

    assert error(1) < 0.8 * error(0)
