"""Formulas, arrays and curves as a frozen design, and binding it to rows."""
