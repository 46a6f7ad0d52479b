"""Forcings, initial fields, and the one way from stored physics to an equation."""
