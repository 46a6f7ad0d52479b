"""Compiles a traced stencil to a Triton kernel.

A thread owns a patch of cells, so that neighbours share their loads in registers. Along the last
axis, it loads and stores its cells together. With dense layers, a thread has one cell at a time,
and its block marches along the first axis, so that it loads the weights only once.
Sizes are compiled in, and coefficients are arguments, so a new viscosity needs no new kernel.
"""

import importlib.util
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ncl.kernels.compiler import triton_dense
from ncl.kernels.compiler.assembler import guard_assembler
from ncl.kernels.compiler.cache import cache_folder, is_writable, load_cached
from ncl.kernels.compiler.coalescing import coalescing
from ncl.kernels.compiler.dense import in_rounds
from ncl.kernels.compiler.failures import tried_twice
from ncl.kernels.compiler.trace import Access, Program, Shape, holds_weights, trace

NAME = "triton"
# Below this many cells, more rows per thread would leave multiprocessors idle.
_CELLS_THAT_FILL_A_GPU = 2**19
# A thread's patch and the threads per block, by dimension and bytes per number.
TILES = {
    (2, 4): ([4, 1], 256),
    (2, 8): ([8, 1], 128),
    (3, 4): ([1, 1, 4], 128),
    (3, 8): ([1, 1, 1], 128),
}
# On a 3D grid of so many cells in float32, two planes share the loads of a stencil's own tables.
_TWO_PLANES, _CELLS_FOR_TWO_PLANES = ([2, 1, 4], 64), 2**24
# With more operations for one plane, two would not fit a thread's registers.
_MOST_OPERATIONS = 1600
# With dense layers: the most planes that a block marches through, and its threads.
MARCH = (8, 128)
# With so many registers for a thread, three such blocks fit on a multiprocessor.
_MARCHING_REGISTERS = 168
_RUN = 32
# The compiler can simplify with these numbers, so they stay in the source.
_LITERALS = (0, 1, -1, 0.5, 2)
_HEADER = """
import triton
import triton.language as tl

@triton.jit
def apart(run):
    if run.shape[1] == 2:
        cells = tl.split(run)
    else:
        even, odd = tl.split(tl.reshape(run, (run.shape[0], 2, 2)))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        cells = first, second, third, fourth
    return cells

@triton.jit
def together(cells):
    if len(cells) == 2:
        run = tl.join(cells[0], cells[1])
    else:
        run = tl.join(tl.join(cells[0], cells[2]), tl.join(cells[1], cells[3]))
        run = tl.reshape(run, (run.shape[0], 4))
    return run

@triton.jit
"""


def set_up() -> None:
    from triton import knobs

    if not is_writable(Path(knobs.cache.dir)):
        knobs.cache.dir = str(cache_folder() / "triton")
    if not torch.version.hip:
        guard_assembler()


def _places(sizes: Sequence[int], block: int) -> list[str]:
    """A thread's place in a plane. A block takes a short run of several rows, which share loads."""
    if len(sizes) == 1:
        return [f"cell % {sizes[0]}"]
    rows, columns = sizes
    run = _RUN if columns % _RUN == 0 else columns
    tall = math.gcd(rows, max(1, block // run))
    return [
        f"cell // {columns * tall} % {rows // tall} * {tall} + cell // {run} % {tall}",
        f"cell // {run * tall} % {columns // run} * {run} + cell % {run}",
    ]


def _arguments(program: Program) -> dict[str, float]:
    constants = enumerate(program.constants)
    return {f"k{index}": value for index, value in constants if value not in _LITERALS}


def _source(program: Program, patch: Sequence[int], turns: int, block: int, real: str) -> str:
    first, *others = (n // size for n, size in zip(program.inputs[0][2:], patch, strict=True))
    first, plane = first // turns, math.prod(others)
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

    def whole_run(access: Access, known: Mapping[Access, str]) -> list[str]:
        """The variables of a thread's cells along the last axis, if it has several, and all."""
        *leading, last = access.offset
        run = (access._replace(offset=(*leading, k)) for k in range(width))
        names = [known[each] for each in run if each in known]
        return names if 0 <= last < width == len(names) > 1 else []

    width, work = patch[-1], []
    along = f"[:, None] + tl.arange(0, {width})"
    for access, name in program.loads.items():
        if not (run := whole_run(access, program.loads)):
            work.append(f"{name} = tl.load({address('in', program.inputs, access)}).to(tl.{real})")
        elif name == run[0]:
            place = address("in", program.inputs, access)
            work.append(f"{', '.join(run)} = apart(tl.load(({place}){along}).to(tl.{real}))")
    for operations in in_rounds(program):
        for operation, name in operations.items():
            work += triton_dense.lines(program, operation, name, block)
    for access, name in program.stores.items():
        place, run = address("out", program.outputs, access), whole_run(access, program.stores)
        mask = f", mask=cell{'[:, None]' * bool(run)} < {plane}" if plane % block else ""
        if not run:
            work.append(f"tl.store({place}, {name}{mask})")
        elif access.offset[-1] == 0:
            # A constant, such as a gradient that is zero, has no shape of its own.
            cells = ", ".join(f"tl.broadcast_to({each}, ({block},))" for each in run)
            work.append(f"tl.store(({place}){along}, together(({cells})){mask})")
    work[:0] = [f"{name} = {expression}" for expression, name in indices.items()]
    if program.matrices:
        work = triton_dense.march(program, work, turns, is_inside=f"cell < {plane}")
    lines = [
        # Last to first: the transforms on either side run first to last, so each kernel starts
        # on the rows that the one before it has just left in the cache.
        "block = tl.num_programs(0) - 1 - tl.program_id(0)",
        f"cell = block % {blocks} * {block} + tl.arange(0, {block})",
        f"i0 = block // {blocks} % {first} * {patch[0] * turns}",
        f"b = (block // {blocks * first}).to(tl.int64)",
        *(f"i{a} = ({place}) * {patch[a]}" for a, place in enumerate(_places(others, block), 1)),
        *(
            f"c{i} = tl.full([], {value if value in _LITERALS else f'k{i}'}, tl.{real})"
            for i, value in enumerate(program.constants)
        ),
        *work,
    ]
    names = [*program.array_names(), *(f"{name}: tl.{real}" for name in _arguments(program))]
    return f"{_HEADER}def stencil({', '.join(names)}):\n    " + "\n    ".join(lines) + "\n"


def _import_stencil(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.stencil


@cache
def _load(source: str) -> Any:
    # Triton reads a kernel's source from its file.
    return load_cached(source, ".py", source.encode, _import_stencil)


def _tile(
    stencil: Callable[..., Any], shapes: Sequence[Shape], dtype: torch.dtype
) -> tuple[list[int], int]:
    grid = shapes[0][2:]
    patch, block = TILES[len(grid), dtype.itemsize]
    if (len(grid), dtype.itemsize) == (3, 4) and math.prod(grid) >= _CELLS_FOR_TWO_PLANES:
        program = trace(stencil, shapes, dtype, patch)
        if program.tables and len(program.arithmetic) <= _MOST_OPERATIONS:
            return _TWO_PLANES
    return patch, block


class Kernel:
    def __init__(
        self, stencil: Callable[..., Any], shapes: Sequence[Shape], dtype: torch.dtype
    ) -> None:
        batch, _, *grid = shapes[0]
        is_large = batch * math.prod(grid) >= _CELLS_THAT_FILL_A_GPU
        if any(map(holds_weights, shapes)):
            patch, (most_turns, block) = [1] * len(grid), MARCH
            turns = math.gcd(most_turns, grid[0]) if is_large else 1
        else:
            (patch, block), turns = _tile(stencil, shapes, dtype), 1
            patch = [math.gcd(s, n) if is_large else 1 for s, n in zip(patch, grid, strict=True)]
        first, *others = (n // size for n, size in zip(grid, patch, strict=True))
        plane = math.prod(others)
        block = min(block, max(32, 1 << (plane - 1).bit_length()))
        program = trace(stencil, shapes, dtype, patch)
        self.outputs, self.tables = list(program.outputs), program.tables
        self.function = _load(_source(program, patch, turns, block, f"float{8 * dtype.itemsize}"))
        self._numbers = [float(value) for value in _arguments(program).values()]
        self.has_runs = patch[-1] > 1
        self._blocks = batch * first // turns * math.ceil(plane / block)
        self.options, self._has_sums = {"num_warps": block // 32}, bool(program.outer_products)
        if self._has_sums:
            self.outputs.append((self._blocks, program.weights_before()))
        elif turns > 1 and not torch.version.hip:
            self.options["maxnreg"] = _MARCHING_REGISTERS

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if self._has_sums:
            # The kernel leaves out the weights that the stencil does not use.
            outputs[-1].zero_()
        with torch.cuda.device_of(inputs[0]), coalescing(self.has_runs):
            launch = partial(self.function[(self._blocks,)], **self.options)
            tried_twice(launch, *inputs, *outputs, *self._numbers)
