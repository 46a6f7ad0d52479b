import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from experiments import compute, result, smoke
from support import distance

import ncl
from ncl.cli import main
from ncl.closures.building import build_closure
from ncl.closures.weights import save_closure
from ncl.config.closures import BUILT_INS
from ncl.config.parts import Recipe
from ncl.config.physics import Physics
from ncl.flows.building import build_flow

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


def untrained(folder, shape, closure, **recipe):
    """Saves a closure, and returns a field for it."""
    physics = {"shape": shape, "lengths": [2, 1, 1][: len(shape)], "viscosity": 0.01, "forcing": {}}
    flow, recipe = (
        build_flow(Physics(**physics)),
        Recipe(**{"closure": closure, "options": {}, **recipe}),
    )
    module = build_closure(recipe, flow)
    save_closure(folder, module, recipe, {"physics": physics})
    return ncl.random_field(flow.grid, seed=9)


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
    ("name", "shape"), [*((name, [12, 10]) for name in BUILT_INS), ("stress", [6, 8, 5])], ids=str
)
def test_every_built_in_exports_or_is_refused(name, shape, suffix, here):
    u = untrained(here / "model", shape, name)
    if (name, suffix) == ("fno", "onnx"):
        with pytest.raises(SystemExit, match=r"cannot hold the closure 'fno'.* Try \.pt2"):
            exported(here / "model", suffix, u)
    else:
        exported(here / "model", suffix, u)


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
    ("out", "message"), [("model.pt", "must end in .onnx or .pt2"), ("model.pt2", "is missing")]
)
def test_a_wrong_name_is_refused(out, message, here):
    with pytest.raises(SystemExit, match=message):
        main(["export", "absent", "--out", out])
