"""What is lost, cut or altered never counts as done."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
import zarr
from experiments import ROOT, call, catch_up, numbers, run, snakemake, tiny

import ncl
from ncl.cli import main
from ncl.closures import weights
from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.runtime import training
from ncl.store import artifact, trajectory_writer
from ncl.store.checkpoint import Checkpoints, Interrupted
from ncl.store.files import read_json, write_json
from ncl.store.ledger import Damaged

MODEL = Path("results/t/models/cnn_prior_8x8_face_seed0")
WEIGHTS, PRIOR = MODEL / "weights.safetensors", "prior cnn_prior_8x8_face_seed0"
DNS, DATA = Path("results/t/dns/test_0.zarr"), Path("results/t/data/8x8_face/valid_0.zarr")


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def zero(path, count=64):
    """The last bytes, with the file's size and time of modification kept."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-count] + bytes(count))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("damage", "path", "title"),
    [
        (cut, WEIGHTS, PRIOR),
        (zero, WEIGHTS, PRIOR),
        (cut, MODEL / "record.json", PRIOR),
        (os.unlink, DNS / "u/0.0.0.0", "dns test_0"),
        (zero, DNS / "tendency/0.0.0.0", "dns test_0"),
        (shutil.rmtree, DNS, "dns test_0"),
        (os.unlink, DATA / ".zmetadata", "filter 8x8_face_valid_0"),
        (shutil.rmtree, DATA, "filter 8x8_face_valid_0"),
    ],
    ids=lambda value: getattr(value, "__name__", None) or getattr(value, "name", ""),
)
def test_only_the_damaged_result_is_made_again(damage, path, title, evaluated, here):
    expected = numbers(here, "t")
    assert catch_up(tiny()) == []
    damage(path.resolve())
    assert catch_up(tiny()) == [title]
    assert numbers(here, "t") == expected


def test_verifying_finds_decay_that_left_no_trace_in_a_files_times(evaluated, monkeypatch, capsys):
    sums = read_json(MODEL / "record.json")["checksums"]
    job = next(job for job in Experiment(tiny()).jobs if job.title == PRIOR)
    zero(WEIGHTS)
    time.sleep(0.02)
    with monkeypatch.context() as before_the_decay:
        before_the_decay.setattr(artifact, "_checksums", lambda *_: sums)
        job.artifact().check()
    assert catch_up(tiny()) == []
    main(["status", "--verify"])
    assert re.search(r"prior +0 +0 +0 +1", capsys.readouterr().out)
    assert catch_up(tiny()) == [PRIOR]


@pytest.mark.slow
def test_the_command_repairs_cut_weights_and_says_what_is_still_valid(evaluated, here):
    expected = numbers(here, "t")
    Path("experiment.yaml").write_text(yaml.safe_dump(tiny().model_dump()))
    snakemake(here, "posterior")
    cut(WEIGHTS)
    printed = snakemake(here, "posterior")
    assert re.search(rf"{PRIOR}: .* lowest error.*\n.* posterior cnn\w+: still valid", printed)
    assert numbers(here, "t") == expected


def test_a_repair_that_gives_other_numbers_outdates_what_was_built_on_it(evaluated, monkeypatch):
    def on_other_hardware(folder, closure, *rest):
        with torch.no_grad():
            next(closure.parameters()).mul_(1 + 1e-6)
        weights.save_closure(folder, closure, *rest)

    cut(WEIGHTS)
    monkeypatch.setattr(training, "save_closure", on_other_hardware)
    stages = [title.split()[0] for title in catch_up(tiny())]
    assert stages == ["prior", "posterior", "evaluate", "evaluate"]
    assert catch_up(tiny()) == []


def test_a_job_refuses_an_input_that_was_damaged_after_the_planning(evaluated):
    job = next(job for job in Experiment(tiny()).jobs if job.title == PRIOR)
    shutil.rmtree(job.output)
    zero(DATA / "u/0.0.0.0")
    with pytest.raises(InputError, match=r"u/0\.0\.0\.0 is damaged"):
        run(job)
    assert not job.output.exists()


@pytest.mark.parametrize("damage", [os.unlink, cut, zero])
@pytest.mark.parametrize("chunk", ["first", "last"])
def test_a_paused_dns_with_a_damaged_chunk_ends_on_the_same_bits(
    damage, chunk, here, monkeypatch, caplog
):
    monkeypatch.setattr(trajectory_writer, "_CHUNK_BYTES", 3 * 2 * 16**2 * 4)
    job = Experiment(tiny(checkpoint_seconds=0)).jobs[0]
    run(job)
    expected, save = numbers(here, "t"), Checkpoints.save
    shutil.rmtree("results")

    def stop_halfway(self, state):
        self.stop_requested = state.values["snapshots"] == 8
        save(self, state)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):  # noqa: PT012
        patch.setattr(Checkpoints, "save", stop_halfway)
        run(job)
    chunks = sorted(job.artifact().draft.glob("dns.zarr/u/*.0"))
    damage(path := chunks[0 if chunk == "first" else -1])
    run(job)
    assert f"{path} is lost or damaged" in caplog.text
    assert numbers(here, "t") == expected


def test_weights_with_zeroed_bytes_neither_load_nor_export(evaluated, here):
    copy = shutil.copytree(MODEL, here / "mailed")
    ncl.load_closure(copy)
    zero(copy / WEIGHTS.name)
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        ncl.load_closure(copy)
    with pytest.raises(SystemExit, match=r"weights\.safetensors is damaged"):
        main(["export", str(copy), "--out", "model.pt2"])
    assert not Path("model.pt2").exists()


def test_a_store_that_is_edited_in_place_counts_as_new_data(evaluated, capsys):
    np.save("run.npy", ncl.open_data(DNS.with_stem("train_0")).u)
    physics = "--reynolds 50 --lengths 1 --save-interval 0.01 --forcing 5 4 --filter none"
    layout = "--axes time,component,x,y --staggering upper"
    main(["import", "run.npy", "--out", "imported", *physics.split(), *layout.split()])
    data = dict.fromkeys(["train", "valid", "test"], "imported/run.zarr")
    config = tiny(name="mine", data=data, models=[])
    first = catch_up(config)
    assert [title.split()[0] for title in first][-1] == "evaluate"
    assert catch_up(config) == []

    velocity = zarr.open_group("imported/run.zarr", mode="r+")["u"]
    velocity[-1] = 2 * velocity[-1]
    assert catch_up(config) == first
    assert "imported/run.zarr has changed since ncl wrote it" in capsys.readouterr().err
    velocity[-1] = velocity[-1] / 2
    assert catch_up(config) == []


def test_an_altered_version_is_damage_and_a_newer_one_is_not(tmp_path):
    write_json(path := tmp_path / "record.json", {"seconds": 2})
    written = json.loads(path.read_text())
    path.write_text(json.dumps({**written, "format_version": 9}))
    with pytest.raises(Damaged):
        read_json(path)
    path.write_text(json.dumps({**written, "format_version": 9, "checksum": "of a new kind"}))
    with pytest.raises(InputError, match="Upgrade ncl"):
        read_json(path)


def campaign(*options, succeeds=True):
    return call([sys.executable, "-m", "benchmarks.faults", *options], ROOT, succeeds)


@pytest.mark.slow
def test_a_few_faults_of_the_campaign():
    assert re.search(r"^all +\d+ +\d+ +0$", campaign("--count", "8"), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("safeguard", ["checksums", "guard"])
def test_the_campaign_sees_a_missing_safeguard(safeguard):
    # The guard matters only for inputs that change under a job, which few faults do.
    chosen = ["--faults", "altered, running", "lost, running"] * (safeguard == "guard")
    assert "FAILED: " in campaign("--count", "60", "--without", safeguard, *chosen, succeeds=False)
