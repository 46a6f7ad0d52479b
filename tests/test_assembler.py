"""Compiles for a Hopper GPU, which needs none, and reads the machine code."""

import operator
import random
import re

import pytest
from support import triton_source

from ncl.kernels.compiler.assembler import guard_assembler, unpack_additions

triton = pytest.importorskip("triton")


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
        sizes = {
            "ACTIVATION": "tanh", "TRANSPOSED": False, "N0": 1, "N1": 12, "N2": 7,
            "WIDTH": width, "PLANES": 1, "CHANNELS": channels, "OTHERS": 16, "WIDE": 4,
            "HUGE": False, "PRECISION": "ieee", "BLOCK_PIXELS": 64, "BLOCK_DEPTH": 64,
            "BLOCK_OTHERS": 16, "skip": None, "pair": None,
        }  # fmt: skip
        source = triton_source(correlate, sizes, integers=["pixels"])
        code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
        met += "add.s16x2" in code["ptx"]
        assert "FFMA" in code["sass"]
        assert "VIADD.16x2" not in code["sass"]
    assert met, "no case makes the instruction any more, so this test checks nothing"
