"""Fast paths behind one seam. Each function here falls back to the reference by itself."""

from ncl.solver.kernels.backends import available, path_name, reference_path
from ncl.solver.kernels.convolution import Layer, convolve
from ncl.solver.kernels.differentiable import (
    combine,
    force,
    inflow,
    project,
    to_centres,
    to_faces,
    velocity_gradient,
)
from ncl.solver.kernels.fused import FusedStepper
from ncl.solver.kernels.gate import add_gated
from ncl.solver.kernels.stencils import Terms

__all__ = [
    "FusedStepper",
    "Layer",
    "Terms",
    "add_gated",
    "available",
    "combine",
    "convolve",
    "force",
    "inflow",
    "path_name",
    "project",
    "reference_path",
    "to_centres",
    "to_faces",
    "velocity_gradient",
]
