"""A run keeps what its config reads, and drops what only earlier configs made."""

from pathlib import Path

import pytest
from experiments import catch_up, compute, tiny

from ncl.config.loading import load_config
from ncl.errors import InputError
from ncl.pipeline import status
from ncl.pipeline.experiment import Experiment

PARENT = Path("results/t/models/cnn_prior_8x8_face_seed0")
CNN = {"name": "cnn", "closure": "cnn", "options": {"channels": [4], "radii": 1}}


def child(start_from, name="child"):
    return {"name": name, "closure": "cnn", "start_from": str(start_from)}


def finish(config):
    experiment = Experiment(config)
    experiment.open([])
    compute(config, "plots")
    experiment.show(experiment.current())


def tidy_up(config):
    """As the end of a whole run does, without computing one."""
    experiment = Experiment(config)
    experiment.open([])
    experiment._remove_leftovers()
    list(status.prune())


def linked_from_outside():
    Path("best").symlink_to(PARENT)
    return "best"


SPELLINGS = {
    "folder": lambda: PARENT,
    "absolute": lambda: PARENT.absolute(),
    "file": lambda: PARENT / "weights.safetensors",
    "through a link": linked_from_outside,
    "in the store": lambda: PARENT.resolve(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_parent_outlasts_the_run_and_the_pruning_after_it(spelling, evaluated):
    stored, config = PARENT.resolve(), tiny(models=[child(SPELLINGS[spelling]())])
    before = Experiment(config).report.key
    tidy_up(config)
    assert Experiment(config).report.key == before
    assert not list(evaluated.glob("t/models/*posterior*"))
    tidy_up(tiny(models=[]))
    assert not PARENT.is_symlink()
    assert not stored.exists()


def test_pruning_keeps_a_parent_that_its_own_experiment_has_dropped(evaluated):
    stored = PARENT.resolve()
    tidy_up(tiny(name="other", models=[child(PARENT)]))
    tidy_up(tiny(models=[]))
    assert stored.exists()


def test_data_from_an_earlier_config_of_the_same_experiment_stay(evaluated):
    data = {role: f"results/t/dns/{role}_0.zarr" for role in ("train", "valid", "test")}
    tidy_up(tiny(data=data))
    assert "filter 8x8_face_test_0" in catch_up(tiny(data=data, models=[]))
    assert all(Path(path).is_dir() for path in data.values())


@pytest.mark.parametrize(
    "settings",
    [
        {"models": [child(PARENT, "cnn")]},
        {"models": [{**CNN, "prior": {"iterations": 3}}, child(PARENT)]},
        {"data": {"test": "results/t/data/8x8_face/test_0.zarr"}, "models": []},
        {
            "flow": {"initial": {"snapshot": "results/t/dns/test_0.zarr"}},
            "dns": {"resolution": 16},
            "models": [],
        },
    ],
)
def test_a_run_that_would_replace_its_own_input_is_refused(settings, evaluated):
    Experiment(tiny(**settings, name="other"))
    with pytest.raises(InputError, match=r"reads results/t/.* would put the result of"):
        Experiment(tiny(**settings))


def test_a_model_may_start_from_the_folder_of_one_that_stays_as_it_is(evaluated):
    config = tiny(models=[CNN, {**child(PARENT), "posterior": {"iterations": 0}}])
    assert "prior child_prior_8x8_face_seed0" in catch_up(config)
    assert catch_up(config) == []


def test_a_channels_tables_go_with_it_also_after_pruning(evaluated, sketched):
    profile = {"name": "a", "friction_reynolds": 180, "columns": {"y": [0, 1], "U": [0, 18]}}
    flow = {"dimension": 3, "lengths": [3, 2, 1], "reynolds": 180, "walls": True}
    channel = {
        **{"name": "t", "device": "cpu", "models": [], "les": {"resolutions": [[4, 8, 4]]}},
        "flow": {**flow, "forcing": {"kind": "constant_flux"}, "initial": {"kind": "channel"}},
        "dns": {"scheme": "none", "burn_in": 0, "duration": 0.05, "save_interval": 0.01},
        "evaluation": {"profiles": [profile], "worth": False},
    }
    finish(load_config([], channel))
    assert (evaluated / "t/profiles.csv").exists()
    (evaluated / "t/notes.csv").write_text("mine")
    Experiment(tiny(models=[])).open([])
    list(status.prune())
    finish(tiny(models=[]))
    made = {path.name for path in Experiment(tiny(models=[])).report.output.glob("*.csv")}
    assert "profiles.csv" not in made
    assert {path.name for path in evaluated.glob("t/*.csv")} == {*made, "notes.csv"}
