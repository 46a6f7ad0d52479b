"""A results folder that format version 1 wrote, with a paused DNS and a paused training."""

import csv
import logging
import re
import tarfile

import pytest
import torch
from experiments import compute, computed, ncl, recomputed_stages, summary
from support import ROOT

from ncl import load_closure
from ncl.config.loading import load_config
from ncl.flows.data import open_data


@pytest.fixture
def released(here):
    with tarfile.open(ROOT / "tests" / "fixtures" / "release_1.tar.xz") as archive:
        archive.extractall(here, filter="data")
    return here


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


def test_imported_data_and_a_closure_of_the_users_keep_their_results(released):
    before = computed(released)
    compute(load_config([released / "imported.yaml"]), "posterior")
    assert recomputed_stages(released, before) == set()
