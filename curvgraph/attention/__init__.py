"""Reaching the attention inside a model: finding it, reading it and changing it."""
