"""The Poisson solve for CPUs: transform every axis but the first, and sweep along it.

Per transformed column the operator factors as `(1 - r S^-1)(1 - r S) / (r h^2)`, with `S` the
shift. Each factor is undone by a periodic first-order recurrence, run on many columns at once.
"""

import ctypes
import math

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.compiler.c_backend import library, real_type, threads_for
from ncl.kernels.poisson.transforms import RealTransform

# Threads own bands of rows, as they do in the transforms and stencils, so the data stay in
# their caches. The bands do not depend on the number of threads, and so neither does rounding.
_BAND = 64
_SOURCE = """
typedef long long whole;
enum { RATIO, FORWARD_GAIN, BACKWARD_GAIN, WRAP, ACROSS_BAND, ACROSS_LAST_BAND };

/* y[i] = gain * x[i] + r * y[i - 1] through one band, from the value y that enters it. */
static void sweep(real *restrict x, whole rows, whole n, int back, int keep,
                  const double *restrict table, double *restrict y, double *restrict sum) {
    const double *r = table + RATIO * n, *gain = table + (back ? BACKWARD_GAIN : FORWARD_GAIN) * n;
    if (!keep) for (whole j = 0; j < n; j++) y[j] = 0;
    *sum = 0;
    for (whole i = 0; i < rows; i++) {
        real *row = x + (back ? rows - 1 - i : i) * n;
        if (keep) for (whole j = 0; j < n; j++) row[j] = y[j] = gain[j] * row[j] + r[j] * y[j];
        else for (whole j = 0; j < n; j++) y[j] = gain[j] * row[j] + r[j] * y[j];
        *sum += y[0];
    }
}

/* Turns the values that leave each band, from a start of zero, into those that enter it. */
static void connect(double *y, const double *sums, whole rows, whole bands, whole n, int back,
                    const double *table, double *restrict carry) {
    double total = 0;
    for (whole j = 0; j < n; j++) carry[j] = 0;
    for (int keep = 0; keep < 2; keep++) {
        for (whole step = 0; step < bands; step++) {
            whole band = back ? bands - 1 - step : step, last = band == bands - 1;
            const double *across = table + (last ? ACROSS_LAST_BAND : ACROSS_BAND) * n;
            total += sums[band] + carry[0] * (last ? rows - band * BAND : BAND);
            for (whole j = 0; j < n; j++) {
                double entering = carry[j];
                carry[j] = y[band * n + j] + across[j] * entering;
                if (keep) y[band * n + j] = entering;
            }
        }
        /* Column 0 is the constant mode. It does not decay, and is given zero mean instead. */
        for (whole j = 0; j < n; j++) carry[j] *= table[WRAP * n + j];
        carry[0] = -total / rows;
    }
}

void solve(real *x, const double *table, double *y, double *sums, const whole *sizes, int threads) {
    const whole batch = sizes[0], rows = sizes[1], n = sizes[2], bands = (rows + BAND - 1) / BAND;
    for (int pass = 0; pass < 3; pass++) {
#pragma omp parallel for num_threads(threads) if(threads > 1)
        for (whole k = 0; k < batch * bands; k++) {
            whole first = k % bands * BAND, count = rows - first < BAND ? rows - first : BAND;
            real *band = x + (k / bands * rows + first) * n;
            if (pass > 0) sweep(band, count, n, pass - 1, 1, table, y + k * n, sums + k);
            if (pass < 2) sweep(band, count, n, pass, 0, table, y + k * n, sums + k);
        }
        for (whole b = 0; b < batch && pass < 2; b++)
            connect(y + b * bands * n, sums + b * bands, rows, bands, n, pass, table,
                    y + batch * bands * n);
    }
}
"""


class RecursivePoisson:
    """`spacing` and each transformed column's `decay` per cell are along the first axis."""

    def __init__(self, source: Tensor, spacing: float, decay: np.ndarray) -> None:
        rows, *others = source.shape[2:]
        self._transform = RealTransform(source, len(others))
        ratio = np.exp(-decay)
        scale = np.full_like(ratio, -(spacing**2) / math.prod(others))
        wrap = 1 / np.where(decay == 0, np.inf, -np.expm1(-rows * decay))
        across = [ratio**_BAND, ratio ** ((rows - 1) % _BAND + 1)]
        table = torch.tensor(np.stack([ratio, ratio, scale, wrap, *across]))
        bands = len(source) * math.ceil(rows / _BAND)
        scratch = (table.new_empty(bands + 1, len(decay)), table.new_empty(bands))
        self._arrays = (self._transform.modes, table, *scratch)
        self._sizes = (ctypes.c_longlong * 3)(len(source), rows, len(decay))
        header = f"#define BAND {_BAND}\ntypedef {real_type(source.dtype)} real;"
        self._solve = library(header + _SOURCE).solve

    def __call__(self, source: Tensor, pressure: Tensor) -> None:
        self._transform.forward(source)
        pointers = (ctypes.c_void_p(array.data_ptr()) for array in self._arrays)
        self._solve(*pointers, self._sizes, threads_for(source))
        self._transform.inverse(pressure)
