"""Fast paths behind one seam. Each falls back to plain torch by itself, and none knows the flow."""

from ncl.kernels.compiler.backends import available, path_name, reference_path
from ncl.kernels.layers.bilinear import bilinear
from ncl.kernels.layers.convolution import convolve, shared_weights
from ncl.kernels.layers.layer import Layer
from ncl.kernels.layers.precision import exact_convolutions, working_dtype

__all__ = [
    "Layer",
    "available",
    "bilinear",
    "convolve",
    "exact_convolutions",
    "path_name",
    "reference_path",
    "shared_weights",
    "working_dtype",
]
