"""Metrics in, figures and the page out. No torch."""
