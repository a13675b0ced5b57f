"""Choosing a model's size, and comparing models."""
