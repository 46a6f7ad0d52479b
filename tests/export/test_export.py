import json
import math
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from experiments import compute, result, smoke
from support import distance

import ncl
from ncl.cli import main
from ncl.closures.building import build_closure
from ncl.closures.weights import save_closure
from ncl.config.channel import stretched_faces
from ncl.config.closures import BUILT_INS
from ncl.config.parts import Recipe
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.export.checking import compare
from ncl.export.exporting import export_closure
from ncl.flows.building import build_flow, trial_fields
from ncl.store.weights import shipped

# Importing a name that maps to None fails, so these processes cannot reach ncl.
STRANGERS = {
    "onnx": """
import sys; sys.modules["ncl"] = sys.modules["torch"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
numpy.save("force.npy", session.run(["force"], {"u": numpy.load("u.npy")})[0])
print(session.get_modelmeta().custom_metadata_map["ncl"])
""",
    "pt2": """
import sys; sys.modules["ncl"] = None
import numpy, torch
attached = {"ncl.json": ""}
closure = torch.export.load("model.pt2", extra_files=attached).module()
numpy.save("force.npy", closure(torch.from_numpy(numpy.load("u.npy"))).numpy())
print(attached["ncl.json"])
""",
}


def exported(model, suffix, u):
    """Checks the file in a process without ncl, and returns the description attached to it."""
    main(["export", str(model), "--out", f"model.{suffix}"])
    np.save("u.npy", u.numpy())
    command = [sys.executable, "-c", STRANGERS[suffix]]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    assert distance(torch.tensor(np.load("force.npy")), ncl.load_closure(model)(u)) < 1e-5
    return json.loads(printed)


def untrained(folder, shape, closure, walls=False, **recipe):
    """Saves a closure, and returns a field for it."""
    physics = {"shape": shape, "lengths": [2, 1, 1][: len(shape)], "viscosity": 0.01, "forcing": {}}
    if walls:
        physics["faces"] = stretched_faces(shape[1], 1, 1.5)
    flow, recipe = (
        build_flow(Physics(**physics)),
        Recipe(**{"closure": closure, "options": {}, **recipe}),
    )
    module = build_closure(recipe, flow)
    save_closure(folder, module, recipe, {"physics": physics})
    return trial_fields(flow, torch.float32, 9)


@pytest.mark.parametrize(
    "suffix", [pytest.param(s, marks=() if s == "onnx" else pytest.mark.slow) for s in STRANGERS]
)
@pytest.mark.parametrize("name", ["cnn", pytest.param("stress", marks=pytest.mark.slow)])
def test_a_trained_closure_runs_without_ncl_and_describes_itself(name, suffix, cached):
    model = {"name": name, "closure": name, "prior": {"iterations": 10}}
    experiment = compute(smoke(name=name, models=[model], posterior={"iterations": 0}))
    u = torch.cat([ncl.random_field(ncl.Grid((16, 16)), seed=seed) for seed in range(5, 10)])
    attached = exported(f"results/{name}/models/{name}_prior_16x16_face_seed0", suffix, u)
    assert (attached["filter"], attached["format_version"]) == ("face", 1)
    assert (attached["physics"]["shape"], attached["physics"]["viscosity"]) == ([16, 16], 1 / 500)
    assert "upper face" in attached["staggering"]
    [errors] = attached["test_errors"].values()
    assert errors["error_mean"] == result(experiment, "evaluate", name, "metrics")["error_mean"]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", STRANGERS)
@pytest.mark.parametrize(
    ("name", "shape", "walls"),
    [
        (name, shape, walls)
        for name, built_in in BUILT_INS.items()
        for shape, walls in (([12, 10], False), ([6, 10, 5], False), ([6, 10, 5], True))
        if len(shape) in built_in.dimensions and (built_in.walls or not walls)
    ],
    ids=str,
)
def test_every_built_in_exports_or_is_refused(name, shape, walls, suffix, here):
    u = untrained(here / "model", shape, name, walls)
    if (name, suffix) == ("fno", "onnx"):
        with pytest.raises(SystemExit, match=r"cannot hold the closure 'fno'.* Try \.pt2"):
            exported(here / "model", suffix, u)
    else:
        exported(here / "model", suffix, u)


def loaded(path):
    if path.suffix == ".pt2":
        return torch.export.load(path).module()
    session = onnxruntime.InferenceSession(path)
    return lambda u: torch.from_numpy(session.run(None, {"u": u.numpy()})[0])


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        pytest.param(n, s, marks=() if (n, s) == ("stress_2d_64", "onnx") else pytest.mark.slow)
        for n in shipped()
        for s in STRANGERS
    ],
)
def test_shipped_weights_give_the_same_force_where_the_fluid_is_still(name, suffix, here):
    main(["export", name, "--out", f"model.{suffix}"])
    closure = ncl.load_pretrained(name, network_precision="float32")
    from_file, u = (
        loaded(here / f"model.{suffix}"),
        trial_fields(ncl.NavierStokes(closure.grid, 0), torch.float32, 7),
    )
    u[:, :, 4:] = 0
    for scale in (1, 1e-7, 1e4):
        assert distance(from_file(scale * u), closure(scale * u)) < 1e-4
    assert not from_file(0 * u).any()


def own_closure(folder, *lines):
    """Saves a closure whose `forward` is these lines, the first of which is line 6 of own.py."""
    code = (
        "import torch\n"
        "class Own(torch.nn.Module):\n"
        "    def __init__(self, flow):\n"
        "        super().__init__()\n"
        "    def forward(self, u):\n"
    ) + "".join(f"        {line}\n" for line in lines)
    untrained(folder, [12, 10], "own.py:Own", sources={"own.py": code})
    return folder


@pytest.mark.parametrize("suffix", STRANGERS)
def test_an_einsum_of_three_and_a_small_guard_come_through(suffix, here):
    model = own_closure(
        here / "model",
        "s = u[:, :, None] * u[:, None].roll(1, 3)",
        "trace = torch.einsum('nab...,nbc...,nca...->n...', s, s, s)",
        "return u * trace[:, None].cos() / (u.abs() + 1e-9)",
    )
    export_closure(model, out := here / f"model.{suffix}")
    from_file = loaded(out)
    for batch, scale in ((1, 0.5), (5, 1e-9)):
        u = scale * torch.randn(batch, 2, 12, 10).double()
        cubed = (u * u.roll(1, 2)).sum(1, keepdim=True) ** 3
        assert distance(from_file(u.float()), u * cubed.cos() / (u.abs() + 1e-9)) < 1e-5


BRANCH = (
    "return u if u.sum() > 0 else -u",
    r"data-dependent.* line 6 of own\.py: return u if.*-u\.$",
)
OTHER_RESULT = "return u / u.abs() if torch.compiler.is_exporting() else u.sign()"


@pytest.mark.parametrize(
    ("line", "cause", "suffix"),
    [
        (*BRANCH, "pt2"),
        pytest.param(*BRANCH, "onnx", marks=pytest.mark.slow),
        ("return u * torch.ones(len(u), 1, 1, 1)", "fixes the size of the batch", "pt2"),
        *((OTHER_RESULT, "on still fluid, its result is not finite", s) for s in STRANGERS),
    ],
    ids=range(5),
)
def test_a_failed_export_gives_its_cause(line, cause, suffix, here):
    with pytest.raises(InputError, match=cause):
        export_closure(own_closure(here / "model", line), here / f"model.{suffix}")
    assert not (here / f"model.{suffix}").exists()


GRID = ncl.Grid((12, 10))
FIELDS = trial_fields(ncl.NavierStokes(GRID, 0), torch.float32, 0, 1, 2)


@pytest.mark.parametrize("fault", [lambda force: force + math.nan, lambda force: 2 * force + 1e-3])
@pytest.mark.parametrize(
    ("field", "is_hit"),
    [
        ("ordinary fields", lambda u: True),
        ("still fluid", lambda u: not u.any()),
        ("partly still fluid", lambda u: u.any() and not u.all()),
        ("a uniform flow", lambda u: u.any() and torch.equal(u, u.roll(1, 2))),
        ("a tiny field", lambda u: 0 < u.abs().max() < 1e-4),
        ("a huge field", lambda u: u.abs().max() > 1e4),
    ],
)
def test_the_check_finds_a_fault_that_only_one_kind_of_field_shows(field, is_hit, fault):
    def faulty(u):
        return fault(u.square()) if is_hit(u) else u.square()

    with pytest.raises(InputError, match=f"^on {field}"):
        compare(faulty, torch.square, FIELDS, GRID)


def test_the_check_of_tiny_fields_is_relative():
    def doubled_if_tiny(u):
        return u.square() * (2 if u.abs().max() < 1e-4 else 1)

    with pytest.raises(InputError, match=re.escape("tiny field (times 1e-05)")):
        compare(doubled_if_tiny, torch.square, FIELDS, GRID)


def test_a_force_that_is_all_round_off_is_checked_where_it_is_not():
    def divergence(u):
        return u * ncl.operators.divergence(u, GRID)[:, None]

    assert compare(lambda u: divergence(u.double()), divergence, FIELDS, GRID).gap > 0.1
    with pytest.raises(InputError, match="off by"):
        compare(lambda u: 1.001 * divergence(u.double()), divergence, FIELDS, GRID)


def test_random_numbers_do_not_pass_for_round_off():
    with pytest.raises(InputError, match="two answers for one field"):
        compare(torch.randn_like, torch.randn_like, FIELDS, GRID)


def test_fields_on_which_the_closure_itself_fails_are_reported():
    def direction(u):
        return u / u.abs()

    assert compare(direction, direction, FIELDS, GRID) == (0, ["still fluid", "partly still fluid"])


@pytest.mark.parametrize("suffix", STRANGERS)
def test_a_closure_that_a_format_cannot_hold_is_refused_by_name(suffix, here):
    code = (
        "import scipy.ndimage, torch\n"
        "class Moody(torch.nn.Module):\n"
        "    def __init__(self, flow):\n"
        "        super().__init__()\n"
        "    def forward(self, u):\n"
        "        return torch.from_numpy(scipy.ndimage.laplace(u.numpy()))\n"
    )
    untrained(here / "model", [8, 8], "moody.py:Moody", sources={"moody.py": code})
    (here / f"old.{suffix}").write_text("kept")
    with pytest.raises(SystemExit, match=r"cannot hold the closure 'moody\.py:Moody'"):
        main(["export", "model", "--out", f"old.{suffix}"])
    assert (here / f"old.{suffix}").read_text() == "kept"


@pytest.mark.parametrize(
    ("out", "message"), [("model.pt", "must end in .c, .onnx or .pt2"), ("model.pt2", "is missing")]
)
def test_a_wrong_name_is_refused(out, message, here):
    with pytest.raises(SystemExit, match=message):
        main(["export", "absent", "--out", out])
