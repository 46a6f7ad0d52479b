"""Measures on tensors: errors, statistics and cost. No files and no config."""
