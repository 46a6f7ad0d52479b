"""Runs experiments, in this process or through Snakemake."""

import csv
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from support import ROOT

from benchmarks.faults import CONFIG
from benchmarks.measuring import child_environment
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.jobs.job import Job
from ncl.pipeline.experiment import Experiment
from ncl.runtime import runner
from ncl.store.checkpoint import Checkpoints, Interrupted
from ncl.store.files import read_json

SMOKE = ROOT / "config" / "smoke.yaml"
NOTHING = "Nothing to be done"
# Pricing is mostly timing, which only its own tests wait for.
_QUICK = {"device": "cpu", "evaluation": {"worth": False}}
SMALL_CNN = {"name": "cnn", "closure": "cnn", "options": {"channels": [8, 8]}}


def smoke(**overrides):
    return load_config([ROOT / "config" / "config.yaml", SMOKE], merge(_QUICK, overrides))


def tiny(**overrides):
    return load_config([], merge({**CONFIG, "name": "t", "checkpoint_seconds": 300}, overrides))


def catch_up(config):
    """Runs what `ncl run evaluate` would, and returns the titles of the results that it made."""
    experiment, before = Experiment(config), computed(".")
    due = [job for job in experiment.due(experiment.current()) if job.stage != "plots"]
    experiment.open(due)
    for job in due:
        run(job)
    experiment.show(experiment.current())
    after = computed(".")
    return [job.title for job in due if after[job.address] != before.get(job.address)]


def compute(config, stage="evaluate"):
    """Runs the jobs up to a stage in the current folder, and returns the experiment."""
    experiment = Experiment(config)
    for job in experiment.up_to(stage):
        run(job)
    return experiment


def run(job):
    runner.run(import_module(f"ncl.stages.{job.stage}").run, Job.thaw(job.freeze()))


def output(experiment, stage, label=""):
    job = next(j for j in experiment.jobs if j.stage == stage and j.label.startswith(label))
    return job.artifact().output


def result(experiment, stage, label, name):
    return read_json(output(experiment, stage, label) / f"{name}.json")


def table(experiment, name, **wanted):
    with (output(experiment, "plots") / f"{name}.csv").open() as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def interrupted(job, monkeypatch):
    """Runs a job that is stopped at its third checkpoint, and then goes on."""
    save, saved = Checkpoints.save, []

    def save_and_stop(self, state):
        save(self, state)
        saved.append(state)
        if len(saved) == 3:
            raise Interrupted

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_stop)
        patch.setattr(Checkpoints, "due", lambda self: True)
        with pytest.raises(Interrupted):
            run(job)
    run(job)
    return job.artifact().output


def write_config(folder, **overrides):
    path = Path(folder, "experiment.yaml")
    values = merge(merge(yaml.safe_load(SMOKE.read_text()), _QUICK), overrides)
    path.write_text(yaml.safe_dump(values))
    return path


def command(*arguments, cores=2):
    """Snakemake on the `experiment.yaml` of the folder that it is started in."""
    start = [sys.executable, "-m", "ncl", "run", *arguments]
    return [*start, "--cores", str(cores), "--configfile", "experiment.yaml"]


def call(words, folder, succeeds=True, **options):
    """Returns all that the command printed."""
    options = {
        "env": child_environment(),
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        **options,
    }
    done = subprocess.run(words, cwd=folder, text=True, timeout=1500, **options)
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def ncl(folder, *arguments, succeeds=True):
    return call([sys.executable, "-m", "ncl", *arguments], folder, succeeds)


def snakemake(folder, *arguments, succeeds=True, cores=2):
    return call(command(*arguments, cores=cores), folder, succeeds)


def summary(folder, name="smoke"):
    with Path(folder, "results", name, "summary.csv").open() as file:
        return list(csv.DictReader(file))


def computed(folder):
    """When each result in the store was made."""
    records = Path(folder, "results", "_store").glob("*/*/output/record.json")
    return {"/".join(path.parts[-4:-2]): path.stat().st_mtime_ns for path in records}


def tree(folder):
    """Every path under a folder, with its time, and its bytes or a link's target."""
    entries = (Path(top, name) for top, dirs, files in os.walk(folder) for name in dirs + files)
    return {
        path: (
            path.lstat().st_mtime_ns,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in entries
    }


def recomputed_stages(folder, before):
    return {
        name.split("/")[0] for name, when in computed(folder).items() if before.get(name) != when
    }


def numbers(folder, name="smoke"):
    """The bytes of every stored field, weight and metric."""
    found = {}
    for parent, _, files in os.walk(Path(folder, "results", name), followlinks=True):
        for path in (Path(parent, file) for file in files):
            is_chunk = ".zarr" in parent and not path.name.startswith(".")
            is_metric = path.parent.name == "metrics"
            if (
                is_chunk
                or is_metric
                or path.name in ("weights.safetensors", "history.json", "summary.csv")
            ):
                found[path.relative_to(folder)] = path.read_bytes()
    assert found
    return found
