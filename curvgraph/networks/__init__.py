"""Curvature, Ricci flow and communities of any graph. None of it imports torch."""
