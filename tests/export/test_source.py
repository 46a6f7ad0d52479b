"""Closures as C and Fortran, against torch."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DUCT, ROOT

import ncl
from benchmarks.exported_c import Block, compiled, fields
from ncl.cli import main
from ncl.closures.building import build_closure
from ncl.closures.walls import WallUnits
from ncl.closures.weights import save_closure
from ncl.config.parts import Recipe
from ncl.export import source
from ncl.store.weights import shipped

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
LOCAL = {"channels": 6, "wall_model": True, "scalars": True}
HEAT = ncl.Scalar("T", 3e-3, (0.4, 0.4))
CHANNEL = ncl.NavierStokes(DUCT, 2e-3, scalars=[HEAT])
BOX = ncl.NavierStokes(ncl.Grid((7, 9, 37), (1, 2, 3)), 2e-3, scalars=[ncl.Scalar("T", 3e-3)])
needs_fortran = pytest.mark.skipif(not shutil.which("mpif90"), reason="needs gfortran and MPI")


def saved(folder, kind, options, dimension=3, **details):
    """Saves a closure whose weights are all random, also those that would start at zero."""
    physics = {"shape": [8] * dimension, "lengths": [1] * dimension, "viscosity": 1, "forcing": {}}
    recipe = Recipe(closure=kind, options=options)
    closure = build_closure(recipe, ncl.NavierStokes(ncl.Grid(physics["shape"]), 1))
    for weights in closure.parameters() if kind == "local" else ():
        weights.data += 0.2 * torch.randn_like(weights)
    save_closure(folder / "model", closure, recipe, {"physics": physics, **details})
    return folder / "model"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(kind, precision):
        folder = tmp_path_factory.mktemp(kind)
        if kind in shipped():
            model = Path(shutil.copy(shipped()[kind], folder))
        else:
            model = saved(folder, kind, LOCAL if kind == "local" else {})
        out = folder / "closure.c"
        main(["export", str(model), "--out", str(out), "--precision", precision])
        return model, compiled(out, "-std=c99", "-O1", *STRICT)

    return export


class Solver:
    """Holds a state as another solver would: with its own axes, its own strides, and a halo."""

    def __init__(self, library, flow, state, wall_axis, memory_order):
        (self.library, self.halo, self.work), self.flow, self.memory = library, flow, memory_order
        self.order = {0: [1, 0, 2], 2: [0, 2, 1]}.get(wall_axis, [0, 1, 2])
        padded = np.pad(state[0].numpy(), [(0, 0), *[(self.halo, self.halo)] * 3], "wrap")
        if flow.grid.walls:
            padded[:, :, : self.halo] = padded[:, :, -self.halo :] = np.nan
        self.state = self.laid_out(padded[[*self.order, 3]].transpose(0, *np.add(self.order, 1)))
        self.wall_axis = wall_axis if flow.grid.walls else -1

    def laid_out(self, values):
        if self.memory == "every other":
            return values.repeat(2, 3)[..., ::2]
        return [np.array(each, order=self.memory) for each in values]

    def blank(self, count, shape, value=np.nan):
        return self.laid_out(np.full((count, *shape), value, self.state[0].dtype))

    def forces(self, rows, has_wall_model, friction_velocity):
        """Gives the force in a slab of rows, and the fluxes into the walls that it touches."""
        grid, halo, run, across = self.flow.grid, self.halo, self.library, self.order.index(1)
        window = tuple(
            slice(rows.start, rows.stop + 2 * halo) if a == across else slice(None)
            for a in range(3)
        )
        state = [each[window] for each in self.state]
        shape, faces = (
            state[0].shape,
            (ctypes.c_double * (grid.shape[1] + 1))(*grid.face_positions(1)),
        )
        cells, spacing = (
            tuple(n - 2 * halo for n in shape),
            tuple(grid.spacing[a] for a in self.order),
        )
        block = Block(cells, spacing, self.flow.viscosity, self.wall_axis, has_wall_model)
        block.rows, block.first_row, block.faces = grid.shape[1], rows.start, faces
        block.friction_velocity, block = friction_velocity, ctypes.byref(block)
        arrays = [self.blank(count, shape) for count in (self.work, 9, 3)]
        force, (work, stress, flux) = self.blank(4, shape, 0), (fields(a, halo) for a in arrays)
        u, scalar, diffusivity = fields(state, halo), fields(state[3:], halo), ctypes.c_double(3e-3)
        assert not run.closure_stress(block, u, work, stress)
        assert not run.closure_add_force(block, stress, fields(force, halo))
        assert not run.closure_scalar_flux(block, u, scalar, diffusivity, work, flux)
        assert not run.closure_add_source(block, flux, fields(force[3:], halo))
        planes = []
        for side, is_touched in enumerate((rows.start == 0, rows.stop == grid.shape[1])):
            plane = self.blank(4, [1 if a == across else n for a, n in enumerate(cells)])
            value, out = ctypes.c_double(0.4), fields(plane[3:], 0)
            refusals = [
                run.closure_wall_stress(block, side, u, fields(plane, 0)),
                run.closure_wall_flux(block, side, u, scalar, diffusivity, value, out),
            ]
            assert refusals == [int(not (is_touched and grid.walls))] * 2
            planes += [] if any(refusals) else [self.in_ncl(plane)]
        return self.in_ncl(np.stack(force)[:, halo:-halo, halo:-halo, halo:-halo]), planes

    def in_ncl(self, values):
        return torch.tensor(np.stack(values)[[*self.order, 3]].transpose(0, *np.add(self.order, 1)))


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        ("local", "float32"),
        ("smagorinsky", "float64"),
        *(pytest.param(k, "float64", marks=pytest.mark.slow) for k in ("local", "local_3d")),
        *(pytest.param(k, "float32", marks=pytest.mark.slow) for k in ("vreman", "wale", "amd")),
    ],
)
@pytest.mark.parametrize("boundary", ["periodic", "no slip", "modelled"])
@pytest.mark.parametrize(
    ("wall_axis", "memory_order", "speed"),
    [(1, "C", 1), (2, "F", 1), (0, "every other", 1e4), (2, "C", 0)],
)
def test_blocks_on_threads_give_the_force_of_torch(
    kind, precision, boundary, wall_axis, memory_order, speed, exported
):
    (model, library), flow = exported(kind, precision), BOX if boundary == "periodic" else CHANNEL
    closure = ncl.load_closure(model, flow, network_precision="float32").double()
    rows = flow.grid.shape[1]
    state = speed * flow.project(torch.randn(1, *flow.state_shape, dtype=getattr(torch, precision)))
    with torch.no_grad():
        is_modelled, friction = boundary == "modelled", 0
        stress = (
            ncl.LES(flow, closure, "equilibrium").wall_model(state.double())
            if is_modelled
            else None
        )
        truth = closure(state.double(), wall_stress=stress)[0]
        if flow.grid.walls:
            friction = WallUnits(flow).velocity(state.double(), stress).item()
    solver = Solver(library, flow, state, wall_axis if flow.grid.walls else 1, memory_order)
    with ThreadPoolExecutor(3) as threads:
        slabs = [range(3), range(3, 4), range(4, rows)]
        parts = list(threads.map(lambda own: solver.forces(own, is_modelled, friction), slabs))
    force = torch.cat([part for part, _ in parts], 2)
    tolerance = 1e-5 if precision == "float32" else 1e-12
    for own in (slice(3), slice(3, 4)):
        assert (force[own] - truth[own]).norm() <= tolerance * truth[own].norm()
        if is_modelled:
            found = torch.cat([plane for _, planes in parts for plane in planes], 2)
            assert (found[own] - stress[0, own]).norm() <= tolerance * stress[0, own].norm()


def test_the_library_keeps_no_state_and_calls_only_mathematics(exported):
    model, _ = exported("smagorinsky", "float64")
    subprocess.run(["cc", "-O1", "-fno-pie", "-c", "closure.c"], cwd=model.parent, check=True)
    listed = subprocess.run(["nm", "closure.o"], cwd=model.parent, capture_output=True, text=True)
    symbols = [line.split()[-2:] for line in listed.stdout.splitlines()]
    assert {kind for kind, _ in symbols} <= {*"TtRrU"}
    called = {name for kind, name in symbols if kind == "U"} - {"__stack_chk_fail"}
    assert called <= {"exp", "log", "sqrt", "fmin", "fmax", "memcpy", "memset"}


@pytest.mark.parametrize(
    "change",
    [
        {"wall_axis": 3},
        {"first_row": 1},
        {"faces": None},
        {"viscosity": np.nan},
        {"friction_velocity": -1},
        {"cells": (0, 2, 2)},
        {"spacing": (1, 1, 0)},
    ],
    ids=str,
)
def test_a_block_that_makes_no_sense_is_refused(change, exported):
    library, halo, _ = exported("smagorinsky", "float64")[1]
    block = Block((2, 2, 2), (1, 1, 1), 1, 1, 0, 2, 0, (ctypes.c_double * 3)(0, 1, 2), 1)
    arrays = np.zeros((3, 9, *[2 + 2 * halo] * 3))
    arguments = ctypes.byref(block), *(fields(each, halo) for each in arrays)
    assert not library.closure_stress(*arguments)
    for name, value in change.items():
        setattr(block, name, value)
    assert library.closure_stress(*arguments) == 1


@pytest.mark.parametrize(
    ("kind", "options", "dimension", "details"),
    [
        ("leith", {}, 2, {}),
        (
            "vreman",
            {},
            2,
            {"wall_model": {"kind": "equilibrium", "options": {"height": 0.3, "roughness": 0.01}}},
        ),
        *(
            pytest.param(*case, {}, marks=pytest.mark.slow)
            for case in [
                ("local", LOCAL, 2),
                ("local", {"backscatter": True}, 3),
                ("local", LOCAL | {"backscatter": "modelled_walls"}, 2),
                ("clark", {}, 3),
                ("smagorinsky", {"prandtl": 0.4}, 2),
            ]
        ),
    ],
)
def test_the_files_compile_without_warnings_and_pass_their_own_test(
    kind, options, dimension, details, here
):
    main(
        ["export", str(saved(here, kind, options, dimension, **details)), "--out", "out/Eddies_2.c"]
    )
    files = ["out/Eddies_2.c", "out/Eddies_2_test.c"]
    for compiler in filter(shutil.which, ("gcc", "clang")):
        subprocess.run([compiler, "-std=c99", *source.FLAGS, *STRICT, *files, "-lm"], check=True)
        subprocess.run(["./a.out"], check=True)
    if shutil.which("gfortran"):
        subprocess.run(["gfortran", "-std=f2008", *STRICT, "-c", "out/Eddies_2.f90"], check=True)


def test_code_that_fails_its_test_is_not_written(here, monkeypatch):
    answers = source.known_answers
    monkeypatch.setattr(source, "known_answers", lambda *a: {**answers(*a), "spacing": (1, 1)})
    with pytest.raises(SystemExit, match="has failed its test"):
        main(["export", "leith", "--out", "closure.c"])
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stress_3d --out a.c", "and not stress"),
        ("dynamic_smagorinsky --out a.c", "averages over the whole grid"),
        ("vreman --out my-closure.c", "letters, digits or underscores"),
        ("vreman --out a.c --grid 8", "Remove --grid"),
        ("vreman --out a.c --options konstant=1", "Did you mean 'constant'"),
        ("vreman --out a.c --options 1", "KEY=VALUE"),
        ("vreman --out a.c --precision half", "float32"),
        ("stress_3d --out a.pt2 --options constant=1", "not with weights"),
    ],
)
def test_what_cannot_be_c_is_refused_with_the_cause(words, message, here):
    with pytest.raises(SystemExit, match=message):
        main(["export", *words.split()])
    assert not list(here.iterdir())


CALLER = """
program caller
  use closure
  implicit none
  integer, parameter :: h = closure_halo, nx = 6, ny = 5, nz = 11
  real(closure_real), dimension(4, 1-h:nx+h, 1-h:ny+h, 1-h:nz+h) :: s, f
  real(closure_real) :: stress(nx+2*h, ny+2*h, nz+2*h, 3, 3), walls(nx, ny, 4, 0:1)
  real(closure_real) :: work(nx+2*h, ny+2*h, nz+2*h, closure_work), flux(nx+2*h, ny+2*h, nz+2*h, 3)
  type(closure_block) :: b
  integer :: side
  allocate(b%faces(0:nz))
  open (10, file="in.bin", access="stream")
  read (10) b%spacing, b%faces, s
  b%viscosity = 2d-3; b%wall_axis = 3; b%has_wall_model = .true.; f = 0
  call closure_stress(b, s(1,:,:,:), s(2,:,:,:), s(3,:,:,:), work, stress)
  call closure_add_force(b, stress, f(1,:,:,:), f(2,:,:,:), f(3,:,:,:))
  call closure_scalar_flux(b, s(1,:,:,:), s(2,:,:,:), s(3,:,:,:), s(4,:,:,:), 3e-3, work, flux)
  call closure_add_source(b, flux, f(4,:,:,:))
  do side = 0, 1
    call closure_wall_stress(b, side, s(1,:,:,:), s(2,:,:,:), s(3,:,:,:), walls(:,:,1:3,side))
    call closure_wall_flux(b, side, s(1,:,:,:), s(2,:,:,:), s(3,:,:,:), s(4,:,:,:), 3e-3, 0.4, &
      walls(:,:,4,side))
  end do
  open (11, file="out.bin", access="stream")
  write (11) f(:, 1:nx, 1:ny, 1:nz), walls
end program
"""


@pytest.mark.slow
@needs_fortran
@pytest.mark.parametrize("speed", [0, 1])
def test_the_fortran_module_gives_the_force_of_torch_on_sections_of_arrays(speed, exported, here):
    model, (_, halo, _) = exported("local", "float32")
    (here / "caller.f90").write_text(CALLER)
    files = [model.with_name(name) for name in ("closure.f90", "closure.so")]
    subprocess.run(["gfortran", "-std=f2008", *STRICT, *files, "caller.f90"], check=True)
    state = speed * CHANNEL.project(torch.randn(1, *CHANNEL.state_shape))
    padded = np.pad(state[0, [0, 2, 1, 3]].numpy(), [(0, 0), *[(halo, halo)] * 3], "wrap")
    sizes = np.array([*(DUCT.spacing[a] for a in (0, 2, 1)), *DUCT.faces])
    (here / "in.bin").write_bytes(sizes.tobytes() + padded.transpose(2, 3, 1, 0).tobytes())
    subprocess.run(["./a.out"], check=True)
    force, walls = torch.from_numpy(np.fromfile("out.bin", "f4")).split([4 * DUCT.cells, 240])
    closure = ncl.load_closure(model, CHANNEL).double().requires_grad_(False)
    stress = closure.wall_model(state.double())
    pairs = (
        (force.view(11, 5, 6, 4).permute(3, 2, 0, 1), closure(state.double(), wall_stress=stress)),
        (walls.view(2, 4, 5, 6).permute(1, 3, 0, 2), stress),
    )
    for found, truth in pairs:
        assert (found[[0, 2, 1, 3]] - truth[0]).norm() <= 1e-5 * truth.norm()


@pytest.mark.slow
@needs_fortran
@pytest.mark.parametrize("kind", ["smagorinsky", "local", "local_3d"])
def test_the_fortran_solver_on_two_ranks_follows_the_les_of_ncl(kind, here):
    model = saved(here, kind, {"channels": 8, "wall_model": True}) if kind == "local" else kind
    # Open MPI wants to be told that it may run as root, and on a machine that is busy.
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowed["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    command = [sys.executable, ROOT / "examples" / "fortran_channel" / "run.py", model]
    done = subprocess.run(command, env=os.environ | allowed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) < 1e-9
