"""The spectral DNS on the published 2D flow: against jax-cfd's, and against the staggered one.

Every run starts from one flow after its burn-in. Errors are relative, against a finer spectral
run in float64, and costs are seconds per unit of simulated time. `size` is ncl's resolution,
and `points` the grid on which products are taken.
"""

import argparse
import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ncl
from benchmarks.measuring import SAVE_INTERVAL, hardware, median_ms, published_flow, report, seconds
from ncl.evaluation.turbulence import k_max_eta, tail_share
from ncl.kernels.graphs import Graphed, Readback
from ncl.solver import diagnostics
from ncl.solver.simulation import Simulation
from ncl.solver.spectral import SpectralStepper
from ncl.solver.spectral.modes import Modes
from ncl.store.trajectory_writer import TrajectoryWriter

CFL = 0.9
# Steps are tried from the largest down, in multiples of one scan.
COURANT_NUMBERS = 3 * 0.93 ** np.arange(28)
SCAN = 10
VARIABLES = ("u", "tendency")
# Snapshots that are enough to time the device alone.
_BRIEF = 20
Row = dict[str, Any]


def run_for(simulation: Simulation, duration: float) -> int:
    steps = 0
    while duration:
        duration, taken = simulation.advance(duration)
        steps += taken
    return steps


def error(value: Tensor, truth: Tensor) -> float:
    return float((value.to(truth) - truth).norm() / truth.norm())


def restarted(developed: SpectralStepper, scheme: str, size: int, dtype: torch.dtype) -> Simulation:
    """Each scheme starts from what it can hold of the flow."""
    flow = published_flow((size, size))
    u = developed.velocity("spectral" if scheme == "spectral" else "face", flow.grid.shape)
    return Simulation(flow, u.to(dtype), CFL, scheme=scheme)


def largest_step(
    solve: Callable[[int], Tensor], steps_at_one: float, truth: Tensor, tolerance: float
) -> tuple[int, float]:
    """The fewest steps that meet the tolerance, or else the most that were tried; their error."""
    for courant in COURANT_NUMBERS:
        steps = SCAN * math.ceil(steps_at_one / courant / SCAN)
        if (found := error(solve(steps), truth)) <= tolerance:
            break
    return steps, found


def against_peer(developed: SpectralStepper, options: argparse.Namespace) -> Iterator[Row]:
    """At one size, each method at the largest step that meets the tolerance."""
    from benchmarks.spectral_peer import METHODS, Peer

    size, span = options.peer_size, options.peer_span
    fine = restarted(developed, "spectral", options.reference, torch.float64)
    run_for(fine, span)
    shape = (size, size)
    truth = fine.stepper.velocity("none", shape)
    # jax-cfd's two-thirds rule keeps this many waves of its points. Ours are the same in both.
    cells = 2 * ((size - 1) // 3 + 1)
    stepper = restarted(developed, "spectral", cells, torch.float32).stepper
    start, u = stepper.state.clone(), stepper.velocity("none", shape)
    steps_at_one = span / stepper.stable_step(stepper.measure_speeds().tolist(), 1)

    def row(solver: str, method: str, steps: int, found: float, step_ms: float) -> Row:
        return {
            **{"comparison": "peer", "solver": solver, "method": method},
            **{"size": cells, "points": stepper.modes.points[0] if solver == "ncl" else size},
            **{"cfl": steps_at_one / steps, "step": span / steps, "error": found},
            **{"ms_per_step": step_ms, "seconds_per_time_unit": step_ms * steps / span / 1e3},
        }

    def ours(steps: int) -> Tensor:
        stepper.state.copy_(start)
        stepper.advance(span / steps, steps)
        return stepper.velocity("none", shape)

    usual = math.ceil(steps_at_one / CFL)
    step_ms = median_ms(lambda: stepper.advance(span / usual, 20 * SCAN), 1, 3) / (20 * SCAN)
    best = largest_step(ours, steps_at_one, truth, options.tolerance)
    yield row("ncl", "spectral", *best, step_ms)
    yield row("ncl", "spectral at the default cfl", usual, error(ours(usual), truth), step_ms)

    def theirs(method: str) -> Row:
        peer = Peer(published_flow(shape), method)
        first, scan = peer.state(u), peer.scan(SCAN)

        def solve(steps: int) -> Tensor:
            state = first
            for _ in range(steps // SCAN):
                state = scan(state, span / steps)
            return peer.velocity(state)

        steps, found = largest_step(solve, steps_at_one, truth, options.tolerance)
        compiled = peer.scan(20 * SCAN, span / steps)
        step_ms = min(
            median_ms(lambda: compiled(first).block_until_ready(), 1, 3) / (20 * SCAN),
            median_ms(lambda: scan(first, span / steps).block_until_ready()) / SCAN,
        )
        return row("jax-cfd", method, steps, found, step_ms)

    yield from map(theirs, METHODS)


def record(simulation: Simulation, options: argparse.Namespace) -> tuple[Tensor, Row]:
    """Save as the published study does. Returns the face averages, and what the run cost."""
    stepper, store = simulation.stepper, options.store
    targets = [("face", (store, store)), *(("volume", (store >> i,) * 2) for i in range(4))]
    filtered = Graphed(lambda: [stepper.energy(), *stepper.filtered(targets)], stepper.u.device)
    precision = str(stepper.state.dtype).removeprefix("torch.")
    count, start = round(options.span / SAVE_INTERVAL), stepper.state.clone()
    # Start-up aside: compiling, capturing, and the first blocks, which a simulation checks.
    for _ in range(4):
        run_for(simulation, SAVE_INTERVAL)
        filtered()
    stepper.state.copy_(start)
    kept = np.ones((count, 2, 2, store, store), precision)
    queued: deque[Future[None]] = deque()
    steps = []

    def write(index: int, parts: list[Readback]) -> None:
        pairs = [part.get().numpy() for part in parts[1:]]
        kept[index] = pairs[0]
        for writer, pair in zip(writers, pairs, strict=True):
            writer.append(dict(zip(VARIABLES, pair, strict=True)))

    def run() -> None:
        for index in range(count):
            steps.append(run_for(simulation, SAVE_INTERVAL))
            queued.append(thread.submit(write, index, [Readback(part) for part in filtered()]))
            while len(queued) > (4 if index + 1 < count else 0):
                queued.popleft().result()
        for writer in writers:
            writer.flush()

    def run_without_disk() -> None:
        for _ in range(_BRIEF):
            run_for(simulation, SAVE_INTERVAL)
            for part in filtered():
                Readback(part)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        times = SAVE_INTERVAL * np.arange(count)
        writers = [
            TrajectoryWriter(Path(folder, f"{index}.zarr"), times, shape, precision, VARIABLES)
            for index, (_, shape) in enumerate(targets)
        ]
        cost = seconds(run) / options.span
    before_disk = seconds(run_without_disk) / (_BRIEF * SAVE_INTERVAL)
    spectrum = diagnostics.spectrum(stepper.u, simulation.flow.grid)[1][0].double().cpu().numpy()
    shell, viscosity = stepper.highest_full_shell, simulation.flow.viscosity
    step = options.span / sum(steps)
    return torch.from_numpy(kept), {
        "step": step,
        "ms_per_step": median_ms(lambda: stepper.advance(step, 40), 0, 3) / 40,
        "seconds_per_time_unit": cost,
        "seconds_before_disk": before_disk,
        "tail_share": tail_share(spectrum, shell),
        "k_max_eta": k_max_eta(spectrum, (1, 1), viscosity, shell),
    }


def against_staggered(developed: SpectralStepper, options: argparse.Namespace) -> Iterator[Row]:
    """With saving. Errors are of the stored face averages, as means over the snapshots."""
    truth, _ = record(restarted(developed, "spectral", options.reference, torch.float64), options)
    for scheme in ("staggered", "spectral"):
        for size in getattr(options, scheme):
            kept, costs = record(restarted(developed, scheme, size, torch.float32), options)
            errors = ((kept - truth).flatten(2).norm(dim=2) / truth.flatten(2).norm(dim=2)).mean(0)
            yield {
                **{"comparison": "data", "solver": "ncl", "method": scheme, "size": size},
                "points": Modes(ncl.Grid((size, size))).points[0] if scheme == "spectral" else size,
                **{"cfl": CFL, "error": float(errors[0]), "tendency_error": float(errors[1])},
                **costs,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=int, default=1024, help="the finer run's size")
    parser.add_argument("--burn-in", type=float, default=0.5)
    parser.add_argument("--peer-size", type=int, default=1024, help="0 leaves jax-cfd out")
    parser.add_argument("--peer-span", type=float, default=0.1)
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument("--span", type=float, default=0.27, help="of the runs that save")
    parser.add_argument("--store", type=int, default=256, help="the stored resolution")
    parser.add_argument("--staggered", type=int, nargs="*", default=[2048, 4096])
    parser.add_argument("--spectral", type=int, nargs="*", default=[64, 128, 256, 342, 512])
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    flow = published_flow((options.reference,) * 2)
    u = ncl.random_field(flow.grid, peak_wavenumber=20, device=device)
    simulation = Simulation(flow, u, CFL, scheme="spectral")
    run_for(simulation, options.burn_in)
    developed = SpectralStepper(flow, simulation.stepper.state.double())
    rows = list(against_staggered(developed, options))
    if options.peer_size:
        rows += against_peer(developed, options)
    report([{**row, "hardware": hardware(device)} for row in rows], options.out)


if __name__ == "__main__":
    main()
