"""A dealiased pseudo-spectral DNS for periodic boxes, with staggered fields in and out."""

from ncl.solver.spectral.stepper import SpectralStepper

__all__ = ["SpectralStepper"]
