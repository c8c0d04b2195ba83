"""Comparing the groups of inputs within one profile."""
