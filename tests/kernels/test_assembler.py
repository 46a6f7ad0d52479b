"""Compiles for a Hopper GPU, which needs none, and reads the machine code."""

import operator
import random
import re

import pytest
import torch
from support import triton_source

from ncl.kernels.compiler.assembler import guard_assembler, keep_patches_cached, unpack_additions
from ncl.kernels.compiler.coalescing import coalescing
from ncl.kernels.compiler.triton_backend import Kernel

triton = pytest.importorskip("triton")
SIZES = {
    "ACTIVATION": "tanh", "TRANSPOSED": False, "N0": 1, "N1": 12, "N2": 7, "PLANES": 1,
    "OTHERS": 16, "WIDE": 4, "HUGE": False, "PRECISION": "ieee", "BLOCK_PIXELS": 64,
    "BLOCK_DEPTH": 64, "BLOCK_OTHERS": 16, "skip": None, "pair": None,
    "weight_scale": None, "scales": None,
}  # fmt: skip


def test_the_replacement_adds_each_half_by_itself():
    operations = {"add": operator.add, "and": operator.and_, "or": operator.or_}
    program = unpack_additions("\tadd.s16x2 \t%r1, %r1, %r2;")
    lines = re.findall(r"(\w+)\.[sb]32 (\S+), (\S+), (\S+);", program)
    draw = random.Random(0)
    for _ in range(200):
        low, high, other_low, other_high = (draw.randrange(2**16) for _ in range(4))
        values = {"%r1": high << 16 | low, "%r2": other_high << 16 | other_low}
        for name, target, *sources in lines:
            numbers = (values[s] if s in values else int(s) for s in sources)
            values[target] = operations[name](*numbers) % 2**32
        assert divmod(values["%r1"], 2**16) == (
            (high + other_high) % 2**16,
            (low + other_low) % 2**16,
        )


@pytest.mark.slow
def test_no_packed_addition_reaches_the_machine_code(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from ncl.kernels.layers.convolution_kernels import correlate

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    guard_assembler()
    met = 0
    for channels, width in [(8, 3), (16, 3), (4, 5), (8, 5)]:
        sizes = {**SIZES, "WIDTH": width, "CHANNELS": channels}
        source = triton_source(correlate, sizes, integers=["pixels"])
        code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
        met += "add.s16x2" in code["ptx"]
        assert "FFMA" in code["sass"]
        assert "VIADD.16x2" not in code["sass"]
    assert met, "no case makes the instruction any more, so this test checks nothing"


@pytest.mark.parametrize("cells", [32, 128])
def test_the_search_for_wide_loads_is_left_out_only_where_it_changes_nothing(
    cells, tmp_path, monkeypatch
):
    from triton.backends.compiler import GPUTarget

    def stencil(u):
        return [[u[0].roll(1, 1) * u[1].roll(-1, 3) - u[0]]]

    kernel, codes = Kernel(stencil, [(1, 2, cells, cells, cells)], torch.float32), set()
    for is_wanted in (True, False):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / str(is_wanted)))
        with coalescing(is_wanted):
            source = triton_source(kernel.function, {})
            codes.add(triton.compile(source, GPUTarget("cuda", 90, 32), kernel.options).asm["ptx"])
    assert (len(codes) == 2) == kernel.has_runs == (cells == 128)


@pytest.mark.slow
def test_a_convolutions_pipelined_loads_pass_through_the_first_cache(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from ncl.kernels.layers.convolution_kernels import correlate

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    guard_assembler()
    sizes = {**SIZES, "WIDTH": 3, "CHANNELS": 16, "ACTIVATION": "rough_tanh"}
    source = triton_source(correlate, sizes, ["pixels"], halves=correlate.arg_names)
    code = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_stages": 3}).asm
    assert "cp.async.cg" in code["ptx"]
    assert "LDGSTS" in code["sass"]
    assert "BYPASS" not in code["sass"]
    assert "MUFU.TANH" in code["sass"]
    anothers = code["ptx"].replace("correlate", "matmul")
    assert keep_patches_cached(anothers) == anothers
