"""Risks, metrics, comparisons and curves, from a `Learner` and a `HeldOut`. It knows no coefficients."""
