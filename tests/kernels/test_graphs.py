"""A CUDA graph gives the bits of kernels that run one at a time."""

from functools import partial

import pytest
import torch

import ncl
from benchmarks.measuring import SAVE_INTERVAL, published_flow, windows_of
from ncl.config.training import Posterior
from ncl.kernels.graphs import Graphed
from ncl.learning.losses import posterior_loss
from ncl.learning.objective import Objective

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize(
    ("name", "size", "gradient"),
    [("cnn", 64, "direct"), ("cnn", 256, "direct"), ("stress", 128, "checkpointed")],
)
def test_a_replayed_gradient_is_the_plain_one(name, size, gradient):
    flow, training = (
        published_flow((size, size)),
        Posterior(unroll=2, substeps=5, gradient=gradient),
    )
    closure = ncl.make_closure(name, flow, network_precision="bfloat16").to(CUDA)
    objective = Objective(
        closure, partial(posterior_loss, ncl.LES(flow, closure), flow.grid, training)
    )
    graphed, windows = Graphed(objective, CUDA), windows_of(flow, 5, 2, CUDA)
    intervals = windows.new_full((5, 2), SAVE_INTERVAL)
    for turn in range(8):
        # Each replay has other numbers, so that a read which comes too early finds wrong ones.
        batch = (windows * (1 - turn / 20), intervals)
        expected = objective(*batch)[1]
        assert any(part.any() for part in expected)
        assert all(map(torch.equal, graphed(*batch)[1], expected))
    assert graphed.captured


def test_a_gradient_of_the_input_alone_can_be_captured():
    flow = published_flow((256, 256))
    closure = ncl.make_closure("cnn", flow).to(CUDA)

    def gradient(u):
        u = u.detach().requires_grad_()
        return torch.autograd.grad(closure(u).square().sum(), u)[0]

    graphed = Graphed(gradient, CUDA)
    for _ in range(4):
        u = torch.randn(4, 2, 256, 256, device=CUDA)
        assert torch.equal(graphed(u), gradient(u))
    assert graphed.captured
