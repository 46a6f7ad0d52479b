"""Fast paths on other cards and under other switches, by compiling for those targets."""

import functools
import subprocess
import sys

import pytest
import torch
from support import ROOT, triton_source

import ncl
from ncl import kernels
from ncl.kernels.compiler import backends, triton_backend

# Backend, architecture, threads per warp, reported capability, and kB of shared memory.
CARDS = {
    "H100": ("cuda", 90, 32, (9, 0), 227),
    "T4": ("cuda", 75, 32, (7, 5), 64),
    "A10": ("cuda", 86, 32, (8, 6), 99),
    "MI250": ("hip", "gfx90a", 64, (9, 0), 64),
    "MI300": ("hip", "gfx942", 64, (9, 4), 64),
    "RX7900": ("hip", "gfx1100", 32, (11, 0), 64),
}


def launches_on(card, size, monkeypatch, gated=False, dtype=torch.float32, channels=(64, 64)):
    """The kernels and arguments of a wide layer's two passes, on a pretended card."""
    pytest.importorskip("triton")
    from ncl.kernels.layers import convolution_launch as launch

    class Recorder:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, blocks):
            names = self.kernel.arg_names
            return lambda *first, **rest: found.append(
                (self.kernel, dict(zip(names, first, strict=False), **rest))
            )

    found, (backend, *_, capability, _) = [], CARDS[card]
    with monkeypatch.context() as patch:
        for name in ("correlate", "march", "gate_gradient", "weight_gradient"):
            patch.setattr(launch, name, Recorder(getattr(launch, name)))
        patch.setattr(torch.version, "hip", "7.0" if backend == "hip" else None)
        patch.setattr("ncl.kernels.compiler.hopper._generation", lambda _: capability[0])
        patch.setattr(torch.cuda, "device_of", lambda _: torch.no_grad())
        patch.setattr(torch.Tensor, "is_cuda", True)
        torch.backends.cudnn.allow_tf32 = True
        x = torch.empty(1, channels[0], size, size, dtype=dtype)
        weight = x.new_empty(channels[1] * (1 + gated), 3, 3, channels[0])
        layer = kernels.Layer(weight, x.new_empty(len(weight)), "gated" if gated else "tanh")
        y, pair = launch.forward(x, layer, gated)
        pushed, _ = launch.backward(x, pair, weight, y, "identity")
        launch.sum_products(
            [x, x], [pushed, pushed], layer, torch.empty(4, 2 * weight.numel()), False
        )
    return found


@pytest.mark.parametrize(
    ("size", "tile"), [(64, (64, 64, 4, 3)), (128, (64, 64, 4, 1)), (272, (256, 32, 8, 3))]
)
def test_hopper_gets_its_tuned_tiles_and_tensor_cores(size, tile, monkeypatch):
    keys = ("BLOCK_PIXELS", "BLOCK_DEPTH", "num_warps", "num_stages", "PRECISION")
    chosen = [tuple(map(given.get, keys)) for _, given in launches_on("H100", size, monkeypatch)]
    assert chosen == [(*tile, "tf32"), (*tile, "tf32"), (32, 32, 2, 2, "tf32")]


@pytest.mark.parametrize("card", ["MI250", "MI300", "RX7900"])
def test_amd_cards_are_not_taken_for_hopper(card, monkeypatch):
    for _, given in launches_on(card, 64, monkeypatch):
        assert (given["num_stages"], given["PRECISION"]) == (1, "ieee")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("card", CARDS)
def test_only_bfloat16_on_hopper_takes_the_cards_own_tanh(card, dtype, monkeypatch):
    forward, backward, _ = (given for _, given in launches_on(card, 64, monkeypatch, dtype=dtype))
    is_rough = (card, dtype) == ("H100", torch.bfloat16)
    assert forward["ACTIVATION"] == ("rough_tanh" if is_rough else "tanh")
    assert backward["ACTIVATION"] == "identity"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "size", "layer"),
    [
        *((card, size, {}) for card in CARDS for size in (64, 272)),
        *((card, 272, {"gated": True}) for card in CARDS),
        *(
            ("H100", size, {"dtype": torch.bfloat16, "channels": channels})
            for size in (64, 272)
            for channels in ((2, 64), (24, 24), (64, 2))
        ),
    ],
)
def test_convolutions_compile_for_other_cards_and_fit_them(
    card, size, layer, monkeypatch, tmp_path
):
    launches = launches_on(card, size, monkeypatch, **layer)
    import triton
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    *target, _, kilobytes = CARDS[card]
    for kernel, given in launches:
        options = {name: given.pop(name) for name in ("num_warps", "num_stages") if name in given}
        tuples = {name: value[0] for name, value in given.items() if isinstance(value, tuple)}
        given.update(tuples)
        sizes = {name: value for name, value in given.items() if not torch.is_tensor(value)}
        halves = [name for name in given.keys() - sizes if given[name].itemsize == 2]
        source = triton_source(kernel, sizes, halves=halves, tuples=tuples)
        compiled = triton.compile(source, target=GPUTarget(*target), options=options)
        assert compiled.metadata.shared <= 1024 * kilobytes


def signature_of(kernel, of_arrays):
    return {each.name: each.annotation_type or of_arrays for each in kernel.function.params}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("walls", [False, True])
def test_a_new_viscosity_or_box_needs_no_new_kernel(walls, dtype, monkeypatch):
    pytest.importorskip("triton")
    functions = []

    class Spy(triton_backend.Kernel):
        def __call__(self, inputs, outputs):
            functions[-1].append(self.function)
            numbers = [each for each in self.function.params if each.name.startswith("k")]
            assert {each.annotation_type for each in numbers} <= {f"fp{8 * dtype.itemsize}"}

    def compiled(stencil, setting, shapes, real, device):
        return Spy(functools.partial(stencil, setting), shapes, real), []

    monkeypatch.setattr(backends, "_compile", compiled)
    for viscosity, side in ((1e-3, 1.1), (7e-5, 2.3)):
        functions.append([])
        grid = ncl.Grid((6, 10, 4), (side, 1.7, 0.9), walls)
        flow = ncl.NavierStokes(grid, viscosity, scalars=[ncl.Scalar("T", 1.3 * viscosity)])
        les = ncl.LES(flow, ncl.make_closure("smagorinsky", flow), "equilibrium" if walls else None)
        with torch.no_grad():
            ncl.advance(les, torch.ones(1, *flow.state_shape, dtype=dtype), 1e-3)
    assert len(set(functions[0])) >= 5
    assert all(first is second for first, second in zip(*functions, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["smagorinsky", "dynamic_smagorinsky", "wale"])
def test_classical_closures_compile_for_hopper(name, dtype, monkeypatch, tmp_path):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    binaries = []

    def compile_too(stencil, setting, *inputs):
        shapes = [tensor.shape for tensor in inputs]
        kernel = triton_backend.Kernel(functools.partial(stencil, setting), shapes, dtype)
        signature = signature_of(kernel, f"*fp{8 * dtype.itemsize}")
        source = triton.compiler.ASTSource(kernel.function, signature)
        compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1})
        binaries.append(compiled.asm["cubin"])
        return backends.run_reference(stencil, setting, *inputs)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(backends, "run", compile_too)
    grid = ncl.Grid((4, 6, 5), walls=True)
    with torch.no_grad():
        ncl.make_closure(name, ncl.NavierStokes(grid, 0.1))(ncl.channel_start(grid, dtype=dtype))
    assert len(binaries) >= 2
    assert all(binaries)


@pytest.mark.slow
@pytest.mark.parametrize("card", ["H100", "A10", "MI300"])
def test_local_and_its_gradients_compile_for_other_cards(card, monkeypatch, tmp_path):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    (*target, _, kilobytes), shared = CARDS[card], []

    def compile_only(stencil, setting, *inputs, dtype=None):
        shapes = [tensor.shape for tensor in inputs]
        kernel = triton_backend.Kernel(functools.partial(stencil, setting), shapes, torch.float32)
        signature = signature_of(kernel, "*fp32")
        source = triton.compiler.ASTSource(kernel.function, signature)
        shared.append(triton.compile(source, GPUTarget(*target), kernel.options).metadata.shared)
        return [torch.zeros(shape) for shape in kernel.outputs]

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("ncl.kernels.layers.per_cell.run", compile_only)
    monkeypatch.setattr("ncl.closures.local.product_precision", lambda _: "bfloat16")
    flow = ncl.NavierStokes(ncl.Grid((4, 128), walls=True), 0.1)
    ncl.make_closure("local", flow)(torch.ones(1, 2, 4, 128)).sum().backward()
    assert len(shared) == 3
    assert max(shared) <= 1024 * kilobytes


_SWITCHES = """
import os, torch
from ncl import kernels
from ncl.kernels.layers.precision import rounds_for_tensor_cores
from torch.backends import cudnn

def state():
    try:
        older = cudnn.allow_tf32
    except RuntimeError:
        older = None
    return older, [x.fp32_precision for x in (torch.backends, cudnn, cudnn.conv, cudnn.rnn)]

cases = [("pass", True), ("cudnn.allow_tf32 = False", False), ("cudnn.allow_tf32 = True", True)]
cases += [("cudnn.conv.fp32_precision = 'ieee'", False)]
cases += [("cudnn.rnn.fp32_precision = 'ieee'", True)]
cases += [(f"cudnn.allow_tf32 = False; {owner}.fp32_precision = '{value}'", value == "tf32")
          for owner in ("torch.backends", "cudnn", "cudnn.conv") for value in ("tf32", "ieee")]
for statement, rounds in cases:
    # Some of torch's switches cannot be put back, so each case gets a process.
    if os.fork() == 0:
        exec(statement)
        before = state()
        assert rounds_for_tensor_cores() == rounds, statement
        try:
            with kernels.exact_convolutions():
                assert cudnn.conv.fp32_precision != "tf32", statement
                assert "fp32_precision" in statement or not cudnn.allow_tf32, statement
                raise KeyError
        except KeyError:
            assert state() == before, statement
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_rounding_is_read_and_restored_under_both_of_torchs_interfaces():
    result = subprocess.run(
        [sys.executable, "-c", _SWITCHES], capture_output=True, text=True, cwd=ROOT
    )
    assert result.returncode == 0, result.stderr
