"""Attention variants, which are put into a model without changing its code."""

# Defining a variant registers it.
from curvgraph.models.variants import edge_dropout, robust, simple  # noqa: F401
