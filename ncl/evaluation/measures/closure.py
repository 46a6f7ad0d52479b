"""Measures that need no run: what a closure is, and what it does to snapshots of the data."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from ncl.columns import Measure
from ncl.data.snapshots import spread
from ncl.evaluation import metrics
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.forecast import batch_limit
from ncl.kernels import exact_convolutions
from ncl.kernels.compiler.rehearsal import rehearse
from ncl.solver.diagnostics import highest_full_shell

_PROBE_SNAPSHOTS = 32


class Description(Observer):
    def results(self) -> Results:
        closure: Any = self.assessment.closure
        parameters = closure.parameters() if isinstance(closure, nn.Module) else []
        found = {"parameters": sum(parameter.numel() for parameter in parameters)}
        if hasattr(closure, "largest_constant"):
            found |= {"constant": closure.constant.item(), "c_s": closure.c_s()}
        if self.assessment.flow.scalars and hasattr(closure, "set_prandtl"):
            found["turbulent_prandtl"] = closure.prandtl.item()
        return found


class APriori(Observer):
    def _in_float32(self) -> metrics.Closure:
        closure: Any = self.assessment.closure
        equation: Any = self.assessment.equation
        if not hasattr(closure, "in_float32"):
            return self.assessment.force
        force: metrics.Closure = replace(equation, closure=closure.in_float32).closure_force
        return force

    def results(self) -> Results:
        assessment, grid = self.assessment, self.grid
        data, force, shells = assessment.data, assessment.force, highest_full_shell(grid) + 1
        probes = spread(np.arange(len(data)), min(_PROBE_SNAPSHOTS, batch_limit(data)))
        u = data.on_device("u", probes)
        found: Results = {"reference_transfer": None}
        # Rollouts use tensor cores, as training does. Here that would show as a lost symmetry.
        with exact_convolutions():
            rehearse(lambda: force(u), u.device)
            transfer = metrics.energy_transfer(u, force(u), grid)
            found["symmetry_error"] = metrics.symmetry_error(force, u, assessment.flow)
            if "commutator" in data:
                snapshots = np.unique(assessment.windows[assessment.first_windows])
                errors = metrics.prior_errors(force, data.flow, data, snapshots)
                exact = metrics.energy_transfer(u, data.on_device("commutator", probes), grid)
                found["prior_error"], found["prior_error_projected"] = errors
                found["reference_transfer"] = exact[:shells].tolist()
        return found | {
            "energy_transfer": float(transfer.sum()),
            "backscatter": metrics.backscatter(transfer),
            "transfer": transfer[:shells].tolist(),
            "rounding_share": metrics.rounding_share(force, u, self._in_float32()),
        }


MEASURES = [
    Measure(
        "parameters",
        "always",
        Description,
        "Parameters",
        column=1,
        shown=12,
        meaning="The number of the closure's weights.",
    ),
    Measure(
        "constant",
        "always",
        Description,
        "Constant",
        column=12,
        shown=13,
        meaning="The constant of a classical closure, fitted or as the config states it.",
    ),
    Measure(
        "c_s",
        "always",
        Description,
        column=13,
        meaning=(
            "The equivalent constant of Smagorinsky's model as the literature states it, for "
            "a width of one cell."
        ),
    ),
    Measure(
        "turbulent_prandtl",
        "scalars",
        Description,
        column=13.1,
        meaning="The number by which an eddy viscosity mixes scalars, fitted or as it is stated.",
    ),
    # The training knows this one, so the stage fills it in.
    Measure(
        "validation_error",
        "always",
        Description,
        "Validation error",
        column=14,
        shown=3,
        meaning=(
            "The score on validation data by which a learned model's weights were chosen. It is "
            "the error of the commutator a-priori, and that of rollouts a-posteriori, with any "
            "further terms of the loss. Compare it only within a sweep, or between models of one "
            "stage and one loss."
        ),
    ),
    Measure(
        "prior_error",
        "data",
        APriori,
        "A-priori error",
        column=2,
        shown=5,
        meaning=(
            "The relative error |m - c| / |c| of the closure's force m against the exact "
            "commutator c, on the snapshots of the first window. It is 1 without a closure. It "
            "says little of a model that was trained on the projected force, since that training "
            "leaves the force's gradient part free, and it is then often near 1."
        ),
    ),
    Measure(
        "prior_error_projected",
        "data",
        APriori,
        "A-priori, projected",
        column=3,
        shown=6,
        meaning=(
            "The a-priori error of the divergence-free part of the force, which is all that acts "
            "on the flow in the consistent formulation. Compare architectures by this one."
        ),
    ),
    Measure(
        "energy_transfer",
        "data",
        APriori,
        "Energy transfer",
        column=9,
        shown=9,
        meaning=(
            "The mean of u . m on snapshots of the filtered DNS, which is the rate at which the "
            "closure m adds energy. A negative rate drains energy, and without a closure it is 0."
        ),
    ),
    Measure(
        "backscatter",
        "data",
        APriori,
        "Backscatter",
        column=10,
        shown=10,
        meaning=(
            "The share of the closure's exchange of energy, shell by shell, that adds energy. "
            "It is 0 without a closure."
        ),
    ),
    Measure(
        "symmetry_error",
        "data",
        APriori,
        "Symmetry error",
        column=11,
        shown=11,
        meaning=(
            "The relative change of the closure's force under reflections and swaps of the "
            "axes. It is 0 for a closure that has the grid's symmetries."
        ),
    ),
]
