"""A closure's cost, set against runs without one."""

import csv
import math
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from experiments import compute, output, result, smoke
from matplotlib.figure import Figure
from support import distance

import ncl
from benchmarks.faults import sketch
from ncl.data.snapshots import Snapshots
from ncl.errors import InputError
from ncl.evaluation import cost
from ncl.evaluation.worth import classical, ladder, pricing
from ncl.evaluation.worth.pricing import Solver, TimeStep, Windows, trial_steps
from ncl.jobs.dns import START_COUNT, Simulate
from ncl.planning.plan import plan
from ncl.report.gains import gain
from ncl.report.study import Replicates
from ncl.report.style import Style
from ncl.runtime.ladder_starts import start_snapshots
from ncl.store import checkpoint

FIXED = {"name": "smagorinsky", "closure": "smagorinsky", "options": {"constant": 0.05}}
ONLY_TESTS = {"trajectories": {"train": 0, "valid": 0}}


def priced(**overrides):
    evaluation = {"worth": True, "windows": 1}
    return smoke(**{"models": [FIXED], "dns": ONLY_TESTS, "evaluation": evaluation, **overrides})


def table(folder):
    with Path(folder, "results", "smoke", "worth.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True, scope="module")
def brief_timings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost, "_MOST_STEPS", 2)
        patch.setitem(cost._FULL_CELLS, "cpu", 1024)
        patch.setattr(Figure, "savefig", sketch)
        yield


@pytest.fixture(scope="module")
def finished(tmp_path_factory, brief_timings):
    with chdir(folder := tmp_path_factory.mktemp("worth")):
        return folder, compute(priced(dns={**ONLY_TESTS, "resolution": 128}), "plots")


@pytest.mark.parametrize(("steps", "horizon"), [(1, 1), (2, 54), (7, 3), (40, 200)])
def test_the_steps_on_trial_shorten_and_leave_several_stops(steps, horizon):
    trials = trial_steps(TimeStep(steps), horizon)
    assert trials[-1] == TimeStep(steps)
    assert (np.diff([step.rate for step in trials]) > 0).all()
    assert max(step.intervals for step in trials) <= max(1, horizon // 4)


def test_no_rung_is_its_own_reference_or_finer_than_its_start():
    assert ladder.rungs("staggered", (16, 8), (96, 48), True) == [(16, 8), (32, 16), (48, 24)]
    assert ladder.rungs("staggered", (16, 8), (96, 48), False)[-1] == (96, 48)
    assert ladder.rungs("spectral", (16, 16), (48, 48), True)[-1] == (32, 32)


def test_a_run_is_priced_at_the_longest_step_that_keeps_its_error(finished, monkeypatch):
    data = ncl.open_data(finished[0] / "results/smoke/dns/test_0.zarr")
    snapshots = Snapshots([data], ["u"], torch.device("cpu"), torch.float32, math.inf)
    windows = Windows(snapshots, snapshots.windows(1, 30))
    run = Solver(lambda at: data.u[at], lambda u: cost.fastest_stepper(data.flow, u))
    truth = ncl.evaluate(None, data, horizon=0.3, windows=1, substeps=8)["error_mean"]
    assert windows.scores(run, TimeStep(8))["error_mean"] == pytest.approx(truth, rel=1e-4)

    monkeypatch.setattr(pricing, "seconds_alone_and_shared", lambda *_: ([3.0], [1.0, 2.0, 9.0]))
    price = pricing.price(run, TimeStep(8), windows, windows)
    rate = 0.01 / price["step"]
    assert price["error_mean"] <= 1.05 * truth
    assert windows.scores(run, TimeStep(1, round(2 / rate)))["error_mean"] > 1.05 * truth
    assert price["seconds_per_time_unit"] == pytest.approx(200 * rate)
    assert price["seconds_alone"] == pytest.approx(300 * rate)


@pytest.mark.parametrize(
    ("tuning", "test", "steps"),
    [
        # The fewest steps an interval that are stable, and that are accurate.
        ((5, 5), (1, 1), 6),
        ((5, 8), (1, 1), 8),
        ((5, 5), (1, 9), 6),
        ((5, 5), (7, 7), 7),
        ((9, 9), (1, 1), 10),
    ],
    ids=["a reserve", "accuracy", "blind to the test error", "a blow-up", "no room"],
)
def test_the_step_is_chosen_on_other_windows_with_a_reserve(tuning, test, steps, monkeypatch):
    class Known(Windows):
        def __init__(self, stable, accurate):
            self.limits, self.horizon, self.interval, self.first = (stable, accurate), 1, 1, None

    def scores(windows, solver, step):
        stable, accurate = windows.limits
        return {"error_mean": 1 if step.rate >= accurate else 1.5 if step.rate >= stable else 1e9}

    monkeypatch.setattr(Windows, "scores", scores)
    monkeypatch.setattr(pricing, "seconds_alone_and_shared", lambda *_: ([1], [1]))
    found = pricing.price(Solver(lambda _: None, None), TimeStep(10), Known(*tuning), Known(*test))
    assert found["step"] == 1 / steps


@pytest.mark.parametrize(
    ("valid", "tests", "tuned", "scored"),
    [(1, 2, [0], [1, 2]), (0, 3, [0], [1, 2]), (0, 1, [0], [0])],
)
def test_no_trajectory_both_chooses_a_step_and_is_scored_unless_the_report_says_so(
    cached, monkeypatch, valid, tests, tuned, scored
):
    seen, price = set(), pricing.price

    def watched(run, finest, *windows):
        owners = (np.unique(c.data.owners([w[0] for w in c.windows])) for c in windows)
        seen.add(tuple(map(tuple, owners)))
        return price(run, finest, *windows)

    monkeypatch.setattr("ncl.stages.worth.price", watched)
    monkeypatch.setattr(ladder, "price", watched)
    compute(priced(dns={"trajectories": {"train": 0, "valid": valid, "test": tests}}), "plots")
    assert seen == {(tuple(tuned), tuple(scored))}
    text, [closure, *_] = (cached / "results/smoke/summary.txt").read_text(), table(cached)
    assert ("were chosen on the one test trajectory" in text) == (tests == 1)
    assert ("No win or loss is claimed" in text) == (tests == 1)
    low, value, high = (float(closure[name]) for name in ("gain_low", "gain", "gain_high"))
    assert math.isnan(low) if tests == 1 else low < value < high


@pytest.mark.parametrize(
    ("scheme", "kind"),
    [
        ("staggered", "volume"),
        ("spectral", "gaussian"),
        ("staggered", {"name": "own", "kind": "own.py:blur"}),
    ],
)
def test_the_ladders_are_scored_through_the_closures_filter(here, scheme, kind):
    (here / "own.py").write_text(
        "import ncl\ndef blur(u, grid, shape):\n"
        "    return ncl.volume_average(u + u.roll(3, 2), shape) / 2\n"
    )
    name = kind if isinstance(kind, str) else "own"
    extra = [{"filter": name, "resolutions": [16]}]
    dns = {**ONLY_TESTS, "scheme": scheme, "resolution": 128, "extra_filters": extra}
    idle = {**FIXED, "options": {"constant": 0}}
    les = {"filters": [kind], "formulations": ["consistent", "inconsistent"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ladder, "_FACTORS", (1, 2.5, 4))
        patch.setattr(ladder, "climb", lambda prices, _: list(filter(None, prices)))
        found = result(
            compute(priced(dns=dns, les=les, models=[idle]), "worth"), "worth", "", "worth"
        )
    for closure, formulation in zip(found["closures"], les["formulations"], strict=True):
        rung = next(r for r in found["ladders"]["staggered"] if r["formulation"] == formulation)
        assert closure["error_mean"] == pytest.approx(rung["error_mean"], rel=0.05)
    # Through any other filter, the error would stay at the distance between the two.
    for climbed in found["ladders"].values():
        assert climbed[-1]["error_mean"] < 0.12 * found["closures"][0]["error_mean"]


def test_a_run_on_trial_ends_where_it_blows_up(finished):
    data = ncl.open_data(finished[0] / "results/smoke/dns/test_0.zarr")
    snapshots = Snapshots([data], ["u"], torch.device("cpu"), torch.float32, math.inf)
    windows, stops = Windows(snapshots, snapshots.windows(1, 30)), []

    def observe(stepper):
        stops.append(stepper.u)
        return stepper.u * (math.nan if len(stops) > 4 else 1)

    run = Solver(lambda at: data.u[at], lambda u: cost.fastest_stepper(data.flow, u), observe)
    scores = windows.scores(run, TimeStep(2))
    assert (scores["error_mean"], scores["correlation_time"]) == (math.inf, pytest.approx(0.03))
    # The start, three sound stops, and the one that blew up.
    assert len(stops) == 5


def test_a_priced_run_decorrelates_when_its_evaluation_does_on_either_grid(finished):
    data = ncl.open_data(finished[0] / "results/smoke/dns/test_0.zarr")
    snapshots = Snapshots([data], ["u"], torch.device("cpu"), torch.float32, math.inf)
    drifting = ncl.LES(data.flow, lambda u: 5 * (u.roll(1, 2) - u.roll(-1, 2)))
    run, found = Solver(lambda at: data.u[at], lambda u: cost.fastest_stepper(drifting, u)), []
    for shape in (None, (8, 8)):
        windows = Windows(snapshots, snapshots.windows(1, len(data) - 1), shape)
        truth = ncl.evaluate(
            drifting.closure, data, windows=1, horizon=0.1, correlation_resolution=shape and 8
        )
        found.append(windows.scores(run, TimeStep(2))["correlation_time"])
        assert found[-1] == pytest.approx(truth["correlation_time"], rel=1e-3)
    assert 0 < 1.1 * found[0] < found[1] < truth["duration"]


def test_the_grid_of_the_correlations_reaches_every_job_or_is_refused():
    jobs = plan(priced(evaluation={"worth": True, "correlation_resolution": 8}))
    scoring = [job.settings for job in jobs if job.stage == "evaluate"]
    scoring += [job.settings.forecasts for job in jobs if job.stage == "worth"]
    assert [settings.correlation_resolution for settings in scoring] == [(8, 8)] * 3
    with pytest.raises(InputError, match="12x12 does not divide the grid 16x16"):
        plan(priced(evaluation={"correlation_resolution": 12}))


@pytest.mark.parametrize("usual", [True, False])
@pytest.mark.parametrize("own", [True, False, None])
def test_a_test_flow_may_be_priced_or_not_by_itself(usual, own):
    other = {"name": "slow", "flow": {"reynolds": 100}, "worth": own}
    jobs = plan(priced(evaluation={"worth": usual, "test_flows": [other]}))
    on_other = [job.label.endswith("slow") for job in jobs if job.stage == "worth"]
    assert (False in on_other, True in on_other) == (usual, usual if own is None else own)


def test_each_rung_starts_from_the_dns_on_its_own_grid(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    stored = output(finished[1], "dns", "test_0")
    starts, dns = (ncl.open_data(stored / name) for name in ("starts.zarr", "dns.zarr"))
    assert starts.u.shape == (8, 2, 64, 64)
    kept = torch.searchsorted(dns.time, starts.time)
    assert distance(ncl.face_average(starts.u, (32, 32)), dns.u[kept]) < 1e-6

    ladders = result(finished[1], "worth", "", "worth")["ladders"]
    rung = next(rung for rung in ladders["staggered"] if rung["shape"] == [32, 32])
    v, errors = dns.u[:1], []
    for u in dns.u[1:11, None]:
        v = ncl.advance(dns.flow, v, 0.001, 10)
        errors.append(distance(*(ncl.face_average(field, (16, 16)) for field in (v, u))))
    assert rung["error_mean"] == pytest.approx(np.mean(errors), rel=0.07)
    for climbed in ladders.values():
        assert len(climbed) > 1
        assert (np.diff([rung["error_mean"] for rung in climbed]) < 0).all()


@pytest.mark.parametrize("best", [0.013, 0.09, 0.1, 0.37])
@pytest.mark.parametrize("blow_up", [math.inf, math.nan])
def test_a_rungs_constant_is_found_in_few_runs(best, blow_up):
    tried = []

    def error(constant):
        tried.append(constant)
        return 1 + math.log(constant / best) ** 2 if constant < max(0.12, 2 * best) else blow_up

    constant, lowest = classical.fit_from(0.1, error)
    assert constant == pytest.approx(best, rel=1e-6 if math.isfinite(error(1.5 * best)) else 0.25)
    assert len(tried) <= 5.5 + abs(math.log(best / 0.1, 1.5))
    assert lowest == error(constant)


def test_the_classical_ladder_has_the_best_closure_at_its_best_constant(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    first, *finer = result(finished[1], "worth", "", "worth")["ladders"]["classical"]
    data = ncl.open_data("results/smoke/data/16x16_face/test_0.zarr")
    snapshots = Snapshots([data], ["u"], torch.device("cpu"), torch.float32, math.inf)
    tuning = Windows(snapshots, snapshots.windows_lasting(0.1, START_COUNT, start_snapshots))

    def error(kind, constant):
        equation = ncl.LES(data.flow, ncl.make_closure(kind, data.flow, constant=constant))
        run = Solver(lambda at: data.u[at], lambda u: cost.fastest_stepper(equation, u))
        return tuning.scores(run, TimeStep(2))["error_mean"]

    kinds = ("smagorinsky", "leith", "clark", "vreman", "wale")
    scanned = min(error(kind, constant) for kind in kinds for constant in np.geomspace(0.02, 1, 9))
    assert error(first["classical_closure"], first["classical_constant"]) < 1.005 * scanned
    assert finer
    for rung in finer:
        assert rung["classical_closure"] == first["classical_closure"]
        assert rung["classical_constant"] != first["classical_constant"]


def test_the_table_and_the_verdict_agree_with_the_ladders(finished):
    closure, *plain = table(finished[0])
    assert (closure["model"], {row["model"] for row in plain}) == ("smagorinsky", {"none"})
    text = (finished[0] / "results/smoke/summary.txt").read_text()
    columns = ("error_mean", "seconds_per_time_unit")
    for scheme, column, rival in (
        ("staggered", "gain", "a finer grid"),
        ("spectral", "gain_spectral", "a spectral solver"),
        ("classical", "gain_classical", "a tuned classical closure"),
    ):
        closure_run, *steps = (
            {name: float(row[name]) for name in columns} | {"error_samples": [1]}
            for row in (closure, *(row for row in plain if row["scheme"] == scheme))
        )
        expected = gain(Replicates([closure_run]), steps)
        assert float(closure[column]) == pytest.approx(expected.value, rel=1e-4)
        assert f"{expected} over {rival}" in text
    assert (finished[0] / "results/smoke/figures/worth_16_training.png").exists()


def test_no_two_of_many_models_look_alike_as_points():
    style = Style(names := [f"model_{index}" for index in range(100)])
    looks = {(style.colour({"model": name}), style.marker({"model": name})) for name in names}
    assert len(looks) == len(names)


def test_a_dns_that_kept_no_starts_is_not_repeated_and_the_report_says_so(here, monkeypatch):
    config = priced(dns={**ONLY_TESTS, "store_resolution": 16})
    with monkeypatch.context() as patch:
        patch.setattr(Simulate, "start_shape", None)
        compute(config, "dns")
    compute(config, "plots")
    assert "before ncl kept finer ones" in (here / "results/smoke/summary.txt").read_text()
    assert {row["grid"] for row in table(here) if row["scheme"] == "staggered"} == {"16"}


def test_imported_data_give_the_rungs_that_they_can(finished, here):
    path = str(finished[0] / "results/smoke/dns/test_0.zarr")
    spans = [{"path": path, "start": start, "stop": start + 0.1} for start in (0, 0.1, 0.2)]
    found = result(compute(priced(data={"test": spans}), "plots"), "worth", "", "worth")
    assert len(found["closures"][0]["error_samples"]) == 2
    assert {row["grid"] for row in table(here) if row["scheme"] == "staggered"} == {"16", "32"}


@pytest.mark.parametrize(("device", "repeats"), [(None, 0), ("another", 2)])
def test_pricing_resumes_after_its_last_run_on_the_same_device(here, monkeypatch, device, repeats):
    config, price, calls = priced(), pricing.price, []

    def stop_at_the_third(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise checkpoint.Interrupted
        return price(*arguments)

    monkeypatch.setattr("ncl.stages.worth.price", stop_at_the_third)
    monkeypatch.setattr(ladder, "price", stop_at_the_third)
    with pytest.raises(checkpoint.Interrupted):
        compute(config, "worth")
    if device:
        monkeypatch.setattr("platform.machine", lambda: device)
    found = result(compute(config, "worth"), "worth", "", "worth")
    runs = found["closures"] + [run for rungs in found["ladders"].values() for run in rungs]
    assert len(calls) == len(runs) + 1 + repeats
    assert len({run["error_mean"] for run in runs}) == len(runs) > 3


def test_a_resumed_dns_keeps_the_same_starts(here, monkeypatch):
    def starts(folder):
        (here / folder).mkdir(exist_ok=True)
        with chdir(here / folder):
            store = output(
                compute(priced(dns={**ONLY_TESTS, "store_resolution": 16}), "dns"), "dns"
            )
            return ncl.open_data(store / "starts.zarr").u

    expected, load, found, stops = starts("whole"), checkpoint.Checkpoints.load, None, 0

    def load_then_stop(self):
        self.stop_requested = stops < 12
        return load(self)

    monkeypatch.setattr(checkpoint.Checkpoints, "load", load_then_stop)
    while found is None:
        with suppress(checkpoint.Interrupted):
            found = starts("stopped")
        stops += 1
    assert (stops, torch.equal(found, expected)) == (13, True)


def test_a_network_is_priced_at_the_error_of_its_evaluation_in_both_formulations(device, here):
    skipped = {"prior": {"iterations": 0}, "posterior": {"iterations": 0}}
    network = {"name": "net", "closure": "stress", "options": {"channels": 4, "blocks": 1}}
    les = {"formulations": ["consistent", "inconsistent"]}
    experiment = compute(priced(device=device.type, models=[network | skipped], les=les), "worth")
    found = result(experiment, "worth", "", "worth")
    for formulation, price in zip(les["formulations"], found["closures"], strict=True):
        metrics = result(experiment, "evaluate", f"net_16x16_face_{formulation}", "metrics")
        assert price["error_mean"] == pytest.approx(metrics["error_mean"], rel=0.07)
        assert 0 < price["seconds_per_time_unit"] <= price["seconds_alone"]
    assert all(found["ladders"].values())


def test_a_classical_closure_that_blows_up_gives_way_and_a_large_rung_keeps_its_constant():
    fitted, offsets = [], {"clark": 0, "vreman": 1, "smagorinsky": 2}

    def equation(kind, shape):
        flow = ncl.NavierStokes(ncl.Grid(shape), 0.1)
        return ncl.LES(flow, ncl.make_closure(kind.closure, flow))

    def rung(les):
        name = type(les.closure).__name__.lower()

        def error():
            fitted.append(les.grid.shape)
            return offsets[name] + math.log(les.closure.constant.item() * les.grid.shape[0]) ** 2

        return ladder.Rung(error, lambda: {"error_mean": math.inf if name == "clark" else 1})

    kinds = [classical.Kind(name) for name in offsets]
    rungs = classical.ClassicalLadder(kinds, equation, rung, most_fitted_cells=100).prices(
        [(4, 4), (8, 8), (16, 16)], lambda _, function, *arguments: function(*arguments)
    )
    found = [(rung["classical_closure"], round(rung["classical_constant"], 4)) for rung in rungs]
    assert found == [("vreman", 0.25), ("vreman", 0.125), ("vreman", 0.125)]
    assert (16, 16) not in fitted
