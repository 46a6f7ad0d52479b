"""`ncl status --prune` removes what nothing refers to, and never more."""

import re
import shutil
from pathlib import Path

import pytest
from experiments import catch_up, computed, tiny, tree

from ncl.cli import main
from ncl.pipeline.experiment import Experiment
from ncl.store import locks


@pytest.fixture
def status(capsys):
    def run(*flags):
        main(["status", *flags])
        return capsys.readouterr().out

    return run


@pytest.fixture
def unused(evaluated):
    """The one result that no experiment refers to."""
    dns = min(evaluated.glob("_store/dns/*"))
    return shutil.copytree(dns, dns.with_name(16 * "a")).relative_to(evaluated.parent)


def move(source, target):
    Path(target).parent.mkdir(exist_ok=True)
    Path(source).rename(target)


def keep_only_links(folder):
    for name in (".jobs", "logs"):
        shutil.rmtree(Path(folder, name), ignore_errors=True)


def scatter_finder_files():
    for folder in ("", "t", "t/.jobs", "t/.jobs/dns", "_store", "_store/dns"):
        Path("results", folder, ".DS_Store").write_bytes(b"\0\0\0\1Bud1")


def link_from_elsewhere():
    move("results/t", "elsewhere/t")
    Path("results/t").symlink_to("../elsewhere/t")


TIDYINGS = {
    "archived": lambda: move("results/t", "results/archive/t"),
    "renamed": lambda: move("results/t", "results/old"),
    "without .jobs": lambda: keep_only_links("results/t"),
    "archived without .jobs": lambda: (
        keep_only_links("results/t"),
        move("results/t", "results/archive/t"),
    ),
    "without links": lambda: [shutil.rmtree(f"results/t/{name}") for name in ("dns", "models")],
    "moved out and linked": link_from_elsewhere,
    ".DS_Store": scatter_finder_files,
    "empty plan": lambda: Path("results/t/.jobs/plan.json").write_text(""),
    "plan of another kind": lambda: Path("results/t/.jobs/plan.json").write_text("[]"),
}


@pytest.mark.parametrize("tidying", TIDYINGS)
def test_pruning_keeps_all_that_is_reached(tidying, unused, here, status):
    TIDYINGS[tidying]()
    before = computed(here)
    assert "No experiment refers to 1 of its results" in status()
    assert re.findall(r"Removed (results\S+) \(\d", status("--prune")) == [str(unused)]
    assert before.keys() - computed(here).keys() == {f"dns/{unused.name}"}


def test_a_dry_run_lists_what_would_go_and_changes_nothing(unused, status):
    before = tree("results")
    printed = status("--prune", "--dry-run")
    assert tree("results") == before
    assert str(unused) in printed
    assert printed.replace("Would remove", "Removed") == status("--prune")


def test_a_link_of_ones_own_keeps_its_result_when_the_experiment_is_dropped(
    evaluated, here, status
):
    weights = (evaluated / "t/models/cnn_prior_8x8_face_seed0/weights.safetensors").resolve()
    (evaluated / "best.safetensors").symlink_to(weights)
    shutil.rmtree(evaluated / "t")
    status("--prune")
    assert list(computed(here)) == ["/".join(weights.parts[-4:-2])]


def test_a_running_job_is_kept_though_no_plan_lists_it(unused, status):
    with locks.acquire(unused / "holder"):
        assert "Removed 0 unused" in status("--prune")


def test_a_paused_job_outlasts_the_loss_of_its_plan(evaluated, status):
    experiment = Experiment(tiny(seed=1))
    experiment.open(experiment.jobs)
    (paused := experiment.jobs[0].artifact().partial).mkdir(parents=True)
    (evaluated / "t/.jobs/plan.json").write_text("")
    assert "t: its plan is lost or damaged" in status()
    status("--prune")
    assert paused.exists()
    assert catch_up(tiny()) == []
    assert "damaged" not in status()
