"""Times ncl and a peer on the same work in one run, and checks that they agree.

The peer is jax-cfd, or for a channel, which jax-cfd cannot stretch, plain compiled torch.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import ncl
from benchmarks import plain_channel
from benchmarks.measuring import (
    SAVE_INTERVAL,
    hardware,
    median_ms,
    published_flow,
    report,
    seconds,
    windows_of,
)
from ncl.config.channel import stretched_faces
from ncl.config.training import Posterior
from ncl.learning.losses import posterior_loss
from ncl.learning.objective import Objective
from ncl.learning.optimisers.adam import Adam
from ncl.solver.simulation import BLOCK, Simulation

_LES_SIZES = [*(f"{n}x{n}" for n in (32, 48, 64, 96, 128, 160, 256)), "144x80"]
CASES = {
    "cuda": [
        *(f"dns:{n}x{n}:float32" for n in (2048, 3072, 4096)),
        "dns:4096x4096:float64",
        *(f"dns:{n}x{n}x{n}:float32" for n in (384, 512)),
        "channel:512x256x256:float32",
        *(f"posterior:{size}:{p}" for p in ("float32", "bfloat16") for size in _LES_SIZES),
    ],
    "cpu": ["dns:512x512:float32", "dns:1024x1024:float32"],
}
TRAINING = Posterior(iterations=1000, windows=5, unroll=10, substeps=5)
_DT, _PEER_STEPS = 2e-5, 10
# By default, both sides round the factors of a float32 convolution to 11 bits.
_TOLERANCES = {
    **{f"{work}:float32": 1e-5 for work in ("dns", "channel")},
    **{f"{work}:float64": 1e-12 for work in ("dns", "channel")},
    "posterior:float32": 1e-2,
    "posterior:bfloat16": 5e-2,
}


class Prepared(NamedTuple):
    """ncl's timed call and its repeats, a result to compare, and how to set up the peer."""

    work: Callable[[], object]
    repeats: int
    result: np.ndarray
    peer: Callable[[], tuple[Callable[..., Any], tuple[Any, ...], int]]


def _dns(flow: ncl.NavierStokes, dtype: torch.dtype, device: torch.device) -> Prepared:
    u = ncl.random_field(flow.grid, peak_wavenumber=20, dtype=dtype, device=device)
    start = u[0].cpu().numpy().copy()
    simulation = Simulation(flow, u, cfl=0.9)
    simulation.stepper.advance(_DT, _PEER_STEPS)

    def set_up_peer() -> tuple[Callable[..., Any], tuple[Any, ...], int]:
        from benchmarks import peer

        return peer.repeated(peer.make_step(flow, _DT), _PEER_STEPS), (tuple(start),), _PEER_STEPS

    result = simulation.stepper.u.cpu().numpy().copy()
    return Prepared(partial(simulation.advance, 1.0), BLOCK, result, set_up_peer)


def channel_flow(shape: list[int]) -> ncl.NavierStokes:
    """At a friction Reynolds number of 180."""
    faces = stretched_faces(shape[1], 2, 1.4)
    grid = ncl.Grid(shape, (4 * np.pi, 2, 4 * np.pi / 3), walls=True, faces=faces)
    return ncl.NavierStokes(grid, 1 / 180, ncl.PressureGradient(1))


def _channel(flow: ncl.NavierStokes, dtype: torch.dtype, device: torch.device) -> Prepared:
    u = ncl.channel_start(flow.grid, dtype=dtype, device=device)
    start = u[0].to("cpu", copy=True)
    simulation = Simulation(flow, u, cfl=0.9)
    simulation.stepper.advance(_DT, _PEER_STEPS)

    def set_up_peer() -> tuple[Callable[..., Any], tuple[Any, ...], int]:
        state = tuple(component.to(device) for component in start)
        step = plain_channel.make_step(flow, _DT, state[0], compiled=True)
        return partial(reduce, lambda u, _: step(u), range(_PEER_STEPS)), (state,), _PEER_STEPS

    result = simulation.stepper.u.cpu().numpy().copy()
    return Prepared(partial(simulation.advance, 1.0), BLOCK, result, set_up_peer)


def _posterior(flow: ncl.NavierStokes, dtype: torch.dtype, device: torch.device) -> Prepared:
    torch.manual_seed(0)
    precision: Any = str(dtype).removeprefix("torch.")
    closure = ncl.make_closure("cnn", flow, network_precision=precision).to(device)
    windows = windows_of(flow, TRAINING.windows, TRAINING.unroll, device)
    batch = (windows, windows.new_full((TRAINING.windows, TRAINING.unroll), SAVE_INTERVAL))
    loss = partial(posterior_loss, ncl.LES(flow, closure), flow.grid, TRAINING)
    objective = Objective(closure, loss)
    weights = [parameter.detach().cpu().numpy().copy() for parameter in closure.parameters()]
    gradient = torch.cat([part.flatten() for part in objective(*batch)[1]]).cpu().numpy()
    targets = windows.cpu().numpy()

    def set_up_peer() -> tuple[Callable[..., Any], tuple[Any, ...], int]:
        from benchmarks import peer

        both = peer.make_loss_and_gradient(flow, SAVE_INTERVAL, TRAINING.substeps, precision)
        return lambda *inputs: both(*inputs)[1], (weights, targets), 1

    return Prepared(
        partial(Adam(objective, TRAINING, True).step, 0, batch), 1, gradient, set_up_peer
    )


def prepare(case: str, device: torch.device) -> Prepared:
    work, size, precision = case.split(":")
    flow = (channel_flow if work == "channel" else published_flow)(
        [int(n) for n in size.split("x")]
    )
    set_up = {"dns": _dns, "channel": _channel, "posterior": _posterior}[work]
    return set_up(flow, getattr(torch, precision), device)


def first_use(device: torch.device, case: str) -> float:
    """Seconds to set a case up in a new process with an empty cache: mostly compilation."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NCL_CACHE_DIR"] = folder
        return seconds(lambda: prepare(case, device))


def _difference(result: np.ndarray, prepared: Prepared) -> float:
    gap = torch.from_numpy(result - prepared.result.ravel()).square().sum().sqrt()
    return float(gap / torch.from_numpy(result).square().sum().sqrt())


def _time_torch(prepared: Prepared, precision: str, device: torch.device) -> dict[str, float]:
    function, arguments, repeats = prepared.peer()
    first_call = seconds(lambda: function(*arguments))
    result = torch.stack(function(*arguments)).cpu().numpy().ravel()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    milliseconds = median_ms(lambda: function(*arguments), 1, 5)
    return {
        "peer_ms": milliseconds / repeats,
        "difference": _difference(result, prepared),
        "peer_compile_s": first_call - milliseconds / 1e3,
        "peer_peak_gb": torch.cuda.max_memory_allocated() / 1e9
        if device.type == "cuda"
        else np.nan,
    }


def _time_jax(prepared: Prepared, precision: str, device: torch.device) -> dict[str, float]:
    function, arguments, repeats = prepared.peer()
    import jax

    with jax.enable_x64(precision == "float64"):
        arguments = jax.device_put(
            arguments, jax.devices("gpu" if device.type == "cuda" else "cpu")[0]
        )
        built = []
        compile_seconds = seconds(
            lambda: built.append(jax.jit(function).lower(*arguments).compile())
        )
        result = np.concatenate([np.ravel(part) for part in built[0](*arguments)])
        milliseconds = (
            median_ms(lambda: jax.block_until_ready(built[0](*arguments)), 1, 5) / repeats
        )
    use = built[0].memory_analysis()
    memory = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return {
        "peer_ms": milliseconds,
        "difference": _difference(result, prepared),
        "peer_compile_s": compile_seconds,
        "peer_peak_gb": memory / 1e9,
    }


def copy_bandwidth(device: torch.device) -> float:
    """Bytes read and written per second by a large copy."""
    source = torch.randn(2**29 if device.type == "cuda" else 2**26, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / median_ms(lambda: target.copy_(source)) * 1e3


def least_traffic(case: str) -> float:
    """Bytes that a step or iteration moves if each kernel reads and writes its fields once."""
    work, size, precision = case.split(":")
    shape = [int(n) for n in size.split("x")]
    scalar = float(np.prod(shape)) * getattr(torch, precision).itemsize
    if work in ("dns", "channel"):
        # Per stage: the stencil, then two transforms and a three-pass elimination.
        return 3 * (3 * len(shape) + 2 + 7) * scalar
    # Per stage: each of four hidden layers is written, read and read again, and its gradient too.
    return 3 * TRAINING.substeps * TRAINING.unroll * TRAINING.windows * 4 * 24 * 6 * scalar


def measure(device: torch.device, case: str) -> dict[str, Any]:
    work, size, precision = case.split(":")
    on_gpu, bandwidth = device.type == "cuda", copy_bandwidth(device)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    prepared = prepare(case, device)
    ours = median_ms(prepared.work, repeats=5) / prepared.repeats
    peak = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else ""
    floor = 1e3 * least_traffic(case) / bandwidth
    prepared = prepared._replace(work=lambda: None)
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()
    theirs = (_time_torch if work == "channel" else _time_jax)(prepared, precision, device)
    return {
        **{"work": work, "device": device.type, "size": size, "precision": precision},
        **{"ncl_ms": ours, "peer_ms": theirs["peer_ms"], "ratio": theirs["peer_ms"] / ours},
        **{**theirs, "ncl_peak_gb": peak, "floor_ms": floor, "bandwidth_share": floor / ours},
        **{"bandwidth_gb_s": bandwidth / 1e9, "hardware": hardware(device)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as dns:512x512:float32; default: the table")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path, help="a CSV file to write")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    cases = arguments.cases or CASES[device.type]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        # Compiling takes one core, so the cases compile side by side before anything is timed.
        workers = min(len(cases), max(1, (os.cpu_count() or 1) // 2))
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload(["torch"])
        with processes.Pool(workers, maxtasksperchild=1) as pool:
            compile_seconds = pool.map(partial(first_use, device), cases, chunksize=1)
        rows = []
        for case, compiled in zip(cases, compile_seconds, strict=True):
            # JAX never gives GPU memory back, so each case gets a process of its own.
            with processes.Pool(1) as pool:
                row = pool.apply(measure, (device, case))
            rows.append({**row, "ncl_compile_s": compiled})
            print(f"{case}: {row['ncl_ms']:.4g} ms against {row['peer_ms']:.4g}", flush=True)
    report(rows, arguments.out)
    for row in rows:
        if not row["difference"] < _TOLERANCES[f"{row['work']}:{row['precision']}"]:
            sys.exit(f"The two disagree on {row['work']} at {row['size']}: {row['difference']:.2g}")


if __name__ == "__main__":
    main()
