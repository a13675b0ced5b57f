"""Solvers see an objective, never a formula or a file."""
