"""The real workflow, through Snakemake."""

import os
import re
import shutil

import pytest
from experiments import (
    NOTHING,
    SMALL_CNN,
    SMOKE,
    computed,
    ncl,
    numbers,
    recomputed_stages,
    snakemake,
    summary,
    tree,
    write_config,
)

from ncl.store import locks


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "étude à deux"
    folder.mkdir()
    quick = SMOKE.read_text().replace("evaluation: {", "evaluation: {worth: false, ")
    # As Notepad saves it.
    text = f"\ufeff{quick}device: cpu\n".replace("\n", "\r\n")
    (folder / "experiment.yaml").write_bytes(text.encode())
    (folder / "printed.txt").write_text(snakemake(folder))
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    """The results alone in another folder, with modification times in the worst order."""
    shutil.copytree(finished / "results", tmp_path / "results", symlinks=True)
    for age, stage in enumerate(["dns", "filter", "prior", "posterior", "evaluate", "plots"]):
        for path in (tmp_path / "results" / "_store" / stage).rglob("*"):
            os.utime(path, (1e9 - age, 1e9 - age))
    write_config(tmp_path)
    return tmp_path


def assert_learned(rows):
    errors = {(row["model"], row["stage"]): float(row["error_mean"]) for row in rows}
    assert list(errors) == [
        ("none", "none"),
        ("smagorinsky", "posterior"),
        ("cnn", "prior"),
        ("cnn", "posterior"),
    ]
    assert errors["cnn", "posterior"] < errors["none", "none"]
    assert all(row["survival_time"] == row["duration"] for row in rows)


def test_the_smoke_workflow_in_2d(finished):
    assert_learned(summary(finished))
    results = finished / "results" / "smoke"
    shown = {"report.html", "summary.csv", "config.yaml", "figures", "data", "models", "logs"}
    assert shown <= {path.name for path in results.iterdir()}
    page = (results / "report.html").read_text()
    assert page.index("Ranking") < page.index("<img")
    assert {source[:22] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {
        "data:image/png;base64,",
        "data:image/gif;base64,",
    }
    for log in results.glob("logs/*/*.log"):
        assert "Finished in" in log.read_text()
        assert not re.search("[\x1b\r]", log.read_bytes().decode())


def test_a_run_prints_a_line_per_job_then_the_ranking_and_the_report(finished):
    printed = (finished / "printed.txt").read_text()
    assert re.findall(r"^\[(\d+)/14\] ", printed, re.MULTILINE) == [str(n) for n in range(1, 15)]
    assert not re.search(r"[0-9a-f]{16}|jobid|timestamp", printed)
    assert len(printed.splitlines()) < 35
    best = min(float(row["error_mean"]) for row in summary(finished))
    assert re.search(rf"Mean error.*\n.* {best:.3g} .*\n.*\n.*\n  no closure", printed)
    assert printed.endswith(f"Report: {finished}/results/smoke/report.html\n")


def test_the_quickest_data_are_filtered_and_trained_on_first(tmp_path):
    """The DNS has stored the volume average on its grids, which leaves little to read."""
    dns = {"extra_filters": [{"filter": "volume", "resolutions": [8, 16]}]}
    les = {"resolutions": [16, 8], "filters": ["face", "volume"]}
    write_config(tmp_path, dns=dns, les=les, models=[SMALL_CNN], device="cpu")
    printed = snakemake(tmp_path, "prior", cores=1)
    done = re.findall(r"^\[\d+/\d+\] +(\w+) \D*(\d+x\d+_[a-z]+)", printed, re.M)
    cases = ["8x8_volume", "16x16_volume", "8x8_face", "16x16_face"]
    assert [*dict.fromkeys(done)] == [(s, case) for case in cases for s in ("filter", "prior")]


def test_snakemakes_detail_is_one_flag_away_and_the_help_is_ncls(copy):
    assert "Would run prior cnn_prior_16x16_face_seed0" in (
        printed := snakemake(copy, "-np", "--forcerun", "prior")
    )
    assert "rule run_prior:" in printed
    assert ncl(copy, "run", "--help").startswith("usage: ncl run")


@pytest.mark.parametrize(
    ("arguments", "succeeds"),
    [
        (["--list-rules", "--config", "seed=5"], True),
        (["--summary", "--config", "name=other"], True),
        (["-n", "--forcerun", "dns", "--config", "prior={iterations: 7}"], True),
        (["--config", "threads=3", "prior={iterations: 7}"], False),
    ],
    ids=["rules", "summary", "dry", "refused"],
)
def test_looking_and_being_refused_change_no_result(arguments, succeeds, copy):
    before = tree(copy / "results")
    snakemake(copy, *arguments, succeeds=succeeds)
    assert tree(copy / "results") == before


def test_a_result_is_asked_for_by_its_path(copy):
    wanted = ["dns/test_0.zarr", "models/cnn_prior_16x16_face_seed0", "summary.csv"]
    wanted += ["data/16x16_face/valid_0.zarr", "metrics/none_16x16_face_consistent.json"]
    wanted += ["models/smagorinsky_posterior_16x16_face_consistent"]
    before, original = computed(copy), numbers(copy)
    shutil.rmtree(copy / "results" / "smoke")
    snakemake(copy, *(f"results/smoke/{path}" for path in wanted))
    assert (numbers(copy), computed(copy)) == (original, before)
    printed = snakemake(copy, "results/smoke/dns/test_7.zarr", succeeds=False)
    assert "no dns job of this experiment makes results/smoke/dns/test_7.zarr" in printed


@pytest.mark.slow
def test_the_smoke_workflow_in_3d(tmp_path):
    write_config(
        tmp_path,
        flow={
            "dimension": 3,
            "lengths": [1, 1.5, 1],
            "reynolds": 200,
            "initial": {"peak_wavenumber": 4},
        },
        dns={"resolution": [24, 32, 16], "store_resolution": None},
        les={"resolutions": [[6, 8, 4]]},
        models=[
            {"name": "smagorinsky", "closure": "smagorinsky"},
            {"name": "cnn", "closure": "cnn", "options": {"channels": 8, "radii": 1}},
        ],
    )
    snakemake(tmp_path)
    assert_learned(summary(tmp_path))


def test_a_second_run_does_nothing_here_or_in_a_copy(finished, copy):
    for folder in (finished, copy):
        assert NOTHING in snakemake(folder)
    assert numbers(copy) == numbers(finished)


@pytest.mark.slow
def test_a_new_learning_rate_repeats_only_its_training_and_can_be_undone(copy):
    before, original = computed(copy), summary(copy)
    snakemake(copy, "--config", "posterior={learning_rate: 5e-3}")
    assert recomputed_stages(copy, before) == {"posterior", "evaluate", "plots"}
    assert summary(copy)[:3] == original[:3]
    assert summary(copy)[3] != original[3]

    assert NOTHING in snakemake(copy)
    assert summary(copy) == original
    assert "No experiment refers to 3 of its results" in ncl(copy, "status")
    ncl(copy, "status", "--prune")
    assert computed(copy) == before


@pytest.mark.slow
def test_a_new_grid_keeps_the_dns_and_a_new_reynolds_number_does_not(copy):
    before = computed(copy)
    snakemake(copy, "filter", "--config", "name=other", "les={resolutions: [8]}")
    assert recomputed_stages(copy, before) == {"filter"}
    assert (copy / "results" / "other" / "dns" / "train_0.zarr" / "u").is_dir()
    assert re.search(r"other.*\n  dns +3 +0 +0 +0 .*\n.*\n  prior +0 +0 +0 +1", ncl(copy, "status"))
    assert re.search(r"run_dns +3", snakemake(copy, "-n", "--config", "flow={reynolds: 6e2}"))


def test_forcerun_repeats_a_stage_and_what_is_built_on_it_and_nothing_else(finished, copy):
    before = computed(copy)
    printed = snakemake(copy, "posterior", "--forcerun", "prior")
    assert re.findall(r"^\[\d/2\] (\w+) cnn", printed, re.MULTILINE) == ["prior", "posterior"]
    repeated = sorted(name.split("/")[0] for name, _ in computed(copy).items() - before.items())
    assert repeated == ["posterior", "prior"]
    assert numbers(copy) == numbers(finished)
    # Their two evaluations were not asked for, and no longer count as done.
    assert re.search(r"evaluate +2 +0 +0 +2", ncl(copy, "status"))


@pytest.mark.slow
def test_forcing_a_stage_recomputes_it_and_what_follows(finished, copy):
    before = computed(copy)
    assert re.search(r"run_posterior +2", snakemake(copy, "-n", "--forcerun", "posterior"))
    assert NOTHING in snakemake(copy)
    snakemake(copy, "posterior", "--force")
    assert recomputed_stages(copy, before) == {"posterior"}
    snakemake(copy)
    assert recomputed_stages(copy, before) == {"posterior", "evaluate", "plots"}
    assert numbers(copy) == numbers(finished)


@pytest.mark.slow
def test_forcing_everything_on_one_core_gives_the_same_bits(finished, copy):
    before = computed(copy)
    snakemake(copy, "--forcerun", "dns", cores=1)
    assert not before.items() & computed(copy).items()
    assert numbers(copy) == numbers(finished)


@pytest.mark.slow
def test_a_damaged_result_is_made_again(finished, copy):
    (copy / "results" / "smoke" / "data" / "16x16_face" / "test_0.zarr" / "u" / "0.0.0.0").unlink()
    snakemake(copy, "filter")
    assert numbers(copy) == numbers(finished)


def test_a_copy_that_followed_links_still_counts(finished, tmp_path):
    shutil.copytree(finished / "results", tmp_path / "results")
    write_config(tmp_path)
    before = computed(tmp_path)
    snakemake(tmp_path, "all", "results/smoke/dns/test_0.zarr")
    assert recomputed_stages(tmp_path, before) == set()
    assert (tmp_path / "results" / "smoke" / "dns" / "test_0.zarr.copy1" / "u").is_dir()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"prior": {"learnig_rate": 1}}, "Did you mean 'learning_rate'?"),
        ({"flow": {"dimension": 3}, "dns": {"resolution": 8192}}, "of memory"),
        ({"device": "cuda:99"}, "device: cuda:99 was asked for"),
        ({"threads": 3}, "more than --cores"),
    ],
)
def test_a_bad_config_stops_before_any_job_without_a_traceback(overrides, message, tmp_path):
    write_config(tmp_path, **overrides)
    printed = snakemake(tmp_path, succeeds=False)
    assert message in printed
    assert not re.search('Traceback|File "|localrule', printed)


def test_one_experiment_cannot_run_twice_at_once(copy):
    with locks.acquire(copy / "results" / "smoke" / ".jobs" / "holder"):
        assert "already running" in snakemake(copy, succeeds=False)
        assert "is running" in ncl(copy, "status", "--prune", succeeds=False)


def test_init_writes_a_config_that_run_reads_and_never_overwrites_it(tmp_path):
    ncl(tmp_path, "init")
    path = tmp_path / "config" / "config.yaml"
    path.write_text(path.read_text().replace("train: 3", "train: 7"))
    assert "exists" in ncl(tmp_path, "init", succeeds=False)
    assert re.search(r"run_dns +9", ncl(tmp_path, "run", "-n"))


@pytest.mark.gpu
@pytest.mark.slow
def test_deterministic_gpu_runs_give_the_same_bits(tmp_path):
    found = []
    for cores in (2, 4):
        (folder := tmp_path / str(cores)).mkdir()
        write_config(
            folder, device="cuda", deterministic=True, models=[{"name": "cnn", "closure": "cnn"}]
        )
        snakemake(folder, "posterior", cores=cores)
        found.append(numbers(folder))
    assert found[0] == found[1]
