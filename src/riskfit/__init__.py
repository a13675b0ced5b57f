"""Fit any loss once, and get intervals, new-data risk, model size and the value of more data."""
