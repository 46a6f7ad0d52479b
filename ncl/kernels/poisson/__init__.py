"""Poisson solves that transform all axes but one."""
