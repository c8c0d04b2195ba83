"""Graphs, distances, transport and curvature: arrays in, arrays out."""
