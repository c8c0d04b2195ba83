"""Simple measures of how concentrated attention is, to read curvature against."""

from typing import Any

import numpy as np
from scipy.special import entr


def entropy(rows: np.ndarray) -> np.ndarray:
    """The mean entropy of the rows of (..., n, n), in nats."""
    return np.asarray(entr(rows).sum(-1).mean(-1))


def sink_mass(rows: np.ndarray) -> np.ndarray:
    """The share of all attention that goes to the most attended token."""
    return np.asarray(rows.mean(-2).max(-1))


def variance(rows: Any, allowed: Any, axis: str) -> Any:
    """σ² of arrays or tensors (..., n, n), about uniform attention on the allowed keys.

    `allowed` is 1 or 0 and broadcasts to `rows`. The axis `"total"` takes all entries;
    `"queries"` first removes from each column the part that all queries share.
    """
    keys = allowed.sum(-1)[..., None]
    excess = (rows - 1 / keys.clip(1, None)) * allowed
    if axis == "queries":
        shared = excess.sum(-2) / allowed.sum(-2).clip(1, None)
        excess = (excess - shared[..., None, :]) * allowed
    return (excess * excess).sum(-1).sum(-1) / (keys > 0).sum(-1).sum(-1).clip(1, None)
