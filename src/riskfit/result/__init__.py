"""What users hold: `Fit` and `Comparison`, thin faces that delegate."""
