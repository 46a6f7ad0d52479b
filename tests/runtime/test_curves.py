"""A training's curves: as it runs, after a pause, and where another experiment has made them."""

import csv
import math
from pathlib import Path

import pytest
import torch
from experiments import catch_up, tiny

import ncl
from ncl.errors import InputError
from ncl.learning.loop import History
from ncl.runtime import curve_log
from ncl.store import curves
from ncl.store.files import read_json
from ncl.store.migrations import with_all_curves


def read(path):
    with Path(path).open() as file:
        rows = list(csv.DictReader(file))
    return {name: [float(row[name] or "nan") for row in rows] for name in curves.Point._fields}


def parabola():
    model = torch.nn.Module()
    model.x = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    return model, lambda: model.x.square().sum() / 2


@pytest.mark.parametrize("optimizer", ["adam", "muon", "lbfgs"])
def test_the_history_has_each_rate_and_the_norm_before_clipping(optimizer):
    settings = {"iterations": 5, "warmup": 2, "learning_rate": 0.1, "clip": 1e-3}
    history = ncl.fit(*parabola(), optimizer=optimizer, final_learning_rate=0.02, **settings)
    # The gradient of |x|^2 / 2 is x.
    assert history.gradient_norms == pytest.approx([(2 * v) ** 0.5 for v in history.losses])
    assert history.gradient_norms[0] == pytest.approx(5)
    if optimizer != "lbfgs":
        assert history.learning_rates == pytest.approx([0.05, 0.1, 0.1, 0.06, 0.02])


@pytest.mark.parametrize(
    ("scores", "iterations", "best"),
    [
        ([5, 4, 4, 6, 1, 1], 3, 1),
        ([5, 6, 4, 6, 3, 6], 5, 4),
        ([1, 2, 3, 0, 0, 0], 2, 0),
        ([math.inf, math.inf, math.nan, 3, 2, 1], 5, 5),
        ([3, 2, 1, 0.5, 1, 1], 5, 3),
    ],
)
def test_a_training_stops_after_so_many_validations_without_improvement(scores, iterations, best):
    settings = {"iterations": 5, "validate_every": 1, "stop_after": 2}
    history = ncl.fit(*parabola(), validate=iter(scores).__next__, **settings)
    assert (len(history.losses), history.best_iteration) == (iterations, best)
    assert bool(history.stopped) == (iterations < 5)


def test_it_cannot_stop_without_validation():
    with pytest.raises(InputError, match="needs validate"):
        ncl.fit(*parabola(), stop_after=2)


def test_rows_appear_as_it_runs_and_each_with_its_validation(tmp_path, monkeypatch):
    monkeypatch.setattr(curve_log, "_SECONDS_BETWEEN_WRITES", 0)
    log, history = curve_log.CurveLog(tmp_path / "t.csv", 3), History(validation=[(0, 9.0)])
    for iteration in (1, 2, 3):
        history.losses.append(1 / iteration)
        history.learning_rates.append(0.1)
        history.gradient_norms.append(2.0)
        log.update(history)
        assert read(tmp_path / "t.csv")["iteration"] == list(range(iteration))
        history.validation.append((iteration, 9.0 - iteration))
    log.finish(history)
    assert read(tmp_path / "t.csv")["validation_error"] == [9, 8, 7, 6]


def test_tensorboard_reads_each_point_once_after_a_pause(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    for losses in ([4.0], [4.0, 2.0, 1.0]):
        known = {"losses": losses, "validation": [(0, 9.0), (len(losses), 7.0)]}
        curve_log.CurveLog(tmp_path / "t.csv", 3).finish(History(**with_all_curves(known)))
    events = reading.EventAccumulator(str(tmp_path / "tensorboard" / "t")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("loss")] == [(1, 4), (2, 2), (3, 1)]
    assert [(e.step, e.value) for e in events.Scalars("validation_error")] == [(0, 9), (3, 7)]
    assert read(tmp_path / "t.csv")["iteration"] == [0, 1, 2, 3]


def test_an_experiment_shows_the_curves_of_its_own_trainings_whoever_ran_them(evaluated):
    assert catch_up(tiny(name="twin")) == []
    tables = sorted((evaluated / "twin" / "logs").glob("*.csv"))
    assert {"prior", "posterior"} == {table.stem.split("_")[1] for table in tables}
    for table in tables:
        history = read_json(evaluated / "twin" / "models" / table.stem / "history.json")
        found = read(table)
        assert found["loss"][1:] == pytest.approx(history["losses"], rel=1e-6)
        assert all(norm > 0 for norm in found["gradient_norm"][1:])
        assert table.read_text() == (evaluated / "t" / "logs" / table.name).read_text()
