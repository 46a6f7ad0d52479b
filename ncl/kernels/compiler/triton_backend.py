"""Compiles a traced stencil to a Triton kernel.

A thread owns one cell in each of several rows along the first axis, so that neighbouring
rows share their loads in registers.
"""

import importlib.util
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ncl.kernels.compiler.assembler import guard_assembler
from ncl.kernels.compiler.cache import cache_folder, cached_file, is_writable
from ncl.kernels.compiler.trace import Access, Program, Shape, trace

NAME = "triton"
# Below this many cells, more rows per thread would leave multiprocessors idle.
_CELLS_THAT_FILL_A_GPU = 2**19
# Rows per thread and threads per block, by dimension and bytes per number.
TILES = {(2, 4): (4, 256), (2, 8): (8, 128), (3, 4): (2, 128), (3, 8): (1, 128)}


def set_up() -> None:
    from triton import knobs

    if not is_writable(Path(knobs.cache.dir)):
        knobs.cache.dir = str(cache_folder() / "triton")
    if not torch.version.hip:
        guard_assembler()


def _source(program: Program, rows: int, block: int, real: str) -> str:
    _, _, first, *others = program.inputs[0]
    plane = math.prod(others)
    blocks = math.ceil(plane / block)
    indices: dict[str, str] = {}

    def named(expression: str) -> str:
        return indices.setdefault(expression, f"x{len(indices)}")

    def address(name: str, shapes: Sequence[Shape], access: Access) -> str:
        shape = shapes[access.array]
        # The start of a plane may pass 2^31 elements, so it is 64-bit; an offset inside is not.
        start = f"{'b' if shape[0] > 1 else 'b * 0'} * {shape[1]} + {access.component}"
        inside = "cell * 0"
        for axis, (offset, n) in enumerate(zip(access.offset, shape[2:], strict=True)):
            if n == 1:
                continue
            moved = f"i{axis} + {offset % n}"
            index = (
                named(f"tl.where({moved} < {n}, {moved}, {moved} - {n})") if offset else f"i{axis}"
            )
            if axis == 0:
                start = f"({start}) * {n} + {index}"
            else:
                inside = f"({inside}) * {n} + {index}"
        start = named(f"{name}{access.array} + ({start}) * {math.prod(shape[3:])}")
        return start if math.prod(shape[2:]) == 1 and name == "in" else f"{start} + {named(inside)}"

    mask = f", mask=cell < {plane}" if plane % block else ""
    work = [f"{v} = tl.load({address('in', program.inputs, a)})" for a, v in program.loads.items()]
    work += [
        f"{name} = {value.format(sqrt='tl.sqrt', where='tl.where')}"
        for value, name in program.arithmetic.items()
    ]
    work += [
        f"tl.store({address('out', program.outputs, a)}, {v}{mask})"
        for a, v in program.stores.items()
    ]
    lines = [
        # Last to first: the transforms on either side run first to last, so each kernel starts
        # on the rows that the one before it has just left in the cache.
        "block = tl.num_programs(0) - 1 - tl.program_id(0)",
        f"cell = block % {blocks} * {block} + tl.arange(0, {block})",
        f"i0 = block // {blocks} % {first // rows} * {rows}",
        f"b = (block // {blocks * (first // rows)}).to(tl.int64)",
        *(f"i{a + 1} = cell // {math.prod(others[a + 1 :])} % {n}" for a, n in enumerate(others)),
        *(f"c{i} = tl.full([], {value!r}, tl.{real})" for i, value in enumerate(program.constants)),
        *(f"{name} = {expression}" for expression, name in indices.items()),
        *work,
    ]
    arrays = [f"in{i}" for i in range(len(program.inputs))]
    arrays += [f"out{i}" for i in range(len(program.outputs))]
    header = "import triton\nimport triton.language as tl\n\n@triton.jit\n"
    return f"{header}def stencil({', '.join(arrays)}):\n    " + "\n    ".join(lines) + "\n"


def _load(source: str) -> Any:
    # Triton reads a kernel's source from its file.
    path = cached_file(source, ".py", lambda draft: draft.write_text(source))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.stencil


class Kernel:
    def __init__(
        self, stencil: Callable[..., Any], shapes: Sequence[Shape], dtype: torch.dtype
    ) -> None:
        batch, _, first, *others = shapes[0]
        plane = math.prod(others)
        rows, block = TILES[1 + len(others), dtype.itemsize]
        rows = math.gcd(rows, first) if batch * first * plane >= _CELLS_THAT_FILL_A_GPU else 1
        block = min(block, max(32, 1 << (plane - 1).bit_length()))
        program = trace(stencil, shapes, dtype, rows)
        self.outputs, self.tables = program.outputs, program.tables
        self.function = _load(_source(program, rows, block, f"float{8 * dtype.itemsize}"))
        self._blocks = batch * (first // rows) * math.ceil(plane / block)
        self._warps = block // 32

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        with torch.cuda.device_of(inputs[0]):
            self.function[(self._blocks,)](*inputs, *outputs, num_warps=self._warps)
