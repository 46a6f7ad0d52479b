"""A part whose answer depends on more than its input is refused before any job."""

from pathlib import Path

import pytest
from experiments import tiny

from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out

CODE = """
import random
import ncl, numpy as np, torch
from torch import nn

class Own(nn.Module):
    def __init__(self, *given):
        super().__init__()
        self.gain, self.calls, self.kept = nn.Parameter(torch.zeros(())), 0, None
        {built}

    def term(self, u):
        self.calls += 1
        if self.kept is None:
            self.kept = {kept}
        return {answer}

    def forward(self, u):
        return self.gain * self.term(u)

def forcing(grid):
    return Own().term

own = Own()
def box(u, grid, shape):
    return ncl.face_average(own.term(u), shape)

def score(predicted, target, flow):
    return (own.term(predicted) - target).square().mean()
"""
ROLES = {
    "forcing": {"flow": {"forcing": {"kind": "mine.py:forcing"}}},
    "closure": {"models": [{"name": "own", "closure": "mine.py:Own"}]},
    "filter": {
        "les": {"filters": {"name": "box", "kind": "mine.py:box"}},
        "dns": {"store_resolution": 32},
    },
    "metric": {"evaluation": {"metrics": {"name": "score", "kind": "mine.py:score"}}},
    "loss": {"prior": {"loss": "mine.py:score"}},
}
RANDOM, STATE = "draws random numbers", "keeps a state"
FAULTS = {
    "numpy": ({"answer": "u * np.random.rand()"}, RANDOM),
    "python": ({"answer": "u * random.random()"}, RANDOM),
    "unseeded": ({"answer": "u * np.random.default_rng().random()"}, RANDOM),
    "when built": (
        {"built": "self.phase = torch.rand(())", "answer": "u * self.phase"},
        "is built",
    ),
    "own generator": ({"kept": "random.Random(0)", "answer": "u * self.kept.random()"}, STATE),
    "first field": ({"kept": "u.detach()[0].std()", "answer": "u * self.kept"}, STATE),
    "clock": ({"answer": "u * (1 + 1e-4 * self.calls)"}, STATE),
    "late switch": ({"answer": "u * (1 + (self.calls > 50))"}, STATE),
}


def try_all(role, built="", kept="0", answer="u", **settings):
    Path("mine.py").write_text(CODE.format(built=built, kept=kept, answer=answer))
    jobs = Experiment(tiny(**ROLES[role], **settings)).jobs
    trials = trials_for(jobs, jobs, 1e9)
    list(map(try_out, trials))
    return {trial.role for trial in trials}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("role", ROLES)
def test_it_is_refused_with_the_reason(role, fault, here):
    code, reason = FAULTS[fault]
    with pytest.raises(InputError, match=f"mine.py:.*{reason}"):
        try_all(role, **code)


@pytest.mark.parametrize("role", ROLES)
def test_only_a_loss_may_draw_from_torch(role, here):
    if role == "loss":
        assert try_all(role, answer="u * torch.rand(())") == {role}
    else:
        with pytest.raises(InputError, match=RANDOM):
            try_all(role, answer="u * torch.rand(())")


@pytest.mark.parametrize("role", ROLES)
def test_a_cache_a_counter_and_a_seeded_draw_pass(role, here):
    built = "self.phase = np.random.default_rng(1).random()"
    kept = "torch.linspace(1, 2, u.shape[-1])"
    assert try_all(role, built, kept, "u * self.kept * self.phase") == {role}


@pytest.mark.parametrize("role", ["forcing", "closure"])
def test_a_part_that_mixes_the_fields_of_a_batch_is_refused(role, here):
    with pytest.raises(InputError, match="others in the batch"):
        try_all(role, answer="u / u.square().mean()")


@pytest.mark.parametrize(
    "layer",
    [
        "nn.Dropout(0.3)",
        "nn.BatchNorm2d(2)",
        "nn.utils.parametrizations.spectral_norm(nn.Conv2d(2, 2, 1))",
    ],
)
def test_the_usual_layers_of_a_network_pass(layer, here):
    built = f"self.layer = {layer}; self.register_buffer('phase', torch.rand(()))"
    assert try_all("closure", built, answer="self.phase * self.layer(u)") == {"closure"}


def test_a_memory_in_a_buffer_or_in_training_alone_is_refused(here):
    built = "self.register_buffer('level', torch.ones(()))"
    with pytest.raises(InputError, match=STATE):
        try_all("closure", built, answer="u * self.level.add_(u.detach().std()).clone()")
    with pytest.raises(InputError, match=STATE):
        try_all("closure", answer="u * (1 + self.training * self.calls)")


@pytest.mark.parametrize(
    "posterior", [{"solver": "tsit5"}, {"solver": "euler", "gradient": "adjoint"}]
)
def test_dropout_is_refused_where_a_state_is_evaluated_twice(posterior, here):
    assert try_all("closure", posterior=posterior) == {"closure"}
    with pytest.raises(InputError, match="as dropout does, which spoils the gradient"):
        try_all(
            "closure", "self.layer = nn.Dropout(0.3)", answer="self.layer(u)", posterior=posterior
        )


@pytest.mark.parametrize("stage", ["dns", "evaluate"])
def test_a_forcing_is_tried_though_its_dns_is_huge_or_stored(stage, here):
    Path("mine.py").write_text(CODE.format(built="", kept="0", answer="u * torch.rand(())"))
    jobs = Experiment(tiny(**ROLES["forcing"], dns={"resolution": 8192})).jobs
    with pytest.raises(InputError, match=RANDOM):
        list(map(try_out, trials_for([job for job in jobs if job.stage == stage], jobs, 1e9)))
