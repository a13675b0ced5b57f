"""Inference is a function of a frozen `Solution`."""
