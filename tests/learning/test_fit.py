"""The training loop, on problems that have nothing to do with fluids."""

import copy
import math
from functools import partial
from itertools import pairwise

import pytest
import torch
from support import distance, each_dtype
from torch import nn
from torch.autograd.graph import get_gradient_edge

import ncl
from ncl.config.training import Optimisation
from ncl.errors import InputError
from ncl.kernels.graphs import Graphed
from ncl.learning.loop import Loop
from ncl.learning.objective import Objective
from ncl.learning.optimisers.adam import learning_rate
from ncl.learning.optimisers.lbfgs import Lbfgs
from ncl.store.checkpoint import Checkpoints, Interrupted


def regression(device="cpu", dtype=torch.float64):
    model = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 1)).to(device, dtype)
    return model, lambda x: (model(x) - x.sin().sum(1, keepdim=True)).square().mean()


def batches(iteration, dtype=torch.float64):
    return torch.randn(32, 3, generator=torch.Generator().manual_seed(iteration)).to(dtype)


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters())


@each_dtype
@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_adam_matches_torch_with_schedule_decay_and_clipping(name, dtype, device):
    model, loss = regression(device, dtype)
    start = copy.deepcopy(model.state_dict())
    settings = {
        "iterations": 12,
        "learning_rate": 0.05,
        "warmup": 3,
        "weight_decay": 0.1,
        "clip": 0.5,
    }
    history = ncl.fit(
        model, loss, lambda i: batches(i, dtype), optimizer=name, cuda_graph=True, **settings
    )
    assert history.cuda_graph == (device.type == "cuda")
    ours = weights(model)
    model.load_state_dict(start)
    theirs = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](
        model.parameters(), weight_decay=0.1
    )
    for iteration in range(12):
        theirs.param_groups[0]["lr"] = learning_rate(Optimisation(**settings), iteration)
        theirs.zero_grad()
        loss(batches(iteration, dtype).to(device)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        theirs.step()
    assert distance(ours, weights(model)) < 1e-5


def test_muon_matches_torch_on_matrices_and_is_adamw_on_the_rest(device):
    widths = [3, 6, 6, 6, 2]
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.Tanh())]
    model = nn.Sequential(*layers).to(device)
    start, before = copy.deepcopy(model.state_dict()), weights(model)

    def loss(x):
        return (model(x) - x[:, :2].sin()).square().mean()

    settings = {"iterations": 8, "learning_rate": 0.02, "weight_decay": 2, "warmup": 2}
    singles = partial(batches, dtype=torch.float32)
    history = ncl.fit(model, loss, singles, optimizer="muon", cuda_graph=True, **settings)
    assert history.cuda_graph == (device.type == "cuda")
    ours = weights(model)
    model.load_state_dict(start)
    matrices, rest = ([p for p in model.parameters() if p.ndim == n] for n in (2, 1))
    theirs = [
        torch.optim.Muon(matrices, weight_decay=2, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, weight_decay=2),
    ]
    for iteration in range(8):
        model.zero_grad()
        loss(singles(iteration).to(device)).backward()
        for optimiser in theirs:
            optimiser.param_groups[0]["lr"] = learning_rate(Optimisation(**settings), iteration)
            optimiser.step()
    # torch orthogonalises in bfloat16.
    assert distance(ours - before, weights(model) - before) < 0.02


def test_schedule_warms_up_then_follows_a_cosine():
    settings = Optimisation(iterations=15, warmup=4, learning_rate=1, final_learning_rate=0.2)
    rates = [learning_rate(settings, i) for i in (0, 3, 4, 9, 14)]
    assert rates == pytest.approx([0.25, 1, 1, 0.6, 0.2])


def rosenbrock(device):
    model = nn.ParameterList([torch.full((10,), -1.2, dtype=torch.float64)]).to(device)
    x = model[0]
    return model, lambda: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_lbfgs_solves_rosenbrock_and_never_raises_the_loss(device):
    model, loss = rosenbrock(device)
    history = ncl.fit(model, loss, optimizer="lbfgs", iterations=300, history=8, cuda_graph=True)
    assert history.losses == sorted(history.losses, reverse=True)
    assert len(history.losses) < 300
    assert (model[0] - 1).abs().max() < 1e-9


def test_lbfgs_state_stays_in_place_when_its_history_resets(device):
    model, loss = rosenbrock(device)
    optimiser = Lbfgs(Objective(model, loss), Optimisation(history=3), cuda_graph=True)
    places = {name: (tensor.device, tensor.data_ptr()) for name, tensor in optimiser.state.items()}
    losses = []
    for iteration in range(16):
        if iteration == 8:
            assert optimiser.steps.any(1).all()
            optimiser.reset()
        losses.append(optimiser.step(iteration, ())[0].item())
    assert losses[-1] < losses[8] < losses[0]
    for name, place in places.items():
        assert (getattr(optimiser, name).device, getattr(optimiser, name).data_ptr()) == place
        assert place[0].type == device.type


def test_lbfgs_backs_away_from_a_loss_that_is_not_finite():
    model = nn.ParameterList([torch.tensor([0.3], dtype=torch.float64)])
    ncl.fit(model, lambda: (50 * model[0] - model[0].log()).sum(), optimizer="lbfgs", iterations=40)
    assert model[0].item() == pytest.approx(0.02)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_a_faulty_update_is_skipped_as_if_it_had_never_come(fault, optimizer, device):
    def run(order):
        torch.manual_seed(0)
        model, loss = regression(device)

        def risky(x, room):
            zero = 0 * weights(model).sum()
            return loss(x) + ((room + zero).sqrt() if fault == "gradient" else room.log())

        def pick(i):
            return batches(order[i] or 0), torch.tensor(float(order[i] is not None))

        constant = {"learning_rate": 0.01, "final_learning_rate": 0.01, "cuda_graph": True}
        history = ncl.fit(
            model, risky, pick, iterations=len(order), optimizer=optimizer, **constant
        )
        return history, weights(model)

    (history, faulty), (_, clean) = run([0, 1, 2, 3, None, 4, None, 5]), run(range(6))
    assert history.skipped == 2
    assert history.stopped is None
    assert torch.equal(faulty, clean)


def test_persistent_faults_stop_training_with_the_best_weights(device):
    model, loss = regression(device)
    held_out = batches(999).to(device)
    history = ncl.fit(
        model, loss, lambda i: batches(i) * (1 if i < 25 else math.nan),
        validate=lambda: loss(held_out), iterations=500, validate_every=5, patience=4,
        learning_rate=0.02, cuda_graph=True,
    )  # fmt: skip
    assert "4 updates in a row" in history.stopped
    assert len(history.losses) == 29
    assert (
        loss(held_out).item()
        == min(score for _, score in history.validation)
        < history.validation[0][1]
    )


def test_a_failed_adaptive_solve_is_a_fault_that_names_its_cause():
    model = nn.Linear(1, 1).double()

    def loss():
        start = torch.ones(1, 1, dtype=torch.float64)
        return ncl.rollout(
            lambda y: model(y) - 1e5 * y, start, [0, 1], solver="tsit5", max_steps=5
        ).sum()

    assert "max_steps" in ncl.fit(model, loss, iterations=9, patience=2).stopped


@pytest.mark.parametrize(("keep", "index"), [({}, 1), ({"keep": "last"}, 2)])
def test_the_best_weights_are_kept_or_else_the_last_with_a_finite_score(keep, index):
    model, loss = regression()
    scores, seen = iter([3, 1, 2, math.nan]), []

    def validate():
        seen.append(weights(model))
        return next(scores)

    history = ncl.fit(
        model, loss, batches, validate=validate, iterations=6, validate_every=2, **keep
    )
    assert history.best_iteration == 2 * index
    assert torch.equal(weights(model), seen[index])


def test_the_average_is_that_of_the_weights_in_the_second_half(device):
    model, loss = regression(device)
    seen = []

    def watched(iteration):
        seen.append(weights(model))
        return batches(iteration)

    start = copy.deepcopy(model.state_dict())
    ncl.fit(model, loss, watched, iterations=9, learning_rate=0.1)
    later = torch.stack([*seen[5:], weights(model)])
    model.load_state_dict(start)
    scored = []
    ncl.fit(
        *(model, loss, batches),
        validate=lambda: scored.append(weights(model)) or len(scored),
        iterations=9,
        learning_rate=0.1,
        keep="average",
        cuda_graph=True,
    )
    assert torch.allclose(weights(model), later.mean(0), atol=1e-6)
    assert torch.equal(weights(model), scored[-1])


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_a_parameter_without_a_gradient_is_named(optimizer):
    model, loss = regression()
    model.forgotten = nn.Parameter(torch.zeros(1, dtype=torch.float64))
    with pytest.raises(InputError, match="'forgotten' gets no gradient"):
        ncl.fit(model, loss, batches, optimizer=optimizer, iterations=1)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(InputError, match="Did you mean 'learning_rate'"):
        ncl.fit(*regression(), learnig_rate=1)


@pytest.mark.parametrize("optimizer", ["adam", "muon", "lbfgs"])
@pytest.mark.parametrize("keep", ["best", "average"])
def test_training_interrupted_again_and_again_ends_on_the_same_bits(
    optimizer, keep, device, tmp_path
):
    def run(checkpoints):
        torch.manual_seed(0)
        model, loss = regression(device)
        settings = Optimisation(
            optimizer=optimizer, iterations=11, validate_every=3, history=4, keep=keep
        )
        loop = Loop(model, loss, settings, True, lambda: loss(batches(99).to(device)))
        return loop.run(batches, checkpoints), weights(model)

    whole, expected = run(None)
    checkpoints = Checkpoints(tmp_path, 1e9)
    checkpoints.stop_requested = True
    for _ in range(10):
        with pytest.raises(Interrupted):
            run(checkpoints)
    history, result = run(checkpoints)
    assert history.losses == whole.losses
    assert torch.equal(result, expected)


@pytest.mark.gpu
def test_a_loss_that_waits_on_the_host_runs_without_a_graph_and_says_so(caplog):
    model, loss = regression("cuda")
    history = ncl.fit(
        model, lambda x: loss(x) * x.abs().max().item(), batches, iterations=6, cuda_graph=True
    )
    assert not history.cuda_graph
    assert "without a CUDA graph" in caplog.text


@each_dtype
def test_forgetting_earlier_graphs_frees_the_parameters_and_keeps_their_memory(dtype):
    model, loss = regression(dtype=dtype)
    kept = loss(batches(0, dtype))
    before = [(get_gradient_edge(p).node, p.data_ptr()) for p in model.parameters()]
    Objective(model, loss).forget_earlier_graphs()
    for parameter, (node, address) in zip(model.parameters(), before, strict=True):
        assert get_gradient_edge(parameter).node is not node
        assert (parameter.data_ptr(), parameter.dtype) == (address, dtype)
    assert loss(batches(0, dtype)) == kept


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["adam", "muon", "lbfgs"])
def test_a_capture_survives_tensors_that_were_computed_from_the_weights(optimizer):
    model, loss = regression("cuda")
    kept = [weights(model)]

    def remembered(x):
        kept.append(loss(x))
        return kept[-1]

    settings = {"optimizer": optimizer, "iterations": 30, "learning_rate": 0.02}
    history = ncl.fit(model, remembered, lambda _: batches(0), cuda_graph=True, **settings)
    assert history.cuda_graph
    assert history.losses[-1] < 0.8 * history.losses[0]


@pytest.mark.gpu
def test_a_capture_survives_garbage_that_holds_an_older_graph():
    x, owners = torch.ones(4, device="cuda"), [[]]

    def litter(tensor):
        if torch.cuda.is_current_stream_capturing():
            owners.clear()
        # Enough new containers to set off a full collection.
        return tensor * len([[] for _ in range(1_000_000)])

    owners[0] += [owners[0], Graphed(torch.sin, x.device)]
    for _ in range(3):
        owners[0][1](x)
    graphed = Graphed(litter, x.device)
    assert [graphed(x)[0].item() for _ in range(4)] == [1e6] * 4
    assert graphed.captured
