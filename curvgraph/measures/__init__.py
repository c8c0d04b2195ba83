"""The numbers that a profile takes of each attention map, beside its curvature."""
