"""Checking attention maps, and reducing them to the tokens that become nodes."""

import sys
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.geometry.spec import GraphSpec

MAX_TOKENS = 4096


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # Nobody holds a tensor without having imported torch.
    return torch is not None and isinstance(value, torch.Tensor)


def as_maps(attention: Any) -> np.ndarray:
    """Return a checked float64 array of shape (..., n, n)."""
    if is_tensor(attention):
        attention = attention.detach().cpu().double().numpy()
    try:
        maps = np.asarray(attention, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CurvgraphError(
            f"The attention is not an array of numbers ({first_line(error)}): "
            "give one array or tensor of shape (..., n, n)."
        ) from error
    if maps.ndim < 2 or maps.shape[-1] != maps.shape[-2]:
        raise CurvgraphError(
            f"The attention has shape {maps.shape}, which is not square: "
            "give self-attention of shape (..., n, n)."
        )
    require_token_limit(maps.shape[-1])
    _refuse(np.isnan(maps), "NaN", "check the model's output, or run it in float32")
    _refuse(np.isinf(maps), "an infinite entry", "give probabilities, not logits")
    _refuse(maps < 0, "a negative entry", "give probabilities, not logits")
    _refuse(maps.sum(axis=-1) == 0, "a row of zeros", "remove the rows and columns of padding")
    return maps


def require_token_limit(n: int) -> None:
    if n > MAX_TOKENS:
        raise CurvgraphError(
            f"A graph of {n:,} tokens is past the limit of {MAX_TOKENS:,}: "
            "use shorter texts (--max-length) or smaller images."
        )


def _refuse(faults: np.ndarray, what: str, remedy: str) -> None:
    if faults.any():
        where = [int(index) for index in np.unravel_index(faults.argmax(), faults.shape)]
        raise CurvgraphError(f"The attention has {what} at {where}: {remedy}.")


def node_mask(shape: tuple[int, ...], spec: GraphSpec, special: Any) -> np.ndarray:
    """Which tokens of maps with this shape are nodes, as booleans of shape (..., n)."""
    if not spec.drop_special:
        return np.ones(shape[:-1], bool)
    remedy = f"pass special=, {shape[-1]} booleans that are true for the special tokens"
    if special is None:
        raise CurvgraphError(f"A bare map does not say which tokens drop_special drops: {remedy}.")
    mask = np.asarray(special.cpu() if is_tensor(special) else special)
    if mask.shape[-1:] != shape[-1:] or not np.isin(mask, (0, 1)).all():
        raise CurvgraphError(f"special is not a mask over the tokens: {remedy}.")
    try:
        return ~np.broadcast_to(mask.astype(bool), shape[:-1])
    except ValueError:
        raise CurvgraphError(
            f"special has shape {mask.shape}: give one that broadcasts to {shape[:-1]}."
        ) from None


def normalise_rows(mass: np.ndarray) -> np.ndarray:
    """Scale each row of (..., n, n) to sum to 1. An empty row gets all its mass on the diagonal."""
    totals = mass.sum(axis=-1, keepdims=True)
    empty = totals == 0
    rows: np.ndarray = mass / np.where(empty, 1.0, totals)
    return rows + np.eye(mass.shape[-1]) * empty if empty.any() else rows
