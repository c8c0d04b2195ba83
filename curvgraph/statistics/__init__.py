"""Intervals and tests in which the unit is the independent source, and not the input."""
