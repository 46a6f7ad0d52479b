"""The smoke workflow on the cluster that `make test-slurm` starts."""

import os
import re
import subprocess
import time

import pytest
from experiments import SMALL_CNN, command, numbers, snakemake, write_config

from benchmarks.measuring import child_environment

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("NCL_TEST_SLURM" not in os.environ, reason="run `make test-slurm`"),
]
# A CNN that is too slow for its time limit, on any machine, while the file `drag` exists.
DAWDLER = """
import os, time
from ncl.closures.cnn import CNN

class Dawdler(CNN):
    def forward(self, u):
        time.sleep(os.path.exists("drag") * self.training)
        return super().forward(u)
"""
# An initial field that notes its job's memory, and keeps the job running while `drag` exists.
LOITERER = """
import os, time
from pathlib import Path
import ncl
from ncl.pipeline import memory

def start(grid, seed):
    if job := os.environ.get("SLURM_JOB_ID"):
        Path(f"granted-{job}").write_text(str(memory.granted()))
        while os.path.exists("drag"):
            time.sleep(0.1)
    return ncl.random_field(grid, peak_wavenumber=2, seed=seed)
"""
MODELS = [
    {"name": "smagorinsky", "closure": "smagorinsky"},
    {**SMALL_CNN, "closure": "dawdler.py:Dawdler"},
]


def wait_for(condition, process, seconds=900):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.2)


def queue():
    columns = "State,tres-per-job,tres-per-node,MinMemory,TimeLimit"
    return subprocess.check_output(["squeue", "--noheader", "--Format", columns], text=True)


def test_the_workflow_outlasts_a_time_limit_and_an_edit_of_its_config(tmp_path):
    local, cluster = tmp_path / "local", tmp_path / "cluster"
    for folder in (local, cluster):
        folder.mkdir()
        (folder / "dawdler.py").write_text(DAWDLER)
        write_config(folder, device="auto", models=MODELS)
    snakemake(local)

    (cluster / "drag").touch()
    options = [
        *("--profile", "profiles/slurm", "--set-resources", "run_prior:runtime=1"),
        # This cluster keeps no accounts, and its jobs take seconds.
        *("--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", "2"),
        *("--seconds-between-status-checks", "2", "--slurm-no-account"),
    ]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(
            command(*options), cwd=cluster, env=child_environment(), stdout=log, stderr=log
        )

    def prior_log():
        return "".join(path.read_text() for path in cluster.glob("results/smoke/logs/prior/*"))

    try:
        wait_for(lambda: re.search(r"PENDING.*gpu.* 3\d+M +1\d:00", queue()), process, 90)
        write_config(cluster, flow={"reynolds": 50}, prior={"learning_rate": 1}, models=[])
        (cluster / "dawdler.py").write_text("raise SystemExit('this was edited meanwhile')")
        wait_for(lambda: "Stopped" in prior_log(), process)
        (cluster / "drag").unlink()
        assert process.wait(timeout=1200) == 0
    finally:
        process.kill()
        print((tmp_path / "log").read_text())
    assert "TIMEOUT" in (tmp_path / "log").read_text()
    assert re.search(r"Resuming from iteration [1-9]", prior_log())
    assert numbers(cluster) == numbers(local)


def test_a_job_that_is_cancelled_and_then_preempted_is_retried_with_its_memory(tmp_path):
    """The run asks `sacct`, which never answers on this cluster."""
    (tmp_path / "loiterer.py").write_text(LOITERER)
    (tmp_path / "drag").touch()
    dns = {"trajectories": {"train": 0, "valid": 0}}
    write_config(tmp_path, models=[], dns=dns, flow={"initial": {"kind": "loiterer.py:start"}})
    options = [
        *("--profile", "profiles/slurm", "--set-resources", "run_dns:mem_mb_per_cpu=2500"),
        *("--slurm-init-seconds-before-status-checks", "2", "--slurm-no-account"),
        *("--slurm-status-command", "sacct"),
    ]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(
            command("dns", *options), cwd=tmp_path, env=child_environment(), stdout=log, stderr=log
        )

    def started():
        return sorted(tmp_path.glob("granted-*"), key=lambda path: path.stat().st_mtime)

    try:
        wait_for(started, process, 300)
        subprocess.run(["scancel", started()[0].name.removeprefix("granted-")], check=True)
        wait_for(lambda: len(started()) == 2, process, 300)
        urgent = ["sbatch", "--partition=urgent", "--cpus-per-task=2", "--wait", "--wrap=true"]
        subprocess.run(urgent, cwd=tmp_path, check=True, timeout=300)
        (tmp_path / "drag").unlink()
        assert process.wait(timeout=300) == 0
    finally:
        process.kill()
        print(printed := (tmp_path / "log").read_text())
    assert re.findall(r"has ended as '(\w+)'", printed) == ["CANCELLED", "PREEMPTED"]
    assert [float(path.read_text()) for path in started()] == 3 * [2500 * 2**20]
