"""Tridiagonal systems with two ends, one per column, solved in place by Thomas's sweeps.

Row `j` obeys `y[j] = (lower[j] y[j-1] + scale f[j]) pivot[j]` on the way up, and
`p[j] = y[j] + upper[j] pivot[j] p[j+1]` on the way down. Only the pivots differ between columns.
"""

import ctypes
import math

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.compiler.c_backend import library, real_type, threads_for
from ncl.kernels.compiler.coalescing import coalescing

# Columns per block of threads, and rows whose loads are in flight together.
_BLOCK, _CHUNK = 128, 8
# In float32, columns of so many rows gain from a longer chunk.
_MANY_ROWS, _LONG_CHUNK = 256, 32
_SOURCE = """
typedef long long whole;
enum { BAND = 128 };

void sweep(real *modes, const real *pivots, const real *couplings, const whole *size, int threads) {
    const whole batch = size[0], rows = size[1], n = size[2], bands = (n + BAND - 1) / BAND;
    const real scale = couplings[2 * rows];
#pragma omp parallel for num_threads(threads) if(threads > 1)
    for (whole k = 0; k < batch * bands; k++) {
        const whole first = k % bands * BAND, count = n - first < BAND ? n - first : BAND;
        real last[2 * BAND] = {0};
        for (whole step = 0; step < 2 * rows; step++) {
            const whole up = step < rows, j = up ? step : 2 * rows - 1 - step;
            real *restrict x = modes + 2 * ((k / bands * rows + j) * n + first);
            const real *pivot = pivots + j * n + first, coupling = couplings[up ? j : rows + j];
            if (up) for (whole i = 0; i < count; i++) for (whole c = 2 * i; c < 2 * i + 2; c++)
                x[c] = last[c] = (coupling * last[c] + scale * x[c]) * pivot[i];
            else for (whole i = 0; i < count; i++) for (whole c = 2 * i; c < 2 * i + 2; c++)
                x[c] = last[c] = x[c] + coupling * pivot[i] * last[c];
        }
    }
}
"""


def pivots_of(lower: np.ndarray, upper: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """For `(lower + upper + shift) p[j] - lower p[j-1] - upper p[j+1] = scale f[j]`.

    A column without a shift is singular, and its last row is held at zero.
    """
    pivots, passed_on = np.empty((len(lower), len(shifts))), np.zeros(len(shifts))
    for row in range(len(lower)):
        # Tracking what the diagonal has in excess of `upper` avoids any cancellation.
        excess = shifts + lower[row] * passed_on
        diagonal = upper[row] + excess
        pivots[row] = 1 / np.where(diagonal == 0, np.inf, diagonal)
        passed_on = excess * pivots[row]
    return pivots


def sweep(values: Tensor, pivots: Tensor, couplings: Tensor, parts: int) -> None:
    """`values` are contiguous; `couplings` holds `lower`, `upper` and `scale`.

    Each column has the two `parts` of a complex number or, on a GPU, only one.
    """
    rows, columns = pivots.shape
    batch = values.numel() // (parts * pivots.numel())
    if path_name(values) == "c":
        pointers = (ctypes.c_void_p(array.data_ptr()) for array in (values, pivots, couplings))
        sizes = (ctypes.c_longlong * 3)(batch, rows, columns)
        solver = library(f"typedef {real_type(values.dtype)} real;{_SOURCE}")
        solver.sweep(*pointers, sizes, threads_for(values))
        return
    from ncl.kernels.poisson.bounded_kernels import sweep_columns

    chunk = _LONG_CHUNK if rows >= _MANY_ROWS and values.dtype == torch.float32 else _CHUNK
    with torch.cuda.device_of(values), coalescing(False):
        sweep_columns[(batch * math.ceil(parts * columns / _BLOCK),)](
            *(values, pivots, couplings, rows, parts * columns, parts, chunk, _BLOCK),
            num_warps=_BLOCK // 32,
        )
