"""Ties each stage's numbers to its entry in `VERSIONS`, for every kind of flow.

If a figure here moves on purpose, raise that stage's version, so that stored results are made
again, and record the new figures under it. The runs are too short for round-off to grow, and
their figures leave out whatever was timed.
"""

import csv
from pathlib import Path

import pytest
from experiments import compute

import ncl
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.jobs.job import VERSIONS

COMMON = {
    "name": "case",
    "device": "cpu",
    "dns": {"save_interval": 0.01, "trajectories": {"train": 1, "valid": 1, "test": 1}},
    "prior": {"iterations": 8, "batch_size": 2, "learning_rate": 1e-2},
    "posterior": {"iterations": 4, "windows": 2, "unroll": 2, "learning_rate": 2e-3},
    "evaluation": {"horizon": 0.04, "windows": 2, "worth": False},
}
FITTED = {"name": "fitted", "closure": "smagorinsky"}
BOX = {
    "flow": {"reynolds": 50, "initial": {"peak_wavenumber": 2}},
    "dns": {"resolution": [64, 48], "store_resolution": [16, 24], "burn_in": 0.02, "duration": 0.1},
    "les": {"resolutions": [[8, 12]], "substeps": 3},
    "models": [
        FITTED,
        {"name": "learned", "closure": "cnn", "options": {"channels": [4], "radii": 1}},
    ],
    # So few updates do not beat the start, which would then be all that is kept.
    "posterior": {"keep": "last"},
}
CHANNEL = {
    "flow": {
        "dimension": 3,
        "lengths": ["pi", 2, 1.2],
        "reynolds": 180,
        "walls": {"stretching": 1.7},
        "forcing": {"kind": "constant_flux"},
        "initial": {"kind": "channel"},
    },
    "dns": {
        "resolution": [16, 24, 12],
        "store_resolution": [8, 12, 12],
        "burn_in": 0.06,
        "duration": 0.12,
    },
    "les": {"resolutions": [[8, 6, 4]], "substeps": 2},
    "models": [
        FITTED,
        {"name": "learned", "closure": "stress", "options": {"channels": 4, "blocks": 1}},
    ],
    "posterior": {"validation_windows": 2, "validation_unroll": 2},
    "evaluation": {"statistics": {"burn_in": 0, "duration": 0.1}},
}
TABLE = {
    "name": "published",
    "friction_reynolds": 180,
    "columns": {"y": [0.02, 0.1, 0.5, 1], "U": [3.5, 12, 17, 18.3], "vv": [0.01, 0.2, 0.6, 0.4]},
}
# Timing a network takes seconds, so only a classical closure is priced.
PRICED = {"models": [FITTED], "evaluation": {"worth": True}}
CASES = {
    "box": BOX,
    "spectral DNS": merge(BOX, {"dns": {"scheme": "spectral"}, "models": []}),
    "priced box": merge(BOX, PRICED),
    "channel": CHANNEL,
    "priced channel": merge(CHANNEL, PRICED),
    "profiles": merge(CHANNEL, {"dns": {"scheme": "none"}, "evaluation": {"profiles": [TABLE]}}),
}
MEASURES = (
    *("prior_error", "prior_error_projected", "error_first_window", "error_mean"),
    *("spectrum_error", "energy_transfer", "profile_error", "friction_reynolds"),
)
RESULTS = Path("results", "case")

# By case, and by each stage's name and version.
RECORDED = {
    "box": {
        ("dns", 1): [0.9512, 0.785395],
        ("filter", 1): [0.938059, 0.768751, 1.88953, 1.03743],
        ("prior", 1): [0.999569, -0.390626],
        ("posterior", 1): [0.121875, -0.819415, 0.0792375, -0.405199],
        ("evaluate", 8): [0.982992, 0.979427, 0.0309201, 0.0332437, 0.162859, -0.819415],
    },
    "spectral DNS": {
        ("dns", 1): [0.949573, 0.7849],
        ("filter", 1): [0.936002, 0.768337, 1.95985, 1.05389],
    },
    "priced box": {
        ("worth", 10): [
            0.0332436,
            0.005,
            0.0350067,
            0.01,
            0.00836275,
            0.005,
            0.00677118,
            0.005,
            0.0019122,
            0.005,
            0.0333032,
            0.01,
            0.00814081,
            0.005,
        ],
    },
    "channel": {
        ("dns", 1): [13.7198, 1.09798, 1.27598],
        ("filter", 1): [14.0139, 0.73376, 0.99363, 38.2349, 27.4379, 33.5151],
        ("prior", 1): [0.986275, -3.28116, 0.538119],
        ("posterior", 1): [0.174375, -67.6663, 0.956409, 0.0616137, -6.1632, 0.558404],
        ("evaluate", 8): [
            1.02207,
            1.02141,
            0.0931602,
            0.0866318,
            0.319936,
            -67.6663,
            0.956409,
            157.982,
        ],
    },
    "priced channel": {
        ("worth", 10): [
            1.38345,
            0.005,
            0.40062,
            0.005,
            0.390815,
            0.005,
            0.367233,
            0.005,
            0.346906,
            0.005,
        ],
    },
    "profiles": {
        ("posterior", 1): [0.495938, 0.139404, 3.11382, 1.26857],
        ("evaluate", 8): [0.139404, 185.684],
    },
}


def rows(table, **wanted):
    with (RESULTS / f"{table}.csv").open() as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def values(found, *columns):
    return [float(row[column]) for row in found for column in columns if row.get(column)]


def sizes(*fields):
    """The mean magnitude of each component of the last snapshot."""
    return [component.abs().mean().item() for field in fields for component in field[-1]]


def figures():
    """By stage, from what the experiment in the current folder stores and tabulates."""
    trained = ("constant", "validation_error", "energy_transfer", "profile_error")
    found = {
        "prior": values(rows("summary", stage="prior"), *trained),
        "posterior": values(rows("summary", stage="posterior"), *trained),
        "evaluate": values(rows("summary", model="fitted"), *MEASURES),
        "worth": values(rows("worth"), "error_mean", "step"),
    }
    for store in RESULTS.glob("dns/test_0.zarr"):
        found["dns"] = sizes(ncl.open_data(store).u)
    for store in RESULTS.glob("data/*/test_0.zarr"):
        coarse = ncl.open_data(store)
        found["filter"] = sizes(coarse.u, coarse.commutator)
    return found


@pytest.mark.parametrize("case", CASES)
def test_changed_numerics_need_a_new_stage_version(case, here, sketched):
    compute(load_config([], merge(COMMON, CASES[case])), "plots")
    found = figures()
    for (stage, version), recorded in RECORDED[case].items():
        assert version == VERSIONS[stage], f"Record the figures of the new version of {stage}."
        assert found[stage] == pytest.approx(recorded, rel=1e-4, abs=2e-6), stage
