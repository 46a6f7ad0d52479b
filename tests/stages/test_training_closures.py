"""Closures in the workflow: every learned built-in, and the user's own."""

import math

import numpy as np
import pytest
import torch
from experiments import compute, output, result, smoke, snakemake, write_config
from support import ROOT, distance

import ncl
from ncl.config.closures import BUILT_INS
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.pipeline.experiment import Experiment
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out
from ncl.store.trajectory import Trajectory

EXAMPLE = f"{ROOT / 'examples' / 'my_closure.py'}:MyClosure"
OPTIONS = {"attention": {"channels": [8, 8]}, "skew_symmetric": {"channels": [8, 8]}}
LEARNED = [name for name, built_in in BUILT_INS.items() if built_in.training == "learned"]


@pytest.mark.parametrize(
    "closure",
    [
        *(
            pytest.param(n, marks=() if n in ("stress", "local") else pytest.mark.slow)
            for n in LEARNED
        ),
        pytest.param(EXAMPLE, id="example"),
    ],
)
def test_each_learned_closure_lowers_its_loss_in_the_smoke_workflow(closure, device, cached):
    model = {"name": "model", "closure": closure, "options": OPTIONS.get(closure)}
    config = smoke(
        device=device.type, training_seeds=int(device.type == "cuda"), models=[model],
        prior={"iterations": 60, "batch_size": 4}, posterior={"iterations": 4, "unroll": 2},
    )  # fmt: skip
    experiment = compute(config)
    prior, posterior = (result(experiment, s, "model", "history") for s in ("prior", "posterior"))
    assert np.mean(prior["losses"][-10:]) < 0.98 * np.mean(prior["losses"][:10])
    assert (prior["skipped"], posterior["skipped"]) == (0, 0)
    assert np.isfinite(result(experiment, "evaluate", "model_posterior", "metrics")["error_mean"])
    assert result(experiment, "posterior", "model", "record")["cuda_graph"] == (
        device.type == "cuda"
    )


@torch.no_grad()
def training_error(experiment, equation):
    """Over the eight windows of 15 intervals on which the smoke config fits a constant."""
    u = torch.tensor(training_data(experiment).read("u"))
    starts, errors = np.linspace(0, 15, 8).round().astype(int), []
    v = u[starts]
    for step in range(1, 16):
        v = ncl.advance(equation, v, 0.005, 2)
        errors += map(distance, v, u[starts + step])
    return np.mean(errors)


def training_data(experiment):
    return Trajectory(output(experiment, "filter", "16x16_face_train") / "data.zarr")


@pytest.mark.slow
def test_classical_constants_are_fitted_and_beat_no_closure_on_their_training_data(device, cached):
    names = [n for n in BUILT_INS if n not in LEARNED and 2 in BUILT_INS[n].dimensions]
    models = [{"name": name, "closure": name} for name in names]
    seed = int(device.type == "cuda")
    experiment = compute(smoke(device=device.type, seed=seed, models=models))
    flow = build_flow(training_data(experiment).header.physics)
    for name in names:
        assert np.isfinite(result(experiment, "evaluate", name, "metrics")["error_mean"])
        if BUILT_INS[name].training == "fitted":
            history = result(experiment, "posterior", name, "history")
            errors = dict(
                zip(history["constants"], dict(history["validation"]).values(), strict=True)
            )
            constant = result(experiment, "evaluate", name, "metrics")["constant"]
            assert constant == pytest.approx(min(errors, key=errors.get))
            closure = ncl.load_closure(output(experiment, "posterior", name))
            fitted = training_error(experiment, ncl.LES(flow, closure))
            assert fitted == pytest.approx(min(errors.values()), rel=1e-3)
            assert fitted < 0.995 * training_error(experiment, flow)


def test_weights_of_an_own_closure_outlive_its_file_and_take_second_derivatives(cached):
    (cached / "mine.py").write_text((ROOT / "examples" / "my_closure.py").read_text())
    model = {"name": "mine", "closure": "mine.py:MyClosure", "options": {"width": "3"}}
    experiment = compute(smoke(models=[model], prior={"iterations": 3}), "prior")
    (cached / "mine.py").unlink()
    closure = ncl.load_closure(output(experiment, "prior")).double()
    assert closure.write.in_channels == 3

    flow = ncl.NavierStokes(ncl.Grid((8, 6)), 0.01)
    u, direction = torch.randn(2, 1, 2, 8, 6, dtype=torch.float64)

    def energy(v):
        return ncl.advance(ncl.LES(flow, closure), v, 0.01, 2).square().sum()

    ahead, behind = (
        torch.autograd.functional.vjp(energy, u + s * direction)[1] for s in (1e-5, -1e-5)
    )
    curvature = torch.autograd.functional.vhp(energy, u, direction)[1]
    assert distance(curvature, (ahead - behind) / 2e-5) < 1e-7


def test_an_import_path_names_a_closure_too(cached):
    model = {"name": "net", "closure": "examples.my_closure:MyClosure"}
    experiment = compute(smoke(models=[model], prior={"iterations": 3}), "prior")
    assert type(ncl.load_closure(output(experiment, "prior"))).__module__ == "examples.my_closure"


def faulty(folder, result):
    (folder / "bad.py").write_text(
        "import torch\n"
        "class Bad(torch.nn.Module):\n"
        "    def __init__(self, flow):\n"
        "        super().__init__()\n"
        "        self.gain = torch.nn.Parameter(torch.zeros(()))\n"
        "    def forward(self, u):\n"
        f"        return {result}\n"
    )
    return [{"name": "bad", "closure": "bad.py:Bad"}]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("self.gain * u[:, :1]", r"like its input, \(2, 2, 16, 16\)"),
        ("(self.gain * u).double()", "not .* torch.float64"),
        ("u / self.gain", "values that are not finite"),
        ("(self.gain * u).square().sqrt()", "gradient of gain is not finite"),
        ("2 * u", "'gain' gets no gradient"),
        ("(self.gain * u).detach()", "detached"),
        ("self.gian * u", r"AttributeError.*\(bad.py, line 7\)"),
    ],
)
def test_a_faulty_closure_is_named_with_its_fault(result, message, here):
    experiment = Experiment(smoke(models=faulty(here, result)))
    [trial] = trials_for(experiment.jobs, experiment.jobs, math.inf)
    with pytest.raises(InputError, match=rf"closure bad\.py:Bad: .*{message}"):
        try_out(trial)


@pytest.mark.slow
def test_that_check_comes_before_any_job(tmp_path):
    write_config(tmp_path, models=faulty(tmp_path, "2 * u"))
    printed = snakemake(tmp_path, succeeds=False)
    assert "'gain' gets no gradient" in printed
    assert "Traceback" not in printed
    assert not list(tmp_path.glob("results/_store/*/*/output"))
