"""What exported C costs on one core, beside ncl's own kernel for the same force."""

import argparse
import ctypes
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ncl
from benchmarks.measuring import hardware, report
from ncl.closures.building import build_closure
from ncl.config.parts import Recipe
from ncl.export.source import FLAGS, write_source

_SHAPES = ((64, 20, 32), (96, 64, 64))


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
    exported: tuple[ctypes.CDLL, int, int], flow: ncl.NavierStokes, u: torch.Tensor
) -> Callable[[], None]:
    (library, halo, work), grid = exported, flow.grid
    padded = np.pad(u[0].numpy(), [(0, 0), *[(halo, halo)] * 3], "wrap")
    arrays = [padded, *(np.zeros((n, *padded.shape[1:]), padded.dtype) for n in (work, 9, 3))]
    velocity, scratch, stress, force = (fields(array, halo) for array in arrays)
    faces = (ctypes.c_double * (grid.shape[1] + 1))(*grid.face_positions(1))
    block = ctypes.byref(
        Block(grid.shape, grid.spacing, flow.viscosity, 1, 0, grid.shape[1], 0, faces, 1)
    )

    def add_force() -> None:
        assert arrays, "the fields only point to the arrays, which must stay alive"
        assert not library.closure_stress(block, velocity, scratch, stress)
        assert not library.closure_add_force(block, stress, force)

    return add_force


@torch.no_grad()
def rows(folder: Path) -> Iterator[dict[str, Any]]:
    for kind in ("local", "smagorinsky"):
        for dtype in (torch.float32, torch.float64):
            flows = [ncl.NavierStokes(ncl.Grid(s, (6, 2, 3), walls=True), 1e-3) for s in _SHAPES]
            recipe, source = (
                Recipe(kind=kind, options={}),
                folder / f"{kind}{dtype.itemsize}" / "closure.c",
            )
            about = {"physics": {"shape": _SHAPES[0]}, "version": ncl.__version__}
            write_source(build_closure(recipe, flows[0]), recipe, about, source, dtype)
            exported = compiled(source, *FLAGS)
            for flow in flows:
                u, closure = ncl.channel_start(flow.grid, dtype=dtype), build_closure(recipe, flow)
                both = partial(closure.to(dtype), u), _exported_force(exported, flow, u)
                # In turns, so that other work on the machine slows both alike.
                rounds = [[timeit.timeit(each, number=2) / 2 for each in both] for _ in range(20)]
                own, theirs = np.min(rounds, 0)
                yield {
                    "closure": kind,
                    "precision": str(dtype).removeprefix("torch."),
                    "grid": "x".join(map(str, flow.grid.shape)),
                    "ns_per_cell_in_ncl": 1e9 * own / flow.grid.cells,
                    "ns_per_cell_exported": 1e9 * theirs / flow.grid.cells,
                    "ratio": theirs / own,
                    "device": hardware(u.device),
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
