"""The results folder of each released format, with finished and paused jobs."""

import csv
import logging
import os
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from experiments import catch_up, compute, computed, ncl, summary
from safetensors.torch import load_file
from support import ROOT, distance

from ncl import load_closure
from ncl.cli import main
from ncl.config.loading import load_config
from ncl.data.loading import open_data
from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.status import describe

PAUSED = "posterior mine_posterior_8x8_face_consistent_seed0"


def unpack(release, folder):
    with tarfile.open(ROOT / "tests" / "fixtures" / f"release_{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(here):
    return unpack(1, here)


@pytest.fixture
def second(here):
    return unpack(2, here)


@pytest.fixture
def third(here):
    return unpack(3, here)


def config(stem, **overrides):
    return load_config([Path(f"{stem}.yaml")], overrides)


def unfinished(settings):
    jobs = Experiment(settings).up_to("posterior")
    return [job.title for job in jobs if not job.artifact().is_current()]


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def checked_test_data(experiment):
    """Opens the filtered test data, whose commutator must complete the DNS's tendency."""
    [store] = experiment.glob("data/*/test_0.zarr")
    data, fine = open_data(store), open_data(experiment / "dns/test_0.zarr")
    assert torch.equal(data.u, fine.u)
    tendency = data.flow.project(data.flow.force(data.u)) + data.commutator
    assert distance(tendency, torch.from_numpy(fine.read("tendency"))) < 1e-4
    return data


def test_it_opens(released):
    printed = ncl(released, "status")
    assert "paused: dns test_1" in printed
    assert "paused: posterior cnn_posterior_8x8_face_consistent_seed0" in printed
    assert "No experiment refers" not in printed
    data = open_data("results/paused/data/8x8_face/train_0.zarr")
    assert (data.u.shape, data.flow.viscosity) == ((11, 2, 8, 8), 1 / 200)
    models = sorted(released.glob("results/*/models/*"))
    assert len(models) == 3
    for model in models:
        assert torch.isfinite(load_closure(model)(data.u)).all()


def test_it_resumes_and_repeats_nothing_that_was_finished(released, caplog, sketched):
    caplog.set_level(logging.INFO)
    before = computed(released)
    printed = ncl(released, "run", "-n", "--configfile", "paused.yaml")
    assert re.findall(r"Would run dns (\w+)", printed) == ["test_1"]
    compute(load_config([released / "paused.yaml"]), "plots")
    assert before.items() <= computed(released).items()
    assert re.findall(r"Resuming from (step|iteration) [1-9]", caplog.text) == ["step", "iteration"]
    with (released / "undisturbed.csv").open() as file:
        for row, expected in zip(summary(released, "paused"), csv.DictReader(file), strict=True):
            for column in ("error_mean", "error_first_window", "prior_error", "spectrum_error"):
                assert float(row[column]) == pytest.approx(float(expected[column]), rel=1e-4)


def test_a_closure_of_the_users_keeps_its_results_on_imported_data(released):
    # That release let this config test on its training data.
    with pytest.raises(InputError, match="overlap the training"):
        Experiment(config("imported"))
    data = open_data("results/paused/dns/train_0.zarr")
    np.save("other.npy", data.u.numpy())
    physics = "--reynolds 200 --lengths 1 --save-interval 0.01 --forcing 5 4 --filter face"
    layout = "--axes time,component,x,y --staggering upper"
    main(["import", "other.npy", "--out", "imported", *physics.split(), *layout.split()])
    edit("mine.py", "import torch", "import torch  # A comment.")
    assert unfinished(config("imported", data={"test": "imported/other.zarr"})) == [
        "filter 8x8_face_test_0"
    ]


def test_the_second_release_opens(second):
    printed = describe(verify=True)
    assert f"paused: {PAUSED}" in printed
    assert "No experiment refers" not in printed
    models = sorted(second.glob("results/*/models/*"))
    assert len(models) == 5
    for model in models:
        data = checked_test_data(model.parents[1])
        assert torch.isfinite(load_closure(model)(data.u)).all()


@pytest.mark.parametrize("name", ["channel", "spectral", "tabulated", "parts"])
def test_the_second_release_repeats_no_finished_dns_or_training(name, second):
    assert unfinished(config(name)) == ([PAUSED] if name == "parts" else [])


@pytest.mark.parametrize("is_edited", [False, True])
def test_its_paused_training_resumes(is_edited, second, caplog):
    caplog.set_level(logging.INFO)
    if is_edited:
        edit("parts.py", "One wave across the box.", "A single wave.")
        edit("widths.py", "# In cells.", "")
    before = computed(second)
    assert [title for title in catch_up(config("parts")) if "evaluate" not in title] == [PAUSED]
    assert before.items() <= computed(second).items()
    assert re.findall(r"Resuming from iteration (\d+)", caplog.text) == ["6"]
    found = load_file(f"results/parts/models/{PAUSED.split()[1]}/weights.safetensors")
    for name, expected in load_file("undisturbed.safetensors").items():
        assert distance(found[name], expected) < 1e-5
    edit("parts.py", "One convolution.", "A filter.")
    assert catch_up(config("parts")) == []


def test_its_results_are_repeated_as_far_as_an_edit_affects_them(second):
    edit("widths.py", "1", "2")
    assert {title.split()[0] for title in unfinished(config("parts"))} == {"prior", "posterior"}
    edit("parts.py", "0.1 * u", "0.2 * u")
    assert "dns train_0" in unfinished(config("parts"))
    edit("widths.py", "2", "1"), edit("parts.py", "0.2 * u", "0.1 * u")
    assert unfinished(config("parts", name="renamed")) == [PAUSED]


def test_its_results_that_read_a_file_are_repeated_if_that_has_changed_since(second):
    Path("rate.txt").write_text("30\n")
    assert "dns train_0" in unfinished(config("tabulated"))


def test_once_they_are_taken_over_only_the_content_of_that_file_counts(second):
    Experiment(config("tabulated")).open([])
    Path("rate.txt").write_text("30\n")
    os.utime("rate.txt", (0, 0))
    assert "dns train_0" in unfinished(config("tabulated"))
    Path("rate.txt").write_text("0.5\n")
    assert unfinished(config("tabulated")) == []


def test_the_third_format_opens_and_its_weights_give_the_same_forces(third):
    assert "No experiment refers" not in describe(verify=True)
    forces = load_file("forces.safetensors")
    assert len(forces) == 5
    for model, expected in forces.items():
        data = checked_test_data(Path(model).parents[1])
        assert distance(load_closure(model)(data.u).detach(), expected) < 1e-4


def test_the_third_format_repeats_nothing_and_its_training_on_profiles_resumes(third, caplog):
    caplog.set_level(logging.INFO)
    assert unfinished(config("heated")) == unfinished(config("solid")) == []
    compute(config("modelled"), "posterior")
    assert re.findall(r"Resuming from iteration (\d+)", caplog.text) == ["7"]
    [found] = map(load_file, third.glob("results/modelled/models/*/weights.safetensors"))
    for name, expected in load_file("undisturbed.safetensors").items():
        assert distance(found[name], expected) < 1e-3
