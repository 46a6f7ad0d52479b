"""Converts the files of other solvers to ncl's trajectories."""
