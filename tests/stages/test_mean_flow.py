"""A uniform flow that is added to the random start."""

import pytest
import torch
from experiments import compute, output, smoke
from support import distance

import ncl
from ncl.errors import InputError
from ncl.planning.plan import plan


def swept(mean_velocity, scheme="staggered", walls=None, **initial):
    flow = {
        "reynolds": 200,
        "forcing": {"kind": "none"},
        "initial": {"peak_wavenumber": 3, "mean_velocity": mean_velocity, **initial},
        "walls": walls,
    }
    dns = {"scheme": scheme, "resolution": 64, "store_resolution": 32, "burn_in": 0}
    dns |= {"duration": 0.1, "trajectories": {"train": 0, "valid": 0}}
    return smoke(flow=flow, dns=dns, models=[], evaluation={"horizon": 0.05})


@pytest.mark.parametrize(("scheme", "tolerance"), [("spectral", 2e-3), ("staggered", 0.03)])
def test_a_mean_flow_only_carries_the_turbulence_along(scheme, tolerance, here):
    # In ten intervals of 0.01, that is four cells along x and two against y.
    mean = [1.25, -0.625]
    still, moving = (
        ncl.open_data(output(compute(swept(each, scheme), "dns"), "dns") / "dns.zarr").u[10]
        for each in (None, mean)
    )
    expected = still.roll((4, -2), (1, 2)) + torch.tensor(mean).view(2, 1, 1)
    assert distance(moving, expected) < tolerance


def test_a_mean_flow_of_zero_repeats_no_dns():
    assert plan(swept([0, 0]))[0].key == plan(swept(None))[0].key != plan(swept([1, 0]))[0].key


@pytest.mark.parametrize(
    ("mean", "others", "cause"),
    [
        (3, {}, "give 2 numbers, one for each axis"),
        ([1, 0], {"kind": "taylor_green"}, "random start only"),
        ([1, 0], {"walls": True}, "needs a periodic box"),
        ([1e12, 0], {}, "steps"),
    ],
)
def test_a_mean_flow_that_cannot_be_run_is_refused(mean, others, cause):
    with pytest.raises(InputError, match=cause):
        plan(swept(mean, **others))
