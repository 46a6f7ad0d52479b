"""The manual is true to the code, builds as a site, and can be followed."""

import csv
import re
import subprocess
import sys

import pytest
import yaml
from support import ROOT

import ncl
from docs.tools import reference, tutorial

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("[a-z]*/*.md")), *ROOT.glob("docs/*.md")]


def test_the_reference_is_as_the_code_would_write_it():
    stale = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert not stale, "run `make docs`"


def test_the_reference_has_every_public_name_and_every_config():
    listed = [name for names in reference.NAMES.values() for name in names]
    assert sorted([*listed, "operators"]) == sorted(ncl.__all__)
    configs = sorted(name for names in reference.EXPERIMENTS.values() for name in names)
    assert configs == sorted(path.stem for path in (ROOT / "config").glob("*.yaml"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.stem)
def test_a_configs_first_line_says_what_it_shows_and_needs(path):
    assert re.fullmatch(r"# .+\. It needs .+\.", path.read_text().splitlines()[0])


def test_the_site_builds_without_warnings(tmp_path):
    pytest.importorskip("sphinx")
    command = [sys.executable, "-m", "sphinx", "--fail-on-warning", ROOT / "docs", tmp_path]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "eddy_force" in (tmp_path / "reference" / "python.html").read_text()


def test_every_link_and_every_page_that_the_code_names_is_there():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    for file in (*ROOT.glob("ncl/**/*.py"), *ROOT.glob("config/*.yaml"), ROOT / "CITATION.cff"):
        links += [ROOT / name for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())]
    assert len(links) > 100
    assert [link for link in links if not link.exists()] == []


def test_the_citation_has_the_version_of_the_package():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == ncl.__version__


def test_the_tutorials_closure_is_the_example():
    _, code = (ROOT / "examples" / "eddy_network.py").read_text().split('"""\n\n', 1)
    assert code in (tutorial.TUTORIALS / "own-closure.md").read_text()


def test_a_tutorial_may_hold_no_block_that_is_not_run():
    with pytest.raises(ValueError, match="neither run nor saved"):
        tutorial.script("Try this:\n\n```yaml\nname: x\n```\n")


@pytest.mark.parametrize(
    ("name", "experiment", "model", "share"),
    [
        ("first-study", "first", "cnn", 0.75),
        ("own-closure", "mine", "mine", 0.97),
        pytest.param("channel", "walls", "mine", 1, marks=pytest.mark.slow),
    ],
)
def test_a_tutorial_can_be_followed_to_a_closure_that_helps(
    name, experiment, model, share, tmp_path
):
    tutorial.follow(name, tmp_path)
    with (tmp_path / "results" / experiment / "summary.csv").open() as file:
        errors = {(r["model"], r["stage"]): float(r["error_mean"]) for r in csv.DictReader(file)}
    assert errors[model, "posterior"] < share * errors["none", "none"]
    assert_pictures_are_made(name, tmp_path)


def assert_pictures_are_made(name, folder):
    pictures = tutorial.pictures(name, folder)
    assert pictures
    assert all(figure.exists() for figure in pictures.values())


@pytest.mark.slow
def test_the_closure_of_the_convection_tutorial_carries_about_the_right_heat(tmp_path):
    tutorial.follow("convection", tmp_path)
    with (tmp_path / "results" / "convection_small" / "scalars.csv").open() as file:
        found = {(r["model"], r["stage"]): float(r["nusselt"]) for r in csv.DictReader(file)}
    dns = next(value for (model, _), value in found.items() if model == "dns")
    assert abs(found["local", "posterior"] - dns) < 0.6 * abs(found["none", "none"] - dns)
    assert_pictures_are_made("convection", tmp_path)


@pytest.mark.slow
def test_the_closure_of_the_cylinder_tutorial_makes_the_flow_separate(tmp_path):
    tutorial.follow("cylinders", tmp_path)
    with (tmp_path / "results" / "cylinders_small" / "summary.csv").open() as file:
        rows = {(row["model"], row["stage"]): row for row in csv.DictReader(file)}
    learned, plain = rows["local", "posterior"], rows["none", "none"]
    assert float(learned["error_mean"]) < 0.5 * float(plain["error_mean"])
    assert 1.5 < float(learned["separation"]) < 1.75
    assert_pictures_are_made("cylinders", tmp_path)


@pytest.mark.slow
def test_the_wall_modelled_closure_of_its_tutorial_helps_on_an_unseen_flow(tmp_path):
    tutorial.follow("modelled-channel", tmp_path)
    with (tmp_path / "results" / "channel_modelled_small" / "summary.csv").open() as file:
        rows = {row["model"]: row for row in csv.DictReader(file) if row["test_flow"] == "re5200"}
    assert abs(float(rows["smagorinsky"]["friction_error"])) < 0.06
    assert float(rows["smagorinsky"]["mean_velocity_error"]) < 0.02
    assert float(rows["local"]["profile_error"]) < float(rows["smagorinsky"]["profile_error"])
    assert_pictures_are_made("modelled-channel", tmp_path)
