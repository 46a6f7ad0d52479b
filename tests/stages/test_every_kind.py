"""One experiment over boxes, channels with and without a wall model, convection and hills."""

import math
import re
from itertools import product

import pytest
import torch
from experiments import compute, output, result, table
from support import ROOT
from test_boxes_and_channels import BOTH, CHANNEL, MODEL, both
from test_channel_pipeline import GIVEN

import ncl
from ncl.config.loading import load_config, read_yaml
from ncl.config.schema import merge
from ncl.errors import InputError
from ncl.planning.flows import physics_of
from ncl.planning.plan import plan
from ncl.planning.splits import Splits
from ncl.store.weights import read_description

MODELLED = {**CHANNEL, "name": "modelled", "wall_model": "equilibrium"}
PROFILES = [{**GIVEN, "flow": flow} for flow in ("channel", "modelled")]
ALL = [*BOTH, "modelled"]
VREMAN = {"name": "vreman", "closure": "vreman"}


def three(*models, modelled=None, **overrides):
    flows = {"test_flows": [CHANNEL, merge(MODELLED, modelled)], "profiles": PROFILES}
    return both(*models, **merge({"evaluation": flows}, overrides))


def evaluations(config):
    return {job.label: job for job in plan(config) if job.stage == "evaluate"}


def test_a_flows_own_settings_give_the_jobs_that_the_experiments_would(here):
    """The keys are equal, so the results are. Those of the other flows do not change."""
    model = {**VREMAN, "options": {"constant": 0.1}}
    statistics = {"burn_in": 0.02, "until": 0.2}
    own = evaluations(three(model, modelled={"statistics": statistics}))
    for_all = three(model, les={"wall_model": "equilibrium"}, evaluation={"statistics": statistics})
    shared, plain = evaluations(for_all), evaluations(three(model, modelled={"wall_model": None}))
    assert len(own) == 6
    for label, job in own.items():
        same, other = (shared, plain) if label.endswith("modelled") else (plain, shared)
        assert same[label].key == job.key != other[label].key


def test_each_flow_of_a_training_has_its_own_walls_and_its_own_free_runs(evaluated):
    longer = {"flow": "modelled", "posterior": {"statistics": {"duration": 0.08}}}
    flows = {"resolved": ["channel"], "modelled": [longer], "joint": ["channel", longer]}
    models = [{**VREMAN, "name": name, "train_on": on} for name, on in flows.items()]
    # `none` undoes the experiment's wall model for one flow.
    config = three(
        *models,
        {**VREMAN, "name": "shorter", "train_on": ["modelled"]},
        les={"wall_model": "equilibrium"},
        evaluation={"test_flows": [{**CHANNEL, "wall_model": "none"}, MODELLED]},
    )
    experiment = compute(config, "posterior")
    resolved, modelled, joint, shorter = (
        result(experiment, "posterior", name, "history")["validation"][3][1]
        for name in (*flows, "shorter")
    )
    assert len({resolved, modelled, shorter}) == 3
    assert joint == pytest.approx((resolved * modelled) ** 0.5)


def test_a_free_flux_is_trained_only_through_the_solver_between_modelled_walls(evaluated):
    model = {"closure": "local", "options": {"backscatter": "modelled_walls", "scalars": True}}
    mixes = {"resolved": BOTH, "modelled": ALL}
    models = [{**model, "name": name, "train_on": on} for name, on in mixes.items()]
    last = {"iterations": 2, "keep": "last"}
    experiment = compute(three(*models, prior=last, posterior=last), "posterior")
    for stage, name in product(("prior", "posterior"), mixes):
        *_, outputs, for_scalars = ncl.load_closure(output(experiment, stage, name)).free
        assert not for_scalars.any()
        assert outputs.any() == ((stage, name) == ("posterior", "modelled"))


@pytest.mark.parametrize("own", [{"friction_weight": 7}, {"lookahead": 0.2}])
def test_a_flows_own_loss_is_the_one_that_the_model_would_have(here, own):
    def cases(on, **statistics):
        model = {**MODEL, "train_on": on, "posterior": {"statistics": statistics}}
        [job] = (job for job in plan(three(model)) if job.stage == "posterior")
        return [job.settings.case(index) for index in range(2)]

    mixed = cases(["channel", {"flow": "modelled", "posterior": {"statistics": own}}])
    plain, changed = cases(["channel", "modelled"]), cases(["channel", "modelled"], **own)
    assert mixed[0] == plain[0] != changed[0]
    assert mixed[1] == changed[1] != plain[1]


ROUGH = {"kind": "equilibrium", "options": {"roughness": 1e-3}}
OWN_RUNS = {"posterior": {"statistics": {"duration": 1}}}


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        ({"train_on": ALL}, {"les": {"wall_model": ROUGH}}, "its flows have different wall models"),
        ({"train_on": [OWN_RUNS, "channel"]}, {}, "'training' states statistics, but trains on"),
        *(
            ({}, {"evaluation": {"test_flows": [CHANNEL, MODELLED, {"name": "box", **own}]}}, text)
            for own, text in [
                ({"wall_model": "equilibrium"}, "test_flows[2].wall_model: only a flow with walls"),
                (
                    {"statistics": {"burn_in": 1}},
                    "test_flows[2].statistics: only a flow with walls",
                ),
            ]
        ),
    ],
)
def test_own_settings_that_do_not_fit_are_refused(here, model, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(three({**MODEL, **model}, **overrides))


@pytest.mark.parametrize(("force", "is_modelled"), [(0, False), (1, True)])
def test_the_wall_model_that_local_brings_keeps_out_of_free_convection(force, is_modelled):
    grid, heat = ncl.Grid((6, 8), (2, 1), walls=True), ncl.Scalar("T", 1e-3, (1, 0), buoyancy=1)
    forcing = ncl.PressureGradient(force) if force else None
    flow = ncl.NavierStokes(grid, 1e-3, forcing, scalars=[heat])
    closure, u = ncl.make_closure("local", flow, wall_model=True), torch.randn(1, 3, 6, 8)
    no_slip = flow.force(u) + closure(u)
    assert torch.equal(ncl.LES(flow, closure).force(u), no_slip) != is_modelled


def physics(name):
    """Gives each flow of a shipped config, whatever its box, its grid and its start."""
    splits = Splits(load_config([ROOT / "config" / f"{name}.yaml"]))
    flows = {name: splits.flows[split][0] for name, split in splits.test_flows.items()}
    found = {name: physics_of(flow, (16,) * 3, "") for name, flow in flows.items()}
    return {name: (p.viscosity, p.forcing, p.scalars, p.rotation) for name, p in found.items()}


@pytest.mark.parametrize("name", ["local_3d", "generalisation_3d", "channel_550"])
def test_no_blind_flow_is_one_that_shipped_weights_learn_from(name):
    blind = physics("blind").values()
    assert len(blind) >= 12
    assert not [flow for flow, own in physics(name).items() if own in blind]


def miniature(name, **overrides):
    """The shipped config on tiny grids, with runs of a few intervals."""
    values = read_yaml(ROOT / "config" / f"{name}.yaml")
    for flow in (values, *values["evaluation"]["test_flows"]):
        dns, is_hilly = flow.setdefault("dns", {}), "solid" in flow["flow"]
        interval, grid = dns.get("save_interval", values["dns"]["save_interval"]), [8, 8, 8]
        flow["dns"] = dns | {"resolution": 24, "store_resolution": grid}
        flow["dns"] |= {"burn_in": 0, "duration": 16 * interval}
        if flow is not values:
            flow |= {"resolutions": [[24, 12, 4] if is_hilly else grid], "horizon": 2 * interval}
    values["les"]["resolutions"], values["evaluation"]["horizon"] = [grid], 0.25
    return load_config([], merge(values, {"device": "cpu", **overrides}))


@pytest.mark.slow
def test_one_closure_learns_from_every_kind_of_flow_and_meets_the_blind_ones(evaluated, sketched):
    [model] = read_yaml(ROOT / "config" / "local_3d.yaml")["models"]
    names = [e if isinstance(e, str) else e.get("flow", "training") for e in model["train_on"]]
    model |= {"train_on": [*dict.fromkeys(names)], "network_precision": "float32"}
    model["posterior"]["statistics"] = {"skip": 1}
    brief = {"iterations": 2, "warmup": 0}
    config = miniature("local_3d", models=[model], prior=brief, posterior=brief)
    experiment = compute(config, "posterior")
    assert len(result(experiment, "posterior", "local_3d", "history")["losses"]) == 2
    weights = output(experiment, "posterior", "local_3d")
    trained = ncl.load_closure(weights)
    assert trained.wall_model.intercept.all()
    start = ncl.load_closure(output(experiment, "prior", "local_3d")).state_dict()
    for name, weight in trained.state_dict().items():
        assert torch.equal(weight, start[name]) == name.endswith("dispersion"), name
    assert {"no walls", "a solid"} < {*read_description(weights)["trained_range"]["kinds"]}

    mine = {"name": "mine", "closure": "local", "start_from": str(weights)}
    mine |= {stage: {"iterations": 0} for stage in ("prior", "posterior")}
    rivals = read_yaml(ROOT / "config" / "blind.yaml")["models"]
    rows = table(compute(miniature("blind", models=[*rivals, mine]), "plots"), "summary")
    assert len(rows) == 14 * 6
    for row in rows:
        assert 0 < float(row["profile_error"] or row["error_mean"]) < math.inf, row
