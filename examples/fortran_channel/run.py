"""Exports a closure, builds the Fortran channel around it, and sets that beside ncl's own LES.

It needs a C compiler, gfortran and MPI. It takes local_3d, unless you give it a model's folder or
the word smagorinsky.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import ncl

SOLVER = Path(__file__).resolve().with_name("channel.f90")
FLOW = ncl.NavierStokes(
    ncl.Grid((16, 12, 10), (6.0, 2.0, 3.0), walls=True), 1e-3, ncl.PressureGradient(1)
)
DT, STEPS = 0.002, 100


def in_fortran(model: list[str], u: torch.Tensor, folder: Path, ranks: int = 2) -> torch.Tensor:
    """Takes and gives ncl's layout. The solver has z normal to the walls, and x fastest."""
    run = partial(subprocess.run, cwd=folder, check=True)
    run([sys.executable, "-m", "ncl", "export", *model, "--out", "closure.c"])
    run(["cc", "-O2", "-c", "closure.c", "-o", "closure_c.o"])
    run(["mpif90", "-O2", "closure.f90", SOLVER, "closure_c.o", "-o", "channel"])
    start = u[0, [0, 2, 1]].permute(0, 2, 3, 1).numpy()
    start.tofile(folder / "start.bin")
    (nx, nz, ny), (lx, lz, ly) = FLOW.grid.shape, FLOW.grid.lengths
    numbers = (nx, ny, nz, lx, ly, lz, FLOW.viscosity, 1, DT, STEPS)
    run(["mpirun", "-n", str(ranks), "./channel", *map(str, numbers), "start.bin", "end.bin"])
    end = torch.from_numpy(np.fromfile(folder / "end.bin").reshape(start.shape))
    return end.permute(0, 3, 1, 2)[None, [0, 2, 1]]


def main() -> None:
    model = sys.argv[1:2] or ["local_3d"]
    if model == ["local_3d"]:
        closure = ncl.load_pretrained("local_3d", FLOW, network_precision="float32")
    elif model == ["smagorinsky"]:
        closure = ncl.make_closure("smagorinsky", FLOW, constant=0.0635)
        model += ["--options", "constant=0.0635"]
    else:
        closure = ncl.load_closure(model[0], FLOW, network_precision="float32")
        model = [str(Path(model[0]).resolve())]
    u = ncl.channel_start(FLOW.grid, bulk_velocity=20, dtype=torch.float64)
    with torch.no_grad():
        own = ncl.advance(ncl.LES(FLOW, closure.double(), "equilibrium"), u, DT, STEPS)
    with tempfile.TemporaryDirectory() as folder:
        theirs = in_fortran(model, u, Path(folder))
    gap = (theirs - own).norm() / (own - u).norm()
    print(f"After {STEPS} steps, the two differ by this share of the change: {gap:.1e}")


if __name__ == "__main__":
    main()
