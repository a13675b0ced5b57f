"""Formulas: their grammar, their bases, and the coding of their terms."""
