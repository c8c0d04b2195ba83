"""Simple measures of how concentrated attention is, to read curvature against."""

from typing import Any

import numpy as np


def entropy(rows: np.ndarray) -> np.ndarray:
    """The mean entropy of the rows of (..., n, n), in nats."""
    return np.asarray(0 - (rows * np.log(np.maximum(rows, 1e-300))).sum(-1).mean(-1))


def sink_mass(rows: np.ndarray) -> np.ndarray:
    """The share of all attention that goes to the most attended token."""
    return np.asarray(rows.mean(-2).max(-1))


def variance(rows: Any, allowed: Any, axis: str) -> Any:
    """σ² of arrays or tensors (..., n, n), about uniform attention on the allowed keys.

    `allowed` is 1 or 0, of the dtype of `rows`, and broadcasts to it. The axis `"total"` takes all
    entries; `"queries"` first removes from each column the part that all queries share.
    Squares are expanded, so that a backward pass keeps no n×n array but `rows`.
    """
    keys = allowed.sum(-1)
    is_query = keys.clip(0, 1)
    uniform = is_query / keys.clip(1, None)
    scale = is_query / rows.sum(-1).clip(1e-12, None)
    squares = ((rows * rows).sum(-1) * scale * scale - uniform).sum(-1)
    if axis == "queries":
        columns = (scale[..., None, :] @ rows - uniform[..., None, :] @ allowed)[..., 0, :]
        squares = squares - (columns * columns / allowed.sum(-2).clip(1, None)).sum(-1)
    return squares.clip(0, None) / is_query.sum(-1).clip(1, None)
