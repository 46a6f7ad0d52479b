"""Stencils with dense layers, and the gradients that the compiler derives for them."""

from functools import partial

import pytest
import torch
from comparing import INTERPRETED, assert_matches_reference, values_and_gradients
from support import channel, distance
from torch.func import functional_call

import ncl
from ncl import kernels
from ncl.kernels import dense, pack, per_cell, unpack
from ncl.kernels.compiler import triton_backend


def every_operation(precision, u, scale, first, second):
    """It reads one value twice, leaves one channel unused, and has two rounds of layers."""
    near = u[0].roll(1, 1) * u[1].roll(-2, 2) - u[1] / (u[0] * u[0] + 1)
    hidden = dense(pack([near, u[0], scale[0], u[0]]), first[:5, :], precision)
    a, b, c, *_ = unpack(hidden * hidden.relu() + hidden * 0.5, 5)
    again = dense(pack([(a * a + 1).sqrt(), b, 2.0 / (c * c + 1)]), second, precision)
    d, e = unpack(again, 2)
    return [[d * scale[1] + a, e.masked_fill(u[1] <= 0, 3), u[0].roll(3, 2)]]


FUSED = partial(per_cell, every_operation, "ieee")


def inputs_of(shape, device, dtype=torch.float32):
    scale = (1, 2, 1, shape[1], *[1] * (len(shape) - 2))
    sizes = [(2, 2, *shape), scale, (5, 4), (2, 3)]
    return [torch.randn(size, dtype=dtype, device=device) for size in sizes]


@pytest.mark.parametrize("shape", [(5, 37), (3, 2), (4, 7, 9)], ids=["2d", "tiny", "3d"])
def test_values_and_gradients_match(shape, device):
    inputs = inputs_of(shape, device)
    assert_matches_reference(FUSED, *inputs)


def test_a_block_that_marches_through_planes_matches(device, monkeypatch):
    monkeypatch.setattr(triton_backend, "_CELLS_THAT_FILL_A_GPU", 0)
    inputs = inputs_of((12, 5, 6), device)
    assert_matches_reference(FUSED, *inputs)


def test_gradients_of_the_first_and_second_order_agree_with_finite_differences():
    inputs = [x.requires_grad_() for x in inputs_of((3, 4), "cpu", torch.float64)]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(FUSED, inputs, fast_mode=True)


def test_the_count_of_threads_changes_no_bit():
    inputs, found = inputs_of((130, 140), "cpu"), []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        found.append(values_and_gradients(FUSED, *inputs))
    assert all(map(torch.equal, *found))


def as_function(grid, device, wall_stress=None, **options):
    closure = ncl.make_closure("local", ncl.NavierStokes(grid, 0.01), **options).to(device)
    weights = {name: p + 0.1 * torch.randn_like(p) for name, p in closure.named_parameters()}
    u = torch.randn(2, grid.dimension, *grid.shape, device=device)

    def force(u, *values):
        return functional_call(closure, dict(zip(weights, values, strict=True)), (u, wall_stress))

    return force, u, *weights.values()


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        pytest.param(ncl.Grid((9, 40), (1, 5)), {"channels": 5}, id="plane"),
        pytest.param(channel((4, 9, 6), (3, 2, 1), 2), {}, id="channel"),
        pytest.param(
            ncl.Grid((5, 8), walls=True),
            {"backscatter": "modelled_walls", "wall_stress": torch.zeros(2, 2, 5, 2)},
            id="a second network",
        ),
    ],
)
def test_local_matches(grid, options, device):
    assert_matches_reference(*as_function(grid, device, **options))


@pytest.mark.gpu
@pytest.mark.skipif(INTERPRETED, reason="the interpreter does not round")
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 3e-3), ("bfloat16", 2e-2)])
def test_local_on_tensor_cores_is_near_the_reference_and_repeats(precision, tolerance):
    torch.backends.cudnn.allow_tf32 = True
    force, *inputs = as_function(ncl.Grid((64, 72, 60)), "cuda", network_precision=precision)
    first, second = (values_and_gradients(force, *inputs) for _ in range(2))
    with kernels.reference_path():
        truths = values_and_gradients(force, *(x.double() for x in inputs))
    assert all(map(torch.equal, first, second))
    assert 1e-6 < distance(first[0], truths[0]) < tolerance
    # Rounding opens or shuts a few gates, which a gradient feels more.
    assert max(map(distance, first, truths)) < 10 * tolerance


def without_layers(_, u, scale):
    mixed = (u[0].roll(1, 3) * scale[0]).exp() + (u[1].roll(-1, 1) * u[1] + 9).relu().log()
    return [[mixed, mixed.roll(2, 3) * u[0]]]


def test_gradients_match_where_a_thread_has_several_cells(device, monkeypatch):
    monkeypatch.setattr(triton_backend, "_CELLS_THAT_FILL_A_GPU", 0)
    u, scale, *_ = inputs_of((3, 5, 8), device)
    assert_matches_reference(partial(per_cell, without_layers, None), u.tanh(), scale)
