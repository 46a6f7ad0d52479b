"""Triton kernels for `tridiagonal`. A thread owns one column of one chunk of rows."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit
def _locate(block, COLUMNS: tl.constexpr, CHUNKS: tl.constexpr, BLOCK: tl.constexpr):
    """This thread's columns, its chunk, and the chunk after it around the box."""
    blocks: tl.constexpr = (COLUMNS + BLOCK - 1) // BLOCK
    column = block % blocks * BLOCK + tl.arange(0, BLOCK)
    chunk = (block // blocks).to(tl.int64)
    return column, chunk, chunk - chunk % CHUNKS + (chunk + 1) % CHUNKS


@triton.jit
def _load_system(
    values, spill, coefficients, column, chunk,
    COLUMNS: tl.constexpr, ROWS: tl.constexpr, SPILLED: tl.constexpr,
):  # fmt: skip
    inside = column < COLUMNS
    sides = ()
    for row in tl.static_range(ROWS):
        place = (chunk * ROWS + row) * COLUMNS + column
        side = tl.load(values + place, mask=inside, other=0.0)
        if SPILLED:
            side += tl.load(spill + place, mask=inside, other=0.0)
        sides = sides + (side,)
    coupling = tl.load(coefficients + column, mask=inside, other=1.0)
    diagonal = 2 * coupling + tl.load(coefficients + COLUMNS + column, mask=inside, other=1.0)
    return sides, coupling, diagonal


@triton.jit
def _sweep(sides, coupling, diagonal, first, ROWS: tl.constexpr):
    """Thomas's forward sweep: `p[j] = offsets[j] + gains[j] * p[j + 1]`, given `p[0]`."""
    offsets, gains = (first,), (coupling * 0,)
    for row in tl.static_range(1, ROWS):
        pivot = 1 / (diagonal - coupling * gains[row - 1])
        offsets = offsets + ((sides[row] + coupling * offsets[row - 1]) * pivot,)
        gains = gains + (coupling * pivot,)
    return offsets, gains


@triton.jit
def _reduce(sides, coupling, diagonal, ROWS: tl.constexpr):
    """What a chunk adds to the equations of its own first row and of the next chunk's."""
    offsets, gains = _sweep(sides, coupling, diagonal, coupling * 0, ROWS)
    second = offsets[ROWS - 1]
    for row in tl.static_range(2, ROWS):
        second = offsets[ROWS - row] + gains[ROWS - row] * second
    return sides[0] + coupling * second, coupling * offsets[ROWS - 1]


@triton.jit
def eliminate(
    values, spill, coefficients, coarse, coarse_spill,
    COLUMNS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr,
    SPILLED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    # Last to first, to start on the rows that the transform has just left in the cache.
    block = tl.num_programs(0) - 1 - tl.program_id(0)
    column, chunk, following = _locate(block, COLUMNS, CHUNKS, BLOCK)
    sides, coupling, diagonal = _load_system(
        values, spill, coefficients, column, chunk, COLUMNS, ROWS, SPILLED
    )
    own, spilled = _reduce(sides, coupling, diagonal, ROWS)
    tl.store(coarse + chunk * COLUMNS + column, own, mask=column < COLUMNS)
    tl.store(coarse_spill + following * COLUMNS + column, spilled, mask=column < COLUMNS)


@triton.jit
def substitute(
    values, spill, coefficients, coarse, coarse_spill,
    COLUMNS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr,
    SPILLED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    column, chunk, following = _locate(tl.program_id(0), COLUMNS, CHUNKS, BLOCK)
    inside = column < COLUMNS
    sides, coupling, diagonal = _load_system(
        values, spill, coefficients, column, chunk, COLUMNS, ROWS, SPILLED
    )
    if CHUNKS == 1:
        own, spilled = _reduce(sides, coupling, diagonal, ROWS)
        closing = tl.load(coefficients + 2 * COLUMNS + column, mask=inside, other=0.0)
        first = (own + spilled) * closing
        solution = first
    else:
        first = tl.load(coarse + chunk * COLUMNS + column, mask=inside, other=0.0)
        solution = tl.load(coarse + following * COLUMNS + column, mask=inside, other=0.0)
    offsets, gains = _sweep(sides, coupling, diagonal, first, ROWS)
    for row in tl.static_range(1, ROWS + 1):
        solution = offsets[ROWS - row] + gains[ROWS - row] * solution
        tl.store(values + (chunk * ROWS + ROWS - row) * COLUMNS + column, solution, mask=inside)
