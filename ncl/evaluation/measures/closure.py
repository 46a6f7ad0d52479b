"""Measures that need no run: what a closure is, and what it does to snapshots of the data."""

from typing import Any

import numpy as np
from torch import nn

from ncl.columns import Measure
from ncl.data.snapshots import spread
from ncl.evaluation import metrics
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.forecast import batch_limit
from ncl.kernels import exact_convolutions
from ncl.solver.diagnostics import highest_full_shell

_PROBE_SNAPSHOTS = 32


class Description(Observer):
    def results(self) -> Results:
        closure: Any = self.assessment.closure
        parameters = closure.parameters() if isinstance(closure, nn.Module) else []
        found = {"parameters": sum(parameter.numel() for parameter in parameters)}
        if hasattr(closure, "largest_constant"):
            found |= {"constant": closure.constant.item(), "c_s": closure.c_s()}
        return found


class APriori(Observer):
    def results(self) -> Results:
        assessment, grid = self.assessment, self.grid
        data, force, shells = assessment.data, assessment.force, highest_full_shell(grid) + 1
        probes = spread(np.arange(len(data)), min(_PROBE_SNAPSHOTS, batch_limit(data)))
        u = data.on_device("u", probes)
        found: Results = {"reference_transfer": None}
        # Rollouts use tensor cores, as training does. Here that would show as a lost symmetry.
        with exact_convolutions():
            transfer = metrics.energy_transfer(u, force(u), grid)
            found["symmetry_error"] = metrics.symmetry_error(force, u, grid)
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
            "rounding_share": metrics.rounding_share(force, u),
        }


MEASURES = [
    Measure("parameters", "always", Description, "Parameters", column=1, shown=12),
    Measure("constant", "always", Description, "Constant", column=12, shown=13),
    Measure("c_s", "always", Description, column=13),
    # The training knows this one, so the stage fills it in.
    Measure("validation_error", "always", Description, "Validation error", column=14, shown=3),
    Measure("prior_error", "data", APriori, "A-priori error", column=2, shown=5),
    Measure("prior_error_projected", "data", APriori, "A-priori, projected", column=3, shown=6),
    Measure("energy_transfer", "data", APriori, "Energy transfer", column=9, shown=9),
    Measure("backscatter", "data", APriori, "Backscatter", column=10, shown=10),
    Measure("symmetry_error", "data", APriori, "Symmetry error", column=11, shown=11),
]
