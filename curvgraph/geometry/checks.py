"""Checking the attention maps, values and masks that a caller gives as arrays or tensors."""

import sys
import warnings
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError, CurvgraphWarning, OptionError, reraise_as_user_error
from curvgraph.geometry.spec import GraphSpec, require_token_limit


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # Nobody holds a tensor without having imported torch.
    return torch is not None and isinstance(value, torch.Tensor)


def as_maps(attention: Any) -> np.ndarray:
    """Return a checked float64 array of shape (..., n, n)."""
    if is_tensor(attention):
        attention = attention.detach().cpu().double().numpy()
    remedy = "give one array or tensor of shape (..., n, n)"
    with reraise_as_user_error("The attention is not an array of numbers", remedy):
        maps = np.asarray(attention, dtype=np.float64)
    if maps.ndim < 2 or maps.shape[-1] != maps.shape[-2]:
        raise CurvgraphError(
            f"The attention has shape {maps.shape}, which is not square: "
            "give self-attention of shape (..., n, n)."
        )
    require_token_limit(maps.shape[-1])
    _refuse_any(np.isnan(maps), "NaN", "check the model's output, or run it in float32")
    _refuse_any(np.isinf(maps), "an infinite entry", "give probabilities, not logits")
    _refuse_any(maps < 0, "a negative entry", "give probabilities, not logits")
    _refuse_any(maps.sum(axis=-1) == 0, "a row of zeros", "remove the rows and columns of padding")
    return maps


def as_values(values: Any, shape: tuple[int, ...], spec: GraphSpec) -> np.ndarray | None:
    """Return checked float64 values (..., n, d) for maps of this shape, if the spec needs them."""
    remedy = f"pass values= of shape (..., {shape[-1]}, d), such as AttentionMap.values"
    if values is None:
        if spec.is_in_value_space:
            raise CurvgraphError(f"Value space needs the values: {remedy}.")
        return None
    if not spec.is_in_value_space:
        raise CurvgraphError("values= has no effect here: pass GraphSpec(length='values') too.")
    with reraise_as_user_error("The values do not fit the attention", remedy):
        if is_tensor(values):
            values = values.detach().cpu().double()
        points = np.asarray(values, float)
        if points.ndim < 2 or points.shape[-2] != shape[-1] or not points.shape[-1]:
            raise ValueError(f"they have the shape {points.shape}")
        points = np.broadcast_to(points, (*shape[:-1], points.shape[-1]))
    if not (np.abs(points) < 1e150).all():
        raise CurvgraphError("The values are not all finite: run the model in float32.")
    return points


def _refuse_any(is_faulty: np.ndarray, fault: str, remedy: str) -> None:
    """Raise an error that names the first faulty place in the attention, if there is one."""
    if is_faulty.any():
        place = [int(index) for index in np.unravel_index(is_faulty.argmax(), is_faulty.shape)]
        raise CurvgraphError(f"The attention has {fault} at {place}: {remedy}.")


def node_mask(shape: tuple[int, ...], spec: GraphSpec, special: Any) -> np.ndarray:
    """Return a mask (..., n) of the tokens that are nodes, for maps of this shape."""
    if not isinstance(spec, GraphSpec):
        raise OptionError("spec", spec, "give a curvgraph.GraphSpec, as in GraphSpec(length='hop')")
    if not spec.drop_special:
        if special is not None:
            warnings.warn(
                "special= has no effect without GraphSpec(drop_special=True).",
                CurvgraphWarning,
                stacklevel=3,
            )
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
