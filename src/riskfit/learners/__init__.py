"""Procedures from rows to a predictor: one regression, or a search around several."""
