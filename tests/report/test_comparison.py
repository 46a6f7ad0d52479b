"""`ncl compare`, and a report that explains itself."""

import csv
import html
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from experiments import compute, tiny
from matplotlib.figure import Figure

from benchmarks.faults import sketch
from ncl import cli
from ncl.columns import COLUMNS
from ncl.report.captions import CAPTIONS
from ncl.report.study import Ranking, Replicates

TESTED = {"dns": {"trajectories": {"test": 2}}, "evaluation": {"worth": False}}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    variants = {
        "a": {},
        "b": {"posterior": {"learning_rate": 0.003}, "threads": 1, "checkpoint_seconds": 7},
        "c": {"evaluation": {"worth": False, "windows": 1}},
    }
    with (
        chdir(folder := tmp_path_factory.mktemp("compared")),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(Figure, "savefig", sketch)
        for name, settings in variants.items():
            experiment = compute(tiny(name=name, **{**TESTED, **settings}), "plots")
            experiment.show(experiment.current())
    return folder / "results"


def compared(capsys, *words):
    cli.main(["compare", *map(str, words)])
    return capsys.readouterr().out


def table(text, title):
    [block] = (part for part in text.split("\n\n") if part.startswith(f"{title}\n"))
    rows = (re.split(r" {3,}", line.strip()) for line in block.splitlines()[2:])
    return {name: cells for name, *cells in rows}


def test_it_shows_the_one_setting_that_differs_and_each_error_with_its_margin(results, capsys):
    text = compared(capsys, results / "a", results / "b")
    assert list(table(text, "Settings that differ")) == ["posterior.learning_rate"]
    assert "Warning" not in text
    for column, name in enumerate("ab"):
        with (results / name / "statistics.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["statistic"] == "error_mean"]
        shown = (cells[column].split("±") for cells in table(text, "error_mean").values())
        found = sorted((float(value), float(margin)) for value, margin in shown)
        wanted = sorted((float(row["value"]), float(row["margin"])) for row in rows)
        assert [value for value, _ in found] == pytest.approx([v for v, _ in wanted], rel=0.01)
        assert sorted(m for _, m in found) == pytest.approx(sorted(m for _, m in wanted), rel=0.06)


def test_it_warns_where_the_tests_differ(results, capsys):
    text = compared(capsys, *(results / name for name in "abc"), "--measures", "backscatter")
    assert "the tests themselves differ, in evaluation.windows." in text
    assert all(len(cells) == 3 for cells in table(text, "backscatter").values())
    assert "\nerror_mean\n" not in text


def test_a_copy_of_the_one_file_will_do_and_a_later_config_does_not_count(results, here, capsys):
    Path("a").mkdir()
    shutil.copy(results / "a" / "scores.json", "a")
    Path("a", "config.yaml").write_text("seed: 5")
    text = compared(capsys, "a", results / "a")
    assert text.startswith("The experiments have the same settings.")
    assert str(results / "a") in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a"], "two or more"),
        (["a", "z"], "z is not a folder"),
        (["a", "_store"], "Run that experiment up to its report"),
        (["a", "b", "--measures", "error_maen"], "Choose from: .*error_mean"),
    ],
)
def test_bad_arguments_are_named(words, message, results, monkeypatch):
    monkeypatch.chdir(results)
    with pytest.raises(SystemExit, match=message):
        cli.main(["compare", *words])


def test_the_report_explains_each_column_of_its_ranking(results):
    page = html.unescape((results / "a" / "report.html").read_text())
    heads = re.findall(r"<th>(.*?)</th>", page.partition("<h2>Ranking")[2].partition("</thead>")[0])
    explained = dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page))
    assert len(heads) > 10
    assert [head for head in heads[1:] if not explained.get(head)] == []
    assert all(measure.meaning.endswith(".") for measure in COLUMNS)
    assert all(len(text.split(". ")[0].split()) >= 7 for text in CAPTIONS.values())


@pytest.mark.parametrize(
    ("plain", "projected", "is_noted"), [(1.0, 0.5, True), (1.02, 1.01, False), (0.6, 0.3, False)]
)
def test_it_says_why_an_a_priori_error_is_near_one(plain, projected, is_noted):
    common = {"stage": "none", "formulation": "consistent"}
    rows = [
        {"model": "mine", "prior_error": plain, "prior_error_projected": projected, **common},
        {"model": "none", "prior_error": 1, "prior_error_projected": 1, **common},
    ]
    notes = Ranking([Replicates([row]) for row in rows]).notes()
    assert ["for: mine." in note and "prior.projected" in note for note in notes] == [
        True
    ] * is_noted
