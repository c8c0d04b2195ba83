"""Attention variants, which are put into a model without changing its code."""

# Defining a variant registers it.
from curvgraph.attention.variants import edge_dropout, robust, simple

__all__ = ["edge_dropout", "robust", "simple"]
