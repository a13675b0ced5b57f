"""Strategies map parameters to the linear predictor η: formulas, arrays and nonlinear expressions."""
