"""Which jobs each kind of edit triggers, and what is refused for lack of room."""

import shutil
from collections import Counter

import pytest
from experiments import SMALL_CNN, smoke

from ncl.errors import InputError
from ncl.jobs.job import STAGES
from ncl.pipeline import capacity
from ncl.planning.plan import plan

SMAGORINSKY = {"name": "smagorinsky", "closure": "smagorinsky"}
EVERYTHING = (3, 3, 1, 2, 4, 1)
# New jobs per stage: dns, filter, prior, posterior, evaluate, plots.
EDITS = {
    "nothing": ({}, (0, 0, 0, 0, 0, 0)),
    "device": ({"device": "auto", "threads": 2}, (0, 0, 0, 0, 0, 0)),
    "checkpoint timer": ({"checkpoint_seconds": 1, "data_cache_gb": 0}, (0, 0, 0, 0, 0, 0)),
    "experiment's name": ({"name": "other"}, (0, 0, 0, 0, 0, 1)),
    "model's name": ({"models": [SMAGORINSKY, {**SMALL_CNN, "name": "net"}]}, (0, 0, 0, 0, 0, 1)),
    "order of models": ({"models": [SMALL_CNN, SMAGORINSKY]}, (0, 0, 0, 0, 0, 1)),
    "horizon": ({"evaluation": {"horizon": 0.2}}, (0, 0, 0, 0, 4, 1)),
    "posterior rate": ({"posterior": {"learning_rate": 0.1}}, (0, 0, 0, 1, 1, 1)),
    "prior rate": ({"prior": {"learning_rate": 0.1}}, (0, 0, 1, 1, 2, 1)),
    "substeps": ({"les": {"substeps": 3}}, (0, 0, 0, 2, 4, 1)),
    "added formulation": (
        {"les": {"formulations": ["consistent", "inconsistent"]}},
        (0, 0, 0, 2, 4, 1),
    ),
    "added model": (
        {"models": [SMAGORINSKY, SMALL_CNN, {"name": "big", "closure": "cnn"}]},
        (0, 0, 1, 1, 2, 1),
    ),
    "added training seed": ({"training_seeds": [0, 1]}, (0, 0, 1, 1, 2, 1)),
    "added grid": ({"les": {"resolutions": [16, 8]}}, (0, 3, 1, 2, 4, 1)),
    "finer baseline": ({"evaluation": {"finer_resolutions": 32}}, (0, 1, 0, 0, 1, 1)),
    "added test trajectory": ({"dns": {"trajectories": {"test": 2}}}, (1, 1, 0, 0, 4, 1)),
    "added train trajectory": ({"dns": {"trajectories": {"train": 2}}}, (1, 1, 1, 2, 3, 1)),
    "added test flow": (
        {"evaluation": {"test_flows": [{"name": "fast", "flow": {"reynolds": 900}}]}},
        (1, 1, 0, 0, 4, 1),
    ),
    "reynolds": ({"flow": {"reynolds": 600}}, EVERYTHING),
    "seed": ({"seed": 1}, EVERYTHING),
    "extra filter": (
        {"dns": {"extra_filters": [{"filter": "volume", "resolutions": 16}]}},
        EVERYTHING,
    ),
}


def new_jobs(before, config):
    known = {job.key for job in before}
    counts = Counter(job.stage for job in plan(config) if job.key not in known)
    return tuple(counts[stage] for stage in STAGES if stage != "worth")


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_triggers_only_what_depends_on_it(edit):
    overrides, expected = EDITS[edit]
    assert new_jobs(plan(smoke()), smoke(**overrides)) == expected


@pytest.mark.parametrize("edited", ["mine.py", "helper.py"])
def test_editing_a_closure_file_retrains_that_model_alone(edited, here):
    (here / "mine.py").write_text("import helper\n")
    (here / "helper.py").write_text("WIDTH = 1\n")
    config = smoke(models=[SMALL_CNN, {"name": "mine", "closure": "mine.py:Mine"}])
    before = plan(config)
    (here / edited).write_bytes((here / edited).read_bytes().replace(b"\n", b"\r\n"))
    assert new_jobs(before, config) == (0, 0, 0, 0, 0, 0)
    (here / edited).write_text((here / edited).read_text() + "DEPTH = 2\n")
    assert new_jobs(before, config) == (0, 0, 1, 1, 2, 1)


def test_a_run_that_cannot_fit_the_memory_is_refused():
    capacity.check_memory(plan(smoke()))
    with pytest.raises(InputError, match=r"dns job train_0 needs at least .* Lower dns.resolution"):
        capacity.check_memory(plan(smoke(flow={"dimension": 3}, dns={"resolution": 8192})))
    with pytest.raises(InputError, match="gradient to checkpointed"):
        capacity.check_memory(plan(smoke(posterior={"windows": 10**8})))


def test_a_run_that_cannot_fit_the_disk_is_refused(here):
    (here / "results").mkdir()
    capacity.check_disk(plan(smoke()))
    snapshots = shutil.disk_usage(here).free / (4 * 4096**2)
    large = {"resolution": 4096, "store_resolution": None, "duration": max(1, 0.01 * snapshots)}
    with pytest.raises(InputError, match=r"will write .* Lower dns.store_resolution"):
        capacity.check_disk(plan(smoke(dns=large)))


def test_pricing_adds_a_job_for_each_grid_and_repeats_nothing():
    grids = {"resolutions": [16, 8]}
    known = {job.key for job in plan(smoke(les=grids))}
    added = [
        j.title for j in plan(smoke(les=grids, evaluation={"worth": True})) if j.key not in known
    ]
    assert added == ["worth 16x16_face", "worth 8x8_face", "plots report"]
