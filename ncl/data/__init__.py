"""Trajectories and published profiles, as the numerics take them."""
