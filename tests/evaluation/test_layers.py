"""A mixing layer's mean profile and thickness, against the exact solution of diffusion."""

import math

import numpy as np
import pytest
from experiments import compute, output, smoke, table

LAYERS = """
import torch

def layers(grid, seed):
    u = torch.zeros(1, 2, *grid.shape)
    y = grid.points(0)[1]
    u[0, 0] = 3 + torch.erf((y - 0.25) / 0.05) - torch.erf((y - 0.75) / 0.05)
    return u
"""


def test_a_laminar_layer_thickens_as_the_root_of_time(here, sketched):
    (here / "own.py").write_text(LAYERS)
    flow = {"reynolds": 200, "forcing": {"kind": "none"}, "initial": {"kind": "own.py:layers"}}
    dns = {"resolution": [4, 128], "store_resolution": None, "burn_in": 0, "duration": 0.2}
    dns["trajectories"] = {"train": 0, "valid": 0}
    les = {"resolutions": [[4, 64]]}
    experiment = compute(smoke(flow=flow, dns=dns, les=les, models=[]), "plots")
    rows = table(experiment, "statistics", statistic="thickness")
    t, run, data = (
        np.array([float(r[name]) for r in rows]) for name in ("at", "value", "reference")
    )
    exact = np.sqrt((0.05**2 + 4 * t / 200) / (2 * math.pi))
    assert exact[-1] > 1.5 * exact[0]
    assert [*run, *data] == pytest.approx([*exact, *exact], rel=0.01)
    profile = [
        float(row["value"]) for row in table(experiment, "statistics", statistic="mean_velocity")
    ]
    assert (min(profile), max(profile)) == pytest.approx((3, 5), abs=1e-3)
    assert list(output(experiment, "plots").glob("figures/layers_*"))
