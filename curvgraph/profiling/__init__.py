"""Profiles: measuring a model's attention on some data, and comparing the results."""
