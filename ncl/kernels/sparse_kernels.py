"""The Triton kernel for `sparse`. A thread owns one cell of one row."""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["count", "depth", "lines_out", "lines_in"])
def add_rows(
    out, x, rows, columns, weights, shifts, count, depth, lines_out, lines_in,
    ENTRIES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    blocks = tl.cdiv(count * depth, BLOCK)
    member = (tl.program_id(0) // blocks).to(tl.int64)
    cell = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    row, z, inside = cell // depth, cell % depth, cell < count * depth
    total = tl.zeros([BLOCK], out.dtype.element_ty)
    for entry in tl.static_range(ENTRIES):
        place = row * ENTRIES + entry
        line = member * lines_in + tl.load(columns + place, mask=inside, other=0)
        shifted = (z + depth + tl.load(shifts + place, mask=inside, other=0).to(tl.int32)) % depth
        value = tl.load(x + line * depth + shifted, mask=inside, other=0.0)
        total += value * tl.load(weights + place, mask=inside, other=0.0)
    target = out + (member * lines_out + tl.load(rows + row, mask=inside, other=0)) * depth + z
    tl.store(target, tl.load(target, mask=inside, other=0.0) + total, mask=inside)
