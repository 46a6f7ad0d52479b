"""The Triton kernel for `bounded`. A thread owns one part of one column."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit
def _sweep(
    values, pivots, couplings, scale, column,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr, CHUNK: tl.constexpr,
    UP: tl.constexpr,
):  # fmt: skip
    last = tl.zeros(column.shape, values.dtype.element_ty)
    for start in range(0, ROWS, CHUNK):
        # A load may not pass a store to the same array, so a chunk's loads all come first.
        loaded = ()
        for offset in tl.static_range(CHUNK):
            step = tl.cast(start + offset, tl.int64)
            if UP:
                row = step
            else:
                row = ROWS - 1 - step
            inside = (column < COLUMNS) & (step < ROWS)
            place = values + row * COLUMNS + column
            side = tl.load(place, mask=inside, other=0.0)
            own = row * (COLUMNS // PARTS) + column // PARTS
            pivot = tl.load(pivots + own, mask=inside, other=0.0)
            coupling = tl.load(couplings + row, mask=step < ROWS, other=0.0)
            loaded = loaded + (place, inside, side, pivot, coupling)
        for k in tl.static_range(0, 5 * CHUNK, 5):
            if UP:
                last = (loaded[k + 4] * last + scale * loaded[k + 2]) * loaded[k + 3]
            else:
                last = loaded[k + 2] + loaded[k + 4] * loaded[k + 3] * last
            tl.store(loaded[k], last, mask=loaded[k + 1])


@triton.jit
def sweep_columns(
    values, pivots, couplings,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr, CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    blocks: tl.constexpr = (COLUMNS + BLOCK - 1) // BLOCK
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    values += (tl.program_id(0) // blocks).to(tl.int64) * ROWS * COLUMNS
    scale = tl.load(couplings + 2 * ROWS)
    _sweep(values, pivots, couplings, scale, column, ROWS, COLUMNS, PARTS, CHUNK, True)
    tl.debug_barrier()
    _sweep(values, pivots, couplings + ROWS, scale, column, ROWS, COLUMNS, PARTS, CHUNK, False)
