"""Trained closures as programs that run without ncl."""
