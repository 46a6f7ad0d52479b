"""Turns a stencil, traced on symbolic terms, into one C or Triton kernel."""
