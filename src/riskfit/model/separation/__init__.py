"""Outcomes that some direction of the coefficients predicts perfectly."""
