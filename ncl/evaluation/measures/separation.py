"""Where the mean flow leaves a body and meets the wall again, and the forces on that body."""

import math

import numpy as np
import torch

from ncl.columns import Measure
from ncl.evaluation import bodies
from ncl.evaluation.assessment import Observer, Results
from ncl.evaluation.sampling import jackknife
from ncl.evaluation.stations import Stations


class Separation(Observer):
    def results(self) -> Results:
        found = self.assessment.results["statistics"]
        reference = next(iter(self.assessment.references.values()), None)
        results = {name: found[name] for name in ("separation", "reattachment", "drag", "lift")}
        results["reattachment_error"] = found["sampling_errors"]["reattachment"]
        results = {name: None if math.isnan(value) else value for name, value in results.items()}
        results["outer_error_samples"], stations = {}, list[float]()
        if isinstance(reference, Stations):
            stations, spans = reference.shown, torch.cat(found["spans"])

            def error(used: np.ndarray) -> float:
                return reference.velocity_error(spans[used], self.grid)

            if "U" in reference.curves:
                results["mean_velocity_error"] = reference.velocity_error(
                    found["moments"], self.grid
                )
                results["outer_error_samples"]["mean_velocity_error"] = jackknife(error, len(spans))
        return results | {"statistics": bodies.for_the_report(found, self.grid, stations)}


MEASURES = [
    Measure(
        "separation",
        "body",
        Separation,
        column=21.71,
        meaning=(
            "The x at which the mean stress along the wall turns against the flow, for the largest "
            "bubble. A small eddy within that bubble counts as a part of it."
        ),
    ),
    Measure(
        "reattachment",
        "body",
        Separation,
        column=21.72,
        meaning="The x at which that stress turns back, if it does.",
    ),
    Measure(
        "reattachment_error",
        "body",
        Separation,
        column=21.73,
        meaning="One standard error of that, from independent spans of time.",
    ),
    Measure(
        "drag",
        "body",
        Separation,
        column=21.74,
        meaning=(
            "The mean force of the fluid on the body along x, per density and per length along z."
        ),
    ),
    Measure("lift", "body", Separation, column=21.75, meaning="The same along y."),
]
