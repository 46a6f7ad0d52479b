"""The Triton kernels of the pseudo-spectral scheme. A complex number is a row of two.

A thread owns one mode, so a mode and its conjugate meet the same instructions and stay conjugate.
"""

# mypy: ignore-errors
# Triton compiles these functions from their source, and gives annotations its own meaning.

import triton
import triton.language as tl

from ncl.kernels import spectral

LOAD, TENDENCY = tl.constexpr(spectral.LOAD), tl.constexpr(spectral.TENDENCY)


@triton.jit
def multiply(velocity, products, POINTS: tl.constexpr, BLOCK: tl.constexpr):
    blocks: tl.constexpr = (POINTS + BLOCK - 1) // BLOCK
    layer = (tl.program_id(0) // blocks).to(tl.int64)
    point = (tl.program_id(0) % blocks).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = point < POINTS
    u = tl.load(velocity + (3 * layer + 0) * POINTS + point, mask=inside)
    v = tl.load(velocity + (3 * layer + 1) * POINTS + point, mask=inside)
    w = tl.load(velocity + (3 * layer + 2) * POINTS + point, mask=inside)
    tl.store(products + (5 * layer + 0) * POINTS + point, u * u - w * w, mask=inside)
    tl.store(products + (5 * layer + 1) * POINTS + point, v * v - w * w, mask=inside)
    tl.store(products + (5 * layer + 2) * POINTS + point, u * v, mask=inside)
    tl.store(products + (5 * layer + 3) * POINTS + point, u * w, mask=inside)
    tl.store(products + (5 * layer + 4) * POINTS + point, v * w, mask=inside)


@triton.jit
def _address(array, field, SIZE: tl.constexpr, place):
    return array + 2 * (field * SIZE) + (2 * place + tl.arange(0, 2)[None, :])


@triton.jit
def _read(array, field, SIZE: tl.constexpr, place, mask):
    return tl.load(_address(array, field, SIZE, place), mask=mask, other=0.0)


@triton.jit
def _read_vector(array, member, SIZE: tl.constexpr, place, mask, D: tl.constexpr):
    x = _read(array, D * member, SIZE, place, mask)
    y = tl.zeros_like(x)
    if D == 3:
        y = _read(array, D * member + 1, SIZE, place, mask)
    return x, y, _read(array, D * member + D - 1, SIZE, place, mask)


@triton.jit
def _write_vector(array, member, SIZE: tl.constexpr, place, mask, D: tl.constexpr, x, y, z):
    tl.store(_address(array, D * member, SIZE, place), x, mask=mask)
    if D == 3:
        tl.store(_address(array, D * member + 1, SIZE, place), y, mask=mask)
    tl.store(_address(array, D * member + D - 1, SIZE, place), z, mask=mask)


@triton.jit
def _times_i(number):
    real, imaginary = tl.split(number)
    return tl.join(-imaginary, real)


@triton.jit
def _conjugate(number):
    return tl.where(tl.arange(0, 2)[None, :] == 0, number, -number)


@triton.jit
def _read_flux(array, field, SIZE: tl.constexpr, place, mask, mirrored):
    flux = _read(array, field, SIZE, place, mask)
    return tl.where(mirrored, _conjugate(flux), flux)


@triton.jit
def _place(i, j, N0: tl.constexpr, N1: tl.constexpr):
    """In a plane of a transform, where negative waves come last."""
    return tl.where(i < 0, i + N0, i) * N1 + tl.where(j < 0, j + N1, j)


@triton.jit
def _centred(i, j, k, N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr):
    """The place in a block of modes, and whether the block holds the mode."""
    inside = (tl.abs(i) <= N0 // 2) & (tl.abs(j) <= N1 // 2) & (k < N2)
    return (k * N0 + i + N0 // 2) * N1 + j + N1 // 2, inside


@triton.jit
def _project(x, y, z, kx, ky, kz, inverse):
    pressure = (kx * x + ky * y + kz * z) * inverse
    return x - kx * pressure, y - ky * pressure, z - kz * pressure


@triton.jit
def _combine(u, total, slope, stage, dt, rate, half, change):
    """One component's next velocity, and its running sum of slopes."""
    ahead = u
    if stage == 0:
        ahead, total = half * (u + dt / 2 * slope), half * slope
    elif stage == 1:
        ahead, total = half * u + dt / 2 * slope, total + 2 * slope
    elif stage == 2:
        ahead, total = half * (half * u + dt * slope), half * (total + 2 * slope)
    elif stage == 3:
        ahead = u + (change * u + dt / 6 * (total + slope))
    else:
        total = slope + rate * u
    return ahead, total


@triton.jit(do_not_specialize=["stage"])
def update(
    fluxes, padded, state, totals, force, forced, numbers, stage, D: tl.constexpr,
    N0: tl.constexpr, N1: tl.constexpr, N2: tl.constexpr,
    K0: tl.constexpr, K1: tl.constexpr, K2: tl.constexpr,
    F0: tl.constexpr, F1: tl.constexpr, F2: tl.constexpr,
    V0: tl.constexpr, V1: tl.constexpr, V2: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Sizes are of the points `N`, and of the modes that are kept `K`, forced `F`, visited `V`."""
    blocks: tl.constexpr = (V0 * V1 * V2 + BLOCK - 1) // BLOCK
    KEPT: tl.constexpr = K0 * K1 * K2
    FORCED: tl.constexpr = F0 * F1 * F2
    PLANE: tl.constexpr = N0 * N2 if D == 2 else N0 * N1
    member = (tl.program_id(0) // blocks).to(tl.int64)
    mode = (tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK))[:, None]
    i, j, k = mode // V1 % V0 - V0 // 2, mode % V1 - V1 // 2, mode // (V0 * V1)
    visited = mode < V0 * V1 * V2
    place, kept = _centred(i, j, k, K0, K1, K2)
    low, pushed = _centred(i, j, k, F0, F1, F2)
    sloped = kept & (stage != LOAD)

    u, v, w = _read_vector(state, member, KEPT, place, kept, D)
    a, b, c = _read_vector(totals, member, KEPT, place, kept & (stage > 0) & (stage < 4), D)
    x, y, z = _read_vector(force, member, FORCED, low, pushed, D)
    dt, viscosity, growth = tl.load(numbers), tl.load(numbers + 1), tl.load(numbers + 2)
    scale = tl.load(numbers + 3)
    kx, ky, kz = i * tl.load(numbers + 4), j * tl.load(numbers + 5), k * tl.load(numbers + 6)
    if D == 2:
        here, opposite = _place(k, i, N2, N0), _place(-k, -i, N2, N0)
        square = _read(fluxes, member, PLANE, here, sloped)
        mirror = _conjugate(_read(fluxes, member, PLANE, opposite, sloped))
        uu, uw = (square + mirror) * 0.5, _times_i(mirror - square) * 0.25
        x -= scale * _times_i(kx * uu + kz * uw)
        z -= scale * _times_i(kx * uw)
    else:
        here, opposite = _place(i, j, N0, N1), _place(-i, -j, N0, N1)
        layer = k * (tl.num_programs(0) // blocks) + member
        # Where both of a conjugate pair are stored, one serves the two.
        mirrored = (k == 0) & ((i < 0) | ((i == 0) & (j < 0)))
        source = tl.where(mirrored, opposite, here)
        uu = _read_flux(fluxes, 5 * layer + 0, PLANE, source, sloped, mirrored)
        vv = _read_flux(fluxes, 5 * layer + 1, PLANE, source, sloped, mirrored)
        uv = _read_flux(fluxes, 5 * layer + 2, PLANE, source, sloped, mirrored)
        uw = _read_flux(fluxes, 5 * layer + 3, PLANE, source, sloped, mirrored)
        vw = _read_flux(fluxes, 5 * layer + 4, PLANE, source, sloped, mirrored)
        x -= scale * _times_i(kx * uu + ky * uv + kz * uw)
        y -= scale * _times_i(kx * uv + ky * vv + kz * vw)
        z -= scale * _times_i(kx * uw + ky * vw)

    squared = kx * kx + ky * ky + kz * kz
    inverse = 1 / tl.where(squared > 0, squared, 1)
    x, y, z = _project(x, y, z, kx, ky, kz, inverse)
    rate = growth - viscosity * squared
    half, change = tl.exp(dt / 2 * rate), tl.zeros_like(rate)
    if stage == 3:
        # Rounding this factor to float32 would err in the same way at every step.
        change = (tl.exp((dt * rate).to(tl.float64)) - 1).to(rate.dtype)
    u, a = _combine(u, a, x, stage, dt, rate, half, change)
    v, b = _combine(v, b, y, stage, dt, rate, half, change)
    w, c = _combine(w, c, z, stage, dt, rate, half, change)
    if stage == 3:
        u, v, w = _project(u, v, w, kx, ky, kz, inverse)
    _write_vector(state, member, KEPT, place, kept & (stage == 3), D, u, v, w)
    _write_vector(totals, member, KEPT, place, sloped & (stage != 3), D, a, b, c)
    if stage != TENDENCY:
        _write_vector(forced, member, FORCED, low, pushed, D, u, v, w)
        if D == 2:
            tl.store(_address(padded, member, PLANE, here), u + _times_i(w), mask=kept)
            mirror = _conjugate(u - _times_i(w))
            tl.store(_address(padded, member, PLANE, opposite), mirror, mask=kept & (k > 0))
        else:
            _write_vector(padded, layer, PLANE, here, visited, D, u, v, w)
