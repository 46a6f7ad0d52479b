"""Learned closure models for large-eddy simulation.

The names below load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULES = {
    "Grid": "solver.grid",
    "Kolmogorov": "solver.forcings",
    "PressureGradient": "solver.forcings",
    "ConstantFlux": "solver.forcings",
    "NavierStokes": "solver.equations",
    "Scalar": "solver.scalars",
    "LES": "solver.les",
    "Equilibrium": "solver.wall_models",
    "advance": "solver.stepping",
    "random_field": "flows.initial",
    "channel_start": "flows.channel",
    "periodic_hill": "flows.shapes",
    "cylinder": "flows.shapes",
    "rib": "flows.shapes",
    "face_average": "solver.filters",
    "volume_average": "solver.filters",
    "spectrum": "solver.diagnostics",
    "load_closure": "closures.weights",
    "load_pretrained": "closures.weights",
    "make_closure": "closures.building",
    "open_data": "data.loading",
    "import_data": "data.importing.conversion",
    "evaluate": "evaluation.standalone",
    "fit": "learning.loop",
    "rollout": "learning.rollout",
}
__all__ = [
    "LES",
    "ConstantFlux",
    "Equilibrium",
    "Grid",
    "Kolmogorov",
    "NavierStokes",
    "PressureGradient",
    "Scalar",
    "advance",
    "channel_start",
    "cylinder",
    "evaluate",
    "face_average",
    "fit",
    "import_data",
    "load_closure",
    "load_pretrained",
    "make_closure",
    "open_data",
    "operators",
    "periodic_hill",
    "random_field",
    "rib",
    "rollout",
    "spectrum",
    "volume_average",
]

if TYPE_CHECKING:
    from ncl import operators
    from ncl.closures.building import make_closure
    from ncl.closures.weights import load_closure, load_pretrained
    from ncl.data.importing.conversion import import_data
    from ncl.data.loading import open_data
    from ncl.evaluation.standalone import evaluate
    from ncl.flows.channel import channel_start
    from ncl.flows.initial import random_field
    from ncl.flows.shapes import cylinder, periodic_hill, rib
    from ncl.learning.loop import fit
    from ncl.learning.rollout import rollout
    from ncl.solver.diagnostics import spectrum
    from ncl.solver.equations import NavierStokes
    from ncl.solver.filters import face_average, volume_average
    from ncl.solver.forcings import ConstantFlux, Kolmogorov, PressureGradient
    from ncl.solver.grid import Grid
    from ncl.solver.les import LES
    from ncl.solver.scalars import Scalar
    from ncl.solver.stepping import advance
    from ncl.solver.wall_models import Equilibrium


def __getattr__(name: str) -> Any:
    if name == "operators":
        return import_module("ncl.operators")
    if name not in _MODULES:
        raise AttributeError(f"module 'ncl' has no attribute {name!r}")
    return getattr(import_module(f"ncl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
