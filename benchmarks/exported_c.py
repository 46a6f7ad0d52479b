"""What exported C costs on one core, beside ncl's own kernel for the same force."""

import argparse
import ctypes
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ncl
from benchmarks.measuring import hardware, report
from ncl.config.exporting import ExportSettings
from ncl.export.exporting import export_closure
from ncl.export.source import FLAGS
from ncl.store.weights import shipped_or_path

_SHAPES = ((64, 20, 32), (96, 64, 64))
# With a wall model, local_3d runs a second network.
_WALL_MODELS = {"local_3d": (False, True), "smagorinsky": (False,)}


class Field(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("strides", ctypes.c_ssize_t * 3))


class Block(ctypes.Structure):
    _fields_ = (
        ("cells", ctypes.c_int * 3),
        ("spacing", ctypes.c_double * 3),
        ("viscosity", ctypes.c_double),
        *((name, ctypes.c_int) for name in ("wall_axis", "has_wall_model", "rows", "first_row")),
        ("faces", ctypes.POINTER(ctypes.c_double)),
        ("friction_velocity", ctypes.c_double),
    )


def fields(arrays: Sequence[np.ndarray] | np.ndarray, halo: int) -> Any:
    """Describes arrays in 3D that hold their halo, as the exported functions take them."""
    found = (Field * len(arrays))()
    for field, array in zip(found, arrays, strict=True):
        field.data = array[halo:, halo:, halo:].ctypes.data
        field.strides[:] = [stride // array.itemsize for stride in array.strides]
    return found


def compiled(source: Path, *flags: str) -> tuple[ctypes.CDLL, int, int]:
    """Gives the library, its halo, and how many fields of work it needs."""
    library = source.with_suffix(".so")
    subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-lm", "-o", library], check=True)
    words = source.with_suffix(".h").read_text().split("#define")
    halo, work = (
        next(int(w.split()[1]) for w in words if w.split()[0].endswith(end))
        for end in ("_HALO", "_WORK")
    )
    return ctypes.CDLL(str(library)), halo, work


def _exported_force(
    exported: tuple[ctypes.CDLL, int, int],
    flow: ncl.NavierStokes,
    u: torch.Tensor,
    has_wall_model: bool,
) -> Callable[[], None]:
    (library, halo, work), grid = exported, flow.grid
    padded = np.pad(u[0].numpy(), [(0, 0), *[(halo, halo)] * 3], "wrap")
    arrays = [padded, *(np.zeros((n, *padded.shape[1:]), padded.dtype) for n in (work, 9, 3))]
    velocity, scratch, stress, force = (fields(array, halo) for array in arrays)
    faces = (ctypes.c_double * (grid.shape[1] + 1))(*grid.face_positions(1))
    block = ctypes.byref(
        Block(
            grid.shape, grid.spacing, flow.viscosity, 1, has_wall_model, grid.shape[1], 0, faces, 1
        )
    )

    def add_force() -> None:
        assert arrays, "the fields only point to the arrays, which must stay alive"
        assert not library.closure_stress(block, velocity, scratch, stress)
        assert not library.closure_add_force(block, stress, force)

    return add_force


def _closure(name: str, flow: ncl.NavierStokes, dtype: torch.dtype) -> torch.nn.Module:
    if name == "local_3d":
        return ncl.load_pretrained(name, flow, network_precision="float32").to(dtype)
    return ncl.make_closure(name, flow).to(dtype)


def _costs(
    name: str,
    exported: tuple[ctypes.CDLL, int, int],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    has_wall_model: bool,
) -> dict[str, float]:
    flow = ncl.NavierStokes(ncl.Grid(shape, (6, 2, 3), walls=True), 1e-3)
    u, closure = ncl.channel_start(flow.grid, dtype=dtype), _closure(name, flow, dtype)
    stress = ncl.Equilibrium(flow)(u) if has_wall_model else None
    both = partial(closure, u, stress), _exported_force(exported, flow, u, has_wall_model)
    # In turns, so that other work on the machine slows both alike.
    rounds = [[timeit.timeit(each, number=2) / 2 for each in both] for _ in range(20)]
    own, theirs = 1e9 * np.min(rounds, 0) / flow.grid.cells
    return {"ns_per_cell_in_ncl": own, "ns_per_cell_exported": theirs, "ratio": theirs / own}


@torch.no_grad()
def rows(folder: Path) -> Iterator[dict[str, Any]]:
    for (name, wall_models), precision in product(_WALL_MODELS.items(), ("float32", "float64")):
        source = folder / f"{name}_{precision}" / "closure.c"
        export_closure(shipped_or_path(name), source, ExportSettings(precision=precision))
        exported = compiled(source, *FLAGS)
        for has_wall_model, shape in product(wall_models, _SHAPES):
            yield {
                "closure": name,
                "wall_model": has_wall_model,
                "precision": precision,
                "grid": "x".join(map(str, shape)),
                **_costs(name, exported, shape, getattr(torch, precision), has_wall_model),
                "device": hardware(torch.device("cpu")),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    out = parser.parse_args().out
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        report(list(rows(Path(folder))), out)


if __name__ == "__main__":
    main()
