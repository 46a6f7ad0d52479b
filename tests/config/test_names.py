"""A name is kept as it was typed, however much it looks like a number or a date."""

import re
import sys

import pytest
import yaml
from experiments import SMOKE, call, ncl

from ncl.config import names
from ncl.config.loading import load_config, read_yaml

NAMES = ["1.10", "2026_01", "2026-12-25", "010", "0x1F", "1e3", "1.0e-3", "no", "7", "nan"]
CONFIG = """\
name: {0}
models: [{{name: {0}, closure: mine.py:Mine, options: {{name: 1.10}}}}]
evaluation: {{test_flows: [{{name: {0}, flow: {{reynolds: 1_000}}}}]}}
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_name_in_a_file_is_kept(name, tmp_path):
    (path := tmp_path / "config.yaml").write_text(CONFIG.format(name))
    config = load_config([path])
    assert {config.name, config.models[0].name, config.evaluation.test_flows[0].name} == {name}
    assert config.models[0].options == {"name": 1.1}
    assert config.evaluation.test_flows[0].flow == {"reynolds": 1000}
    assert names.restore(yaml.safe_load(path.read_text()), read_yaml(path)) == read_yaml(path)


def test_a_number_that_could_never_be_a_folder_keeps_its_old_name(tmp_path):
    (path := tmp_path / "config.yaml").write_text("name: 1.0e+3")
    assert load_config([path]).name == "1000.0"


def test_a_name_that_a_workflow_has_changed_is_not_put_back():
    assert names.restore({"name": 2.5}, {"name": "1.10"}) == {"name": 2.5}


def test_snakemake_gets_names_as_typed_from_a_file_and_the_command_line(tmp_path):
    (tmp_path / "a.yaml").write_text("models: [{name: 2026-12-25, closure: smagorinsky}]")
    flows = "evaluation={test_flows: [{name: 2026_01}]}"
    printed = ncl(
        tmp_path, "run", "-np", "--configfile", SMOKE, "a.yaml", "--config", "name=1.10", flows
    )
    assert set(re.findall(r"results/([^/]+)/logs", printed)) == {"1.10"}
    assert re.search(r"Would run evaluate 2026-12-25_\S+_2026_01", printed)


@pytest.mark.slow
def test_a_module_gets_its_name_as_typed(tmp_path):
    (tmp_path / "own.yaml").write_text("les: {name: 1.10}")
    (tmp_path / "Snakefile").write_text(
        "from ncl.pipeline import SNAKEFILE\n"
        'configfile: "own.yaml"\n'
        'module les:\n    snakefile: SNAKEFILE\n    config: config["les"]\n'
        "use rule * from les as les_*\n"
    )
    printed = call([sys.executable, "-m", "snakemake", "-np", "les_dns"], tmp_path)
    assert set(re.findall(r"results/([^/]+)/logs", printed)) == {"1.10"}
