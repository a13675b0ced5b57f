"""Covariances, intervals and tests for a solution's coefficients. It knows no folds."""
