"""Interrupted runs go on from their last checkpoint, and end on the same bits."""

import errno
import os
import random
import re
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from experiments import (
    SMALL_CNN,
    command,
    compute,
    numbers,
    smoke,
    snakemake,
    write_config,
)

from benchmarks.measuring import child_environment
from ncl.pipeline.experiment import Experiment
from ncl.runtime import runner
from ncl.store import checkpoint, trajectory_writer
from ncl.store.checkpoint import Checkpoints

# Long enough for a signal to land well inside each job.
LONGER = {
    "checkpoint_seconds": 0.05,
    "models": [SMALL_CNN],
    "dns": {"duration": 8},
    "prior": {"iterations": 800},
    "posterior": {"iterations": 50},
}


def end_of(process):
    """Waits for a Snakemake that leads its own process group, and for the jobs that it started."""
    process.wait(timeout=120)
    while any(p.status() != psutil.STATUS_ZOMBIE for p in members(process.pid)):
        time.sleep(0.05)


def members(group):
    for process in psutil.process_iter():
        try:
            if os.getpgid(process.pid) == group:
                yield process
        except ProcessLookupError:
            continue


def interrupt(folder, stage, sign, delay, targets=()):
    """Starts the command, and signals it a while after the stage's first checkpoint."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        command(*targets), cwd=folder, env=child_environment(), start_new_session=True, **quiet
    )
    try:
        while not (saved := list(folder.glob(f"results/_store/{stage}/*/partial-*/latest.*"))):
            assert process.poll() is None, f"the run ended before a checkpoint of {stage}"
            time.sleep(0.01)
        time.sleep(delay)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, sign)
        end_of(process)
    job = saved[0].parents[1]
    assert not (job / "output").exists(), "the job had finished before the signal"
    return job.name


def test_a_dns_that_is_killed_resumes_to_the_same_bits(tmp_path, monkeypatch):
    one_dns = {"models": [], "dns": {"duration": 8, "trajectories": {"train": 0, "valid": 0}}}
    expected = run_in(tmp_path / "whole", monkeypatch, smoke(**one_dns))
    write_config(tmp_path, checkpoint_seconds=0.05, **one_dns)
    key = interrupt(tmp_path, "dns", signal.SIGKILL, delay=0.1, targets=["dns"])
    snakemake(tmp_path, "dns")
    assert numbers(tmp_path) == expected
    [log] = tmp_path.glob(f"results/smoke/logs/dns/*{key}.log")
    assert re.search("Resuming from step [1-9]", log.read_text())


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    write_config(folder, **{**LONGER, "checkpoint_seconds": 300})
    snakemake(folder)
    return numbers(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sign", "seed"),
    [(signal.SIGKILL, 0), (signal.SIGKILL, 1), (signal.SIGINT, 2), (signal.SIGTERM, 3)],
)
def test_a_killed_workflow_resumes_to_the_same_bits(sign, seed, undisturbed, tmp_path):
    write_config(tmp_path, **LONGER)
    delays = random.Random(seed)
    keys = {
        stage: interrupt(tmp_path, stage, sign, delays.uniform(0, 0.6))
        for stage in ("dns", "prior", "posterior")
    }
    snakemake(tmp_path)
    assert numbers(tmp_path) == undisturbed
    for stage, key in keys.items():
        [log] = tmp_path.glob(f"results/smoke/logs/{stage}/*{key}.log")
        assert re.search(r"Resuming from (step|iteration) [1-9]", log.read_text())


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_code_that_catches_every_error_cannot_swallow_a_stop(sign, tmp_path, monkeypatch):
    def stage(_):
        with suppress(Exception):
            handlers[sign]()

    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.chdir(tmp_path)
    job = Experiment(smoke()).jobs[0]
    with pytest.raises(checkpoint.Interrupted):
        runner.run(stage, job, handle_signals=True)
    assert not job.artifact().is_current()


def short(device, scheme="staggered", **overrides):
    trajectories = {"train": 0, "valid": 0}
    return smoke(
        device=device.type,
        models=[],
        dns={"trajectories": trajectories, "burn_in": 0.3, "scheme": scheme},
        **overrides,
    )


def run_in(folder, monkeypatch, config):
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    compute(config, "dns")
    return numbers(folder)


@pytest.mark.parametrize("scheme", ["staggered", "spectral"])
def test_a_dns_stopped_after_every_block_keeps_its_bits(scheme, device, tmp_path, monkeypatch):
    expected = run_in(tmp_path / "whole", monkeypatch, short(device, scheme))
    load = Checkpoints.load

    def load_then_stop(self):
        self.stop_requested = True
        return load(self)

    monkeypatch.setattr(Checkpoints, "load", load_then_stop)
    for stops in range(100):
        try:
            found = run_in(tmp_path / "stopped", monkeypatch, short(device, scheme))
        except checkpoint.Interrupted:
            continue
        assert stops > 30
        break
    assert found == expected


@pytest.mark.parametrize(
    ("place", "name"),
    [(checkpoint, "save_file"), (trajectory_writer.TrajectoryWriter, "flush")],
    ids=["checkpoint", "store"],
)
def test_a_full_disk_loses_nothing(place, name, device, tmp_path, monkeypatch, caplog):
    config = short(device, checkpoint_seconds=0)
    expected = run_in(tmp_path / "whole", monkeypatch, config)
    write, room = getattr(place, name), iter(range(9))

    def fill_up(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    monkeypatch.setattr(place, name, fill_up)
    with pytest.raises(OSError, match="No space"):
        run_in(tmp_path / "full", monkeypatch, config)
    monkeypatch.setattr(place, name, write)
    caplog.set_level("INFO")
    assert run_in(tmp_path / "full", monkeypatch, config) == expected
    assert "Resuming" in caplog.text
