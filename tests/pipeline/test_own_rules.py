"""A user's own rules around ncl's."""

import re

import pytest
import yaml
from experiments import NOTHING, SMOKE, computed, ncl
from support import ROOT

ONE_DNS = {
    **yaml.safe_load(SMOKE.read_text()),
    "device": "cpu",
    "dns": {"resolution": 16, "store_resolution": 16, "trajectories": {"train": 0, "valid": 0}},
    "models": [],
}
RULES = """
rule mine:
    input: "results/smoke/dns/test_0.zarr"
    output: "{name}.txt"
    shell: "cp {input}/.zattrs {output} && echo {wildcards.name} >> runs.log"

onstart:
    print("the host's own handler")
"""
HOSTS = {
    "include": "include: SNAKEFILE",
    "module": "module ncl:\n    snakefile: SNAKEFILE\n    config: config['ncl']\n"
    "use rule * from ncl as ncl_*",
}


def host(folder, text):
    (folder / "config").mkdir()
    (folder / "config" / "config.yaml").write_text(yaml.safe_dump({"mine": 1, "ncl": ONE_DNS}))
    start = "from ncl.pipeline import SNAKEFILE\nconfigfile: 'config/config.yaml'\n"
    (folder / "Snakefile").write_text(start + text)


def snakemake(folder, *arguments, succeeds=True):
    options = ["--snakefile", "Snakefile", "--cores", "1"]
    return ncl(folder, "run", *arguments, *options, succeeds=succeeds)


def test_a_rule_of_the_users_gets_the_result_that_the_config_names(tmp_path):
    host(tmp_path, HOSTS["module"] + RULES)

    def viscosity_after(*arguments):
        assert "the host's own handler" in snakemake(tmp_path, "a.txt", *arguments)
        return yaml.safe_load((tmp_path / "a.txt").read_text())["viscosity"]

    assert viscosity_after() == 1 / 500
    assert viscosity_after("--config", "ncl={flow: {reynolds: 250}}") == 1 / 250
    before = computed(tmp_path)
    # The first DNS is older than the rule's output, and is still in the store.
    assert viscosity_after() == 1 / 500
    assert computed(tmp_path) == before


@pytest.mark.parametrize("route", ["module", "include"])
@pytest.mark.slow
def test_a_rule_after_a_stage_reruns_exactly_when_its_input_changes(route, tmp_path):
    host(tmp_path, HOSTS[route] + RULES)
    stage, edit = {"include": "dns", "module": "ncl_dns"}[route], "ncl={flow: {reynolds: 250}}"

    def ran(*arguments):
        (tmp_path / "runs.log").write_text("")
        snakemake(tmp_path, *arguments)
        return sorted((tmp_path / "runs.log").read_text().split())

    def viscosity(name):
        return yaml.safe_load((tmp_path / f"{name}.txt").read_text())["viscosity"]

    assert "the host's own handler" in snakemake(tmp_path, "a.txt")
    assert ran("a.txt", "b.txt", "--config", edit) == ["a", "b"]
    assert viscosity("a") == 1 / 250
    before = computed(tmp_path)

    assert ran("a.txt") == ["a"]
    # By now the link is back on the first result, which is older than `b.txt`.
    assert ran("a.txt", "b.txt") == ["b"]
    assert (viscosity("a"), viscosity("b"), computed(tmp_path)) == (1 / 500, 1 / 500, before)

    snakemake(tmp_path, "-n", "a.txt", "--config", edit)
    assert NOTHING in snakemake(tmp_path, "a.txt", "b.txt")

    assert ran("a.txt", "--forcerun", stage) == ["a"]
    assert len(computed(tmp_path).items() - before.items()) == 1
    assert ran("a.txt", "b.txt") == ["b"]


def test_a_rule_that_needs_nothing_of_ncl_leaves_no_trace_of_it(tmp_path):
    hello = "rule all:\n    input: 'hello.txt'\nrule hello:\n    output: touch('hello.txt')\n"
    host(tmp_path, hello + HOSTS["include"])
    snakemake(tmp_path)
    assert (tmp_path / "hello.txt").exists()
    assert not (tmp_path / "results").exists()


def test_a_module_with_a_prefix_is_refused(tmp_path):
    host(tmp_path, HOSTS["module"].replace("    config:", "    prefix: 'les'\n    config:"))
    assert "Remove the module's prefix" in snakemake(tmp_path, "-n", succeeds=False)


@pytest.mark.slow
def test_the_example_in_the_docs_runs(tmp_path):
    page = (ROOT / "docs" / "how-to" / "run.md").read_text()
    (tmp_path / "Snakefile").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "small.yaml").write_text(yaml.safe_dump({**ONE_DNS, "name": "default"}))
    snakemake(tmp_path, "--configfile", "small.yaml")
    assert len((tmp_path / "energy.csv").read_text().splitlines()) == 302
