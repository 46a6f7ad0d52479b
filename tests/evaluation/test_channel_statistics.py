"""Published profiles, the distance from them, and what is said of a run."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, channel, slopes

import ncl
from ncl.config.channel import GivenProfiles
from ncl.config.loading import load_config
from ncl.config.training import Posterior
from ncl.data.published_profiles import read_profiles
from ncl.errors import InputError
from ncl.evaluation.channel import statistics
from ncl.evaluation.references import Reference
from ncl.learning.stiffness import Stiffness
from ncl.learning.targets.profiles import ProfileLoss
from ncl.planning.plan import plan
from ncl.solver import diagnostics
from ncl.solver.profiles import moments_of_a_run

PUBLISHED = ROOT.parent / "shared" / "data" / "reference"
TABLE = "0 0 0 0\n0.1 12.5 2.5 -0.5\n0.5 17 1.5 -0.25\n1 18 1 0\n"
COLUMNS = {"y": 1, "U": 2, "u_rms": 3, "uv": 4}
GRID = channel((4, 8, 4), (3, 2, 1))
FLOW = ncl.NavierStokes(GRID, 0.01, ncl.ConstantFlux(10))


def read(text, columns=COLUMNS, encoding="utf-8", **more):
    Path("table.txt").write_bytes(text.encode(encoding))
    more = {"friction_reynolds": 200, **more}
    return read_profiles([GivenProfiles(name="a", path="table.txt", columns=columns, **more)])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (f"% Re = 200\n % 1 2 3 4\nTable 1 of 2\n y U u' uv\n-----\n{TABLE}\n# end\n", COLUMNS),
        ("\ufeff" + TABLE.replace(" ", ", ").replace("\n", "\r\n"), COLUMNS),
        ("y;U;u;uv\n" + TABLE.replace(" ", ";").replace(".", ",") + ";;;\n", COLUMNS),
        (TABLE.replace(" ", "\t").replace(".", ","), COLUMNS),
        (TABLE.replace("12.5", "0.125D+02").replace("-", ""), COLUMNS),
        ("".join(reversed(TABLE.splitlines(True))) + "1.5 17 1.5 0.25\n", COLUMNS),
        (
            "0 0 0 0\n6.25 20 12.5 -.5\n2.25 100 17 -.25\n1 200 18 0",
            {"uu": 1, "y_plus": 2, "U": 3, "uv": 4},
        ),
    ],
    ids=["header", "csv", "semicolons", "tabs", "fortran", "whole channel", "variances"],
)
def test_a_table_reads_the_same_however_it_is_written(text, columns, here):
    y = [0, 0.1, 0.5, 1]
    assert read(text, columns).curves == {
        "U": (y, [0, 12.5, 17, 18]),
        "u_rms": (y, [0, 2.5, 1.5, 1]),
        "uv": (y, [0, -0.5, -0.25, 0]),
    }


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        (TABLE.replace("17", "n/a"), {}, "line 3: column 2, 'n/a', is no number"),
        (TABLE.replace("17", "NaN"), {}, "is no number"),
        (TABLE.replace("0.1", "#DIV/0!"), {}, "line 2: column 1, '#DIV/0!', is no number"),
        (TABLE.replace("17 ", ""), {}, "line 3 has 3 columns, and the rows above have 4"),
        (TABLE, {"columns": {"y": 1, "U": 9}}, "9 are needed"),
        (TABLE, {"encoding": "utf-16"}, "in UTF-8"),
        (TABLE, {"friction_reynolds": None}, "give friction_reynolds"),
        (TABLE, {"columns": {"y": 2, "U": 1}}, "y / h runs from 0 to 18"),
        (TABLE, {"columns": {"y": 1, "y_plus": 2, "uv": 4}}, "comes to 200 and 18"),
        (TABLE, {"columns": {"y": 1, "U": 3}}, "in wall units"),
        (TABLE, {"columns": {"y": 1, "v_rms": 4}}, "v_rms is negative"),
        (TABLE, {"columns": {"y": 1, "u_rms": 2}}, "If it is a variance, call it uu"),
        (TABLE, {"columns": {"y": 1, "uu": 2, "u_rms": 3}}, "u_rms is given twice"),
        (TABLE * 2, {}, "has two rows"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(text, changes, message, here):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text, **changes)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs the published profiles")
def test_the_documented_downloads_give_the_published_figures(monkeypatch, tmp_path):
    page = (ROOT / "docs" / "how-to" / "channels.md").read_text()
    (tmp_path / "mine.yaml").write_text(re.findall(r"yaml\n(evaluation:\n  prof[^`]*)", page)[0])
    shipped = [ROOT / "config" / f"{name}.yaml" for name in ("config", "channel_180")]
    monkeypatch.chdir(PUBLISHED)
    given = plan(load_config([*shipped, tmp_path / "mine.yaml"]))[-1].settings.given
    peaks = {name: np.abs(v).max() for name, (_, v) in given["training"]["vk"].curves.items()}
    wanted = {"U": 18.28, "u_rms": 2.672, "v_rms": 0.844, "w_rms": 1.091, "uv": 0.723}
    assert peaks == pytest.approx(wanted, rel=1e-3)
    whole = given["re550"]["jimenez"]
    for name, flow in (("channel_180", "re550"), ("channel_550", "training")):
        config = load_config([shipped[0], shipped[0].with_stem(name)])
        excerpt = plan(config)[-1].settings.given[flow]["jimenez"]
        assert excerpt.friction_reynolds == pytest.approx(whole.friction_reynolds, rel=1e-5)
        for quantity, (y, values) in excerpt.curves.items():
            assert values == pytest.approx(np.interp(y, *whole.curves[quantity]), rel=2e-4)
            assert np.abs(values).max() == pytest.approx(
                np.abs(whole.curves[quantity][1]).max(), 1e-4
            )


def moments(scale, stress=0.5):
    """Of a mean flow that grows with `scale`, which is `(time,)`, and steady fluctuations."""
    y, faces = GRID.points()[1].flatten(), GRID.points(1)[1].flatten()
    mean, found = (
        scale[:, None] * 10 * (1 - (y - 1).abs()),
        torch.zeros(len(scale), 1, 7, 8).double(),
    )
    found[:, 0, 0], found[:, 0, 3:6] = mean, 1
    found[:, 0, 3] += mean**2
    found[:, 0, 6] = 0.1 * stress * (faces - 1) * (faces < 2)
    return found


def test_sampling_errors_match_the_scatter_between_independent_runs():
    runs = [statistics(moments(1 + 0.05 * torch.randn(32)), FLOW, 100) for _ in range(60)]
    reynolds = [run["friction_reynolds"] for run in runs]
    assert np.mean(reynolds) == pytest.approx(math.sqrt(10 / 0.01), rel=3e-3)
    errors = [run["sampling_errors"]["friction_reynolds"] for run in runs]
    assert np.mean(errors) == pytest.approx(np.std(reynolds), rel=0.25)
    assert sum(run["state"] == "turbulent" for run in runs) > 55


@pytest.mark.parametrize(
    ("series", "forcing", "duration", "state"),
    [
        (moments(torch.linspace(1, 1.1, 32)), FLOW.forcing, 100, "unsettled"),
        (moments(torch.ones(32)), ncl.PressureGradient(0.1), 100, "turbulent"),
        (moments(torch.ones(32)), ncl.PressureGradient(0.11), 100, "unsettled"),
        (moments(torch.ones(32)), FLOW.forcing, 10, "short"),
        (torch.cat([moments(torch.ones(8), s) for s in (1, 0)]), FLOW.forcing, 100, "laminar"),
        (moments(torch.tensor([1, math.inf])), FLOW.forcing, 100, "blown_up"),
    ],
)
def test_a_run_says_what_became_of_it(series, forcing, duration, state):
    assert statistics(series, ncl.NavierStokes(GRID, 0.01, forcing), duration)["state"] == state


def test_errors_are_in_the_wall_units_of_the_reference_and_stop_where_it_does():
    found = statistics(moments(torch.ones(8)), FLOW, 100)
    # Its friction velocity is 2, so its rms is 0.8 to the run's 1.
    assert Reference(200, {"u_rms": ([0, 1], [0.4, 0.4])}).errors(found, FLOW) == pytest.approx(
        [1 / 16] * 2
    )
    outer = Reference(200, {"u_rms": ([0.3, 1], [0.4, 0.4])}).errors(found, FLOW)
    assert outer == pytest.approx([1 / 32, (1 - GRID.faces[2]) / 16])


def profile_loss(closure, starts, **matching):
    target = Reference(40, {"U": ([0, 0.2, 1], [0, 8, 12]), "v_rms": ([0, 1], [0, 1])})
    settings = Posterior(unroll=2, substeps=1, statistics=matching)
    return ProfileLoss(ncl.LES(FLOW, closure), FLOW, target, starts, 0.005, settings)


@pytest.mark.parametrize(("rate", "penalty"), [(50, 0), (600, 4)])
def test_only_a_closure_that_is_faster_than_a_step_is_penalised(rate, penalty, device):
    start = ncl.channel_start(GRID, bulk_velocity=10, dtype=torch.float64, device=device)
    rate = torch.tensor(rate, dtype=torch.float64, device=device, requires_grad=True)
    # It damps the change of the flow, so that even the fast one lasts for two steps.
    plain, penalised = (
        profile_loss(lambda u: rate * (start - u), start, skip=0, stiffness_weight=weight)()
        for weight in (0, 3)
    )
    assert (penalised - plain).item() == pytest.approx(3 * penalty, abs=1e-9)
    [slope] = torch.autograd.grad(penalised - plain, rate)
    assert slope.item() == pytest.approx(3 * 2 * penalty**0.5 * 0.005, abs=1e-9)


@pytest.mark.parametrize(("offset", "spread", "rate"), [(0, 1, 700), (300, 1e-3, 700), (5, 0, 0)])
def test_a_scalar_has_its_own_rate_whatever_its_units(offset, spread, rate):
    flow = ncl.NavierStokes(GRID, 0.01, scalars=[ncl.Scalar("T", 0.01, (0, 1))])
    u = torch.randn(2, *flow.state_shape, dtype=torch.float64)
    u[:, -1] = offset + spread * u[:, -1]
    rates = u.new_tensor([*[50] * GRID.dimension, 700]).view(-1, *[1] * GRID.dimension)
    found = Stiffness(ncl.LES(flow, lambda v: -rates * v), u).rates(u)
    assert found[:, :-1].numpy() == pytest.approx(50)
    assert found[:, -1].numpy() == pytest.approx(rate)


@pytest.mark.parametrize("has_mean_flow", [False, True])
@pytest.mark.parametrize("name", ["mean:T", "rms:T", "flux:T", "nusselt:T"])
def test_in_a_mean_flow_the_loss_takes_only_the_mean_of_a_scalar(name, has_mean_flow):
    flow = ncl.NavierStokes(GRID, 0.01, scalars=[ncl.Scalar("T", 0.01, (0, 1))])
    moments = moments_of_a_run(torch.randn(1, *flow.state_shape, dtype=torch.float64), flow)

    def loss(value):
        nusselt = {name: value} if name == "nusselt:T" else {}
        curves = {"v_rms" if nusselt else name: ([0, 1], [0, 1 if nusselt else value])}
        target = Reference(40, curves, nusselt=nusselt, has_mean_flow=has_mean_flow)
        return torch.cat(target.loss_gaps(moments, flow, 1)).square().sum()

    assert (loss(1) == loss(2)) == (has_mean_flow and name != "mean:T")


def test_the_loss_has_its_exact_gradient_and_restarts_a_run_that_blows_up(device):
    closure = ncl.make_closure("stress", FLOW, channels=2, blocks=1).to(device, torch.float64)
    starts = torch.cat([ncl.channel_start(GRID, s, bulk_velocity=10) for s in (0, 1)])
    starts = starts.to(device, torch.float64)
    exact, estimate = slopes(
        lambda: profile_loss(closure, starts, skip=0, lookahead=0)(), list(closure.parameters())
    )
    assert exact == pytest.approx(estimate, rel=1e-5)
    loss = profile_loss(closure, starts)
    loss.state["runs"][1] *= math.inf
    assert loss().isnan()
    onward = ncl.advance(ncl.LES(FLOW, closure), starts[:1], 0.005, 3)
    assert torch.allclose(loss.state["runs"], torch.cat([onward, starts[1:]]))
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss(), list(closure.parameters())))


def test_the_gradient_takes_the_friction_that_the_trend_leads_to():
    closure = ncl.make_closure("smagorinsky", FLOW).double()
    start = ncl.channel_start(GRID, bulk_velocity=10, dtype=torch.float64)
    settings = Posterior(unroll=1, substeps=1, statistics={"skip": 0, "lookahead": 0.1})
    loss = ProfileLoss(ncl.LES(FLOW, closure), FLOW, Reference(50, {}), start, 0.005, settings)()
    end = ncl.advance(ncl.LES(FLOW, closure), start, 0.005)
    before, after = (diagnostics.wall_shear(u, GRID)[0] * 0.01 / 0.5**2 - 1 for u in (start, end))
    # A turnover is 2, so a tenth of one is 40 steps.
    ahead = (after + 40 * (after - before)).detach()
    assert loss.item() == pytest.approx(after.item() ** 2)
    found, wanted = (torch.autograd.grad(x, closure.constant)[0] for x in (loss, 2 * ahead * after))
    assert found.item() == pytest.approx(wanted.item(), rel=1e-6)
