import re

import pytest
import yaml
from experiments import SMOKE, smoke
from support import ROOT

from ncl.config.closures import BUILT_INS
from ncl.config.loading import load_config
from ncl.config.schema import Config
from ncl.errors import InputError
from ncl.planning.plan import plan

DEFAULT = ROOT / "config" / "config.yaml"


def keys(config):
    return [job.key for job in plan(config) if job.stage != "plots"]


def test_the_commented_default_states_the_schema_defaults():
    assert load_config([DEFAULT]).model_dump() == Config().model_dump()


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_config_plans_under_its_own_name_from_any_folder(here, path):
    config = load_config([DEFAULT, path])
    assert config.name == {"config": "default"}.get(path.stem, path.stem)
    assert plan(config)[-1].stage == "plots"


def test_the_resolved_config_gives_the_same_jobs(here):
    (here / "resolved.yaml").write_text(yaml.safe_dump(smoke().model_dump()))
    assert keys(load_config([DEFAULT, here / "resolved.yaml"])) == keys(smoke())


def test_the_closures_page_lists_every_built_in_and_option():
    page = (ROOT / "docs" / "reference" / "closures.md").read_text()
    for name, built_in in BUILT_INS.items():
        for word in (name, *built_in.options.model_fields):
            assert f"`{word}`" in page


def models(**entry):
    return {"models": [{"name": "m", "closure": "cnn", **entry}]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"flow": {"reynols": 1}}, "flow: unknown key 'reynols'. Did you mean 'reynolds'?"),
        ({"Prior": {}}, "Did you mean 'prior'?"),
        (models(options={"chanels": 3}), "models[0].options: unknown key 'chanels'. Did you mean"),
        (models(prior={"iteration": 3}), "models[0].prior: unknown key 'iteration'"),
        (models(options={"radii": [1, 2]}), "radii has 2 entries"),
        (models(closure="smagorinski"), "Did you mean 'smagorinsky'?"),
        (models(closure="absent.py:Mine"), "cannot read absent.py"),
        (models(closure="absent.module:Mine"), "no module 'absent.module'"),
        (models(name="none"), "reserved"),
        (models(name="../up"), "models[0].name: '../up' is not safe"),
        ({"models": [{"name": n, "closure": "cnn"} for n in "aA"]}, "'A' is used twice"),
        ({"name": "=cmd()"}, "not safe"),
        ({"name": "_store"}, "not safe"),
        ({"les": {"resolutions": [24]}}, "24x24 does not divide dns.store_resolution (32x32). Use"),
        ({"les": {"resolutions": [16, [16, 16]]}}, "listed twice"),
        ({"les": {"resolutions": [[8, 8, 8]]}}, "3 entries for a flow in 2 dimensions"),
        ({"les": {"filters": ["volum"]}}, "Did you mean 'volume'?"),
        ({"les": {"filters": ["volume"]}}, "Set dns.store_resolution to dns.resolution, or add"),
        ({"evaluation": {"finer_resolutions": 64}}, "finer_resolutions: 64x64 does not divide"),
        ({"dns": {"store_resolution": 48}}, "does not divide dns.resolution"),
        ({"dns": {"duration": 0.001}}, "dns.duration must hold"),
        ({"dns": {"save_interval": 1e-300}}, "dns.duration must hold"),
        ({"dns": {"trajectories": {"valid": 0}}}, "dns.trajectories.valid"),
        ({"posterior": {"unroll": 31}}, "spans 31 intervals, but the train data hold 30"),
        ({"posterior": {"unroll": 8, "max_stride": 4}}, "spans 32 intervals"),
        ({"posterior": {"segments": 2}}, "multiple of segments"),
        ({"posterior": {"gradient": "adjoint"}}, "does not work with solver: wray"),
        ({"evaluation": {"horizon": 0.5}}, "evaluation.horizon: 0.5 does not fit"),
        ({"flow": {"reynolds": -5}}, "flow.reynolds: must be greater than 0, not -5"),
        ({"flow": {"reynolds": "nan"}}, "flow.reynolds: must be a finite number"),
        ({"flow": {"reynolds": float("inf")}}, "flow.reynolds: must be a finite number"),
        ({"flow": {"reynolds": "6,000"}}, "flow.reynolds: must be a valid number"),
        ({"flow": {"reynolds": True}}, "expected a number"),
        ({"flow": {"forcing": {"wavenumber": 32}}}, "cannot hold 32 waves"),
        ({"prior": {"iterations": 1.5}}, "prior.iterations: must be a valid integer"),
        ({"training_seeds": [1, 1]}, "listed twice"),
        ({"device": "gpu"}, "Use auto, cpu, cuda"),
        ({"dns": 64}, "dns: expected 'key: value' settings"),
    ],
)
def test_a_bad_config_names_the_key_and_the_cause(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(smoke(**overrides))


@pytest.mark.parametrize(
    "overrides",
    [
        {"flow": {"reynolds": "5e2", "dimension": "2", "lengths": [1.0, "1"]}},
        {"prior": {"iterations": "1.5e2", "learning_rate": "3e-3", "clip": "null"}},
        {"prior": {"iterations": 150.0, "projected": "false"}, "deterministic": "False"},
        {"les": {"resolutions": "16", "filters": "face"}, "training_seeds": 0},
        {"dns": {"resolution": ["64", 64]}},
    ],
)
def test_other_spellings_give_the_same_jobs(overrides):
    assert keys(smoke(**overrides)) == keys(smoke())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(encoding, here):
    (here / "saved.yaml").write_bytes(SMOKE.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_config([here / "saved.yaml"]) == load_config([SMOKE])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prior: {clip: 1}\nprior: {warmup: 1}\n", "line 2 sets 'prior' again"),
        ("flow:\n\treynolds: 1\n", "not valid YAML"),
        ("- 1\n", "'key: value'"),
    ],
)
def test_a_broken_file_is_refused(text, message, here):
    (here / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config([here / "bad.yaml"])


def test_the_long_run_shares_the_training_of_the_leaderboard():
    plans = (
        plan(load_config([DEFAULT, DEFAULT.with_stem(n)])) for n in ("stability", "leaderboard")
    )
    few, many = ({job.key for job in jobs if job.stage == "posterior"} for jobs in plans)
    assert few
    assert few <= many
