"""What jobs ask of Slurm, read from a stand-in for `sbatch`, and a GPU that torch cannot use."""

import os
import re
import warnings

import pytest
import torch
from experiments import call, command, compute, smoke, write_config

from benchmarks.measuring import child_environment
from ncl.errors import InputError
from ncl.jobs.job import STAGES
from ncl.pipeline import capacity, resources
from ncl.planning.plan import plan
from ncl.runtime import hardware
from ncl.store.files import read_json

JOBS = {job.stage: job for job in plan(smoke(device="auto"))}
ONE_DNS = {"models": [], "dns": {"trajectories": {"train": 0, "valid": 0}}}
TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040). Please update."


@pytest.mark.parametrize(
    ("stage", "stated", "expected"),
    [
        ("dns", {"gpu": 1, "gpu_model": "a100"}, {"gpu": 1, "gpu_model": "a100"}),
        ("dns", {"gpu": 1, "gres": "gpu:1"}, {"gres": "gpu:1"}),
        ("dns", {"gpu": 0, "gres": "gpu:a100:1"}, {"gres": "gpu:a100:1"}),
        ("dns", {"gpu": 1, "gres": "gpu:1", "gpu_model": "a100"}, {"gres": "gpu:a100:1"}),
        ("dns", {"gpu": 1, "gres": "tmp:10G"}, {"gpu": 1, "gres": "tmp:10G"}),
        ("dns", {"gpu": 0, "gpu_model": "a100"}, {"gpu": 0}),
        ("filter", {"gpu": 0, "gpu_model": "a100"}, {"gpu": 0}),
        ("filter", {"gpu": 0, "gres": "gpu:1"}, {"gpu": 0}),
        ("filter", {"gpu": 0, "gres": "tmp:10G"}, {"gpu": 0, "gres": "tmp:10G"}),
        ("filter", {"gpu": 1, "gres": "gpu:1"}, {"gres": "gpu:1"}),
    ],
)
def test_a_gpu_is_asked_for_once_and_only_by_a_job_that_uses_it(stage, stated, expected):
    assert resources.one_gpu_request(JOBS[stage], stated) == expected


def test_a_retry_asks_for_more_time_only_if_it_starts_afresh():
    grows = {s for s, job in JOBS.items() if resources.minutes(job, 4) > resources.minutes(job, 1)}
    assert grows == {"filter", "evaluate", "plots"}


@pytest.mark.parametrize(
    ("device", "resource", "flags"),
    [
        ("auto", "gres=gpu:1", ["--gres=gpu:1"]),
        pytest.param("auto", "gpu_model=a100", ["--gpus=a100:1"], marks=pytest.mark.slow),
        pytest.param("cpu", "gpu_model=a100", [], marks=pytest.mark.slow),
    ],
)
def test_sbatch_gets_all_threads_and_one_flag_for_the_gpu(device, resource, flags, tmp_path):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    (programs := tmp_path / "bin").mkdir()
    for name in ("sbatch", "sinfo", "sacct", "sacctmgr", "scontrol", "squeue", "scancel", "sshare"):
        record = f'echo "$@" > {tmp_path}/flags; exit 1' if name == "sbatch" else "exit 0"
        (programs / name).write_text(f"#!/bin/sh\n{record}\n")
        (programs / name).chmod(0o755)
    write_config(tmp_path, device=device, threads=48, **ONE_DNS)
    options = ["--profile", "profiles/slurm", "--retries", "0", "--slurm-no-account"]
    options += ["--slurm-init-seconds-before-status-checks", "1"]
    options += ["--default-resources", "slurm_partition=main", resource]
    variables = {**child_environment(), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    printed = call(command("dns", *options), tmp_path, succeeds=False, env=variables)
    assert "dns test_0 failed" in printed
    submitted = (tmp_path / "flags").read_text().partition("--wrap")
    assert re.findall(r"--(?:gres|gpus)=\S+", submitted[0] + submitted[2]) == flags
    assert "--cpus-per-task=48" in submitted[0]
    assert re.search(r"--cores '?48", submitted[2])


@pytest.fixture(params=["warns", "has warned before"])
def old_driver(request, monkeypatch):
    def is_available():
        if request.param == "warns":
            warnings.warn(f"CUDA initialization: {TOO_OLD}", stacklevel=1)
        return False

    def init():
        raise RuntimeError(TOO_OLD)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", init)
    hardware.unusable_gpu.cache_clear()
    yield
    hardware.unusable_gpu.cache_clear()


@pytest.mark.filterwarnings("ignore:CUDA initialization")
def test_a_driver_that_is_too_old_is_named(old_driver, here, caplog):
    [job] = compute(smoke(device="auto", **ONE_DNS), "dns").up_to("dns")
    assert re.search(r"WARNING.*on the CPU.*too old \(found version 11040\).*install", caplog.text)
    assert "too old" in read_json(job.output / "record.json")["unused_gpu"]
    with pytest.raises(InputError, match=r"device: cuda was asked for.*too old"):
        hardware.usable_gpus("cuda")


def test_a_machine_without_a_gpu_draws_no_warning_unless_it_was_granted_one(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert hardware.unusable_gpu.__wrapped__() is None
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "without CUDA" in hardware.unusable_gpu.__wrapped__()


@pytest.mark.parametrize(("gpu", "timing"), [(0, 16), (80e9, 2)])
def test_timings_on_a_cpu_hold_every_core_and_a_report_several(gpu, timing, monkeypatch):
    monkeypatch.setattr(capacity, "_gpu_for", lambda jobs: gpu)
    models = [{"name": "m", "closure": "cnn"}]
    settings = {"threads": 2, "device": "auto", "evaluation": {"worth": True}, "models": models}
    small, large = (
        {
            job.stage: capacity.cores_for(job, 16)
            for job in plan(smoke(**settings, training_seeds=[*range(seeds)]))
        }
        for seeds in (1, 40)
    )
    assert small == dict.fromkeys(STAGES, 2) | {"worth": timing, "plots": 4}
    assert large == small | {"plots": 16}
