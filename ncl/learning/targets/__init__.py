"""A target turns one case, which is a flow on a grid, into a loss with its own batches and score.

A training is a list of cases, each with a target: its commutators, windows of its snapshots, or
its profiles.
"""
