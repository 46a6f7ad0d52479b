"""Losses, samplers and the one training loop. They take any module."""
