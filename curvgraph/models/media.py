"""Which input of a batch each image, video or sound belongs to.

A language model that reads such media gets them in one list for the whole batch. Only the
placeholder tokens in each text tell how that list divides among the inputs.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from curvgraph.contents import Arguments
from curvgraph.errors import CurvgraphError


class _Medium(NamedTuple):
    argument: str  # the name of the model's argument that holds the medium
    token: str  # the config's attribute that holds the id of its placeholder token
    companions: str  # a pattern for the names of all arguments that go with it


_IMAGES = _Medium(
    "pixel_values",
    "image_token_id",
    r"pixel_(values|attention_mask)|image_.*|aspect_ratio_.*|spatial_shapes",
)
_VIDEOS = _Medium("pixel_values_videos", "video_token_id", r".*_videos|video_.*|second_per_grid_ts")
_SOUNDS = _Medium("input_features", "audio_token_id", r"input_features.*|feature_attention_mask")
_MEDIA = _IMAGES, _VIDEOS, _SOUNDS


def reads_media(config: Any) -> bool:
    """Whether this is a language model with placeholder tokens."""
    return any(getattr(config, medium.token, None) is not None for medium in _MEDIA)


def split_batch_by_media(config: Any, arguments: Arguments) -> Iterator[Arguments]:
    """Yield each input of a batch alone with its own media, or the whole batch if it has none."""
    media = [medium for medium in _MEDIA if _has_medium(config, arguments, medium)]
    if not media or len(arguments["input_ids"]) == 1:
        yield arguments
        return
    batch_size = len(arguments["input_ids"])
    inputs = [
        {
            name: value[row : row + 1] if _has_row_per_input(value, batch_size) else value
            for name, value in arguments.items()
            if not any(re.fullmatch(medium.companions, name) for medium in media)
        }
        for row in range(batch_size)
    ]
    for medium in media:
        counts = _entries_per_input(config, arguments, medium)
        has_placeholder = _placeholder_mask(config, arguments, medium).any(1)
        for name, value in arguments.items():
            if value is not None and re.fullmatch(medium.companions, name):
                parts = _split_by_input(name, value, counts, arguments, medium)
                for row in np.flatnonzero(has_placeholder):
                    inputs[row][name] = parts[row]
    yield from inputs


def inputs_of_maps(
    config: Any, arguments: Mapping[str, Any], stack: str, token_mask: torch.Tensor
) -> np.ndarray | None:
    """Find the input that each of a layer's maps belongs to, or None if they are not of media.

    `token_mask` has the shape (maps, n), and is false for padding.
    """
    map_count, n = token_mask.shape
    kinds = (_IMAGES, _VIDEOS) if stack == "vision" else (_SOUNDS,)
    medium = next((kind for kind in kinds if _has_medium(config, arguments, kind)), None)
    if medium is None or (medium is _SOUNDS and n == arguments["input_ids"].shape[1]):
        return None
    entries = arguments[medium.argument]
    counts = _entries_per_input(config, arguments, medium)
    input_of_entry = np.repeat(np.arange(len(counts)), counts)
    if len(counts) == 1:
        return np.zeros(map_count, int)
    if entries.ndim == 2:  # An entry is a patch, and a map is an image or a window of patches.
        sizes = token_mask.sum(1).cpu().numpy()
        if sizes.sum() == len(entries):
            input_of_first_patch = input_of_entry[sizes.cumsum() - sizes]
            input_of_last_patch = input_of_entry[sizes.cumsum() - 1]
            if (input_of_first_patch == input_of_last_patch).all():
                return np.asarray(input_of_first_patch)
    elif entries.ndim == 5 and map_count < len(entries) * entries.shape[1]:
        # There are fewer maps than tiles, because the model has dropped the blank tiles.
        tile_counts = entries.flatten(2).any(-1).sum(1).cpu().numpy()
        if not tile_counts.any():  # SmolVLM runs one tile even if all are blank.
            tile_counts[0] = 1
        if tile_counts.sum() == map_count:
            return np.repeat(input_of_entry, tile_counts)
    elif map_count % len(entries) == 0:
        return np.repeat(input_of_entry, map_count // len(entries))
    raise _cannot_split(medium)


def _has_medium(config: Any, arguments: Mapping[str, Any], medium: _Medium) -> bool:
    """Whether the model reads this medium, and the batch has both tokens and the medium."""
    tensors = (arguments.get(name) for name in ("input_ids", medium.argument))
    has_token = getattr(config, medium.token, None) is not None
    return has_token and all(
        isinstance(tensor, torch.Tensor) and tensor.ndim > 1 for tensor in tensors
    )


def _placeholder_mask(config: Any, arguments: Mapping[str, Any], medium: _Medium) -> np.ndarray:
    return np.asarray((arguments["input_ids"] == getattr(config, medium.token)).cpu().numpy())


def _entries_per_input(config: Any, arguments: Mapping[str, Any], medium: _Medium) -> np.ndarray:
    """Count the entries that each input has along the first axis of the medium's tensor."""
    entries = arguments[medium.argument]
    is_placeholder = _placeholder_mask(config, arguments, medium)
    placeholder_counts = is_placeholder.sum(1)
    batch_size = len(is_placeholder)
    has_sizes = arguments.get("image_sizes") is not None
    if batch_size == 1:
        return np.array([len(entries)])
    # Some processors pad the images, so that each input has exactly one entry.
    is_padded = medium is _IMAGES and entries.ndim > 4 and not has_sizes
    if len(entries) == batch_size and (is_padded or placeholder_counts.all()):
        return np.ones(batch_size, int)
    if medium is _SOUNDS or (medium is _IMAGES and has_sizes):
        # Each entry has its own length, so count the runs of placeholders.
        counts = (np.diff(is_placeholder.astype(int), prepend=0) > 0).sum(1)
    else:
        counts = placeholder_counts * len(entries) // max(placeholder_counts.sum(), 1)
    if counts.sum() != len(entries):
        raise _cannot_split(medium)
    return np.asarray(counts)


def _split_by_input(
    name: str, value: Any, counts: np.ndarray, arguments: Arguments, medium: _Medium
) -> list[Any]:
    """Split one of the medium's arguments into the part of each input."""
    ends = counts.cumsum()
    entries = arguments[medium.argument]
    if entries.ndim == 2 and name != medium.argument:
        # The entries are patches, but this argument lists images. The grids give each one's size.
        grids = arguments.get("image_grid_thw" if medium is _IMAGES else "video_grid_thw")
        if grids is None:
            raise _cannot_split(medium)
        ends = np.searchsorted(grids.prod(-1).cumsum(0).tolist(), ends, side="right")
    if len(value) != ends[-1]:
        raise _cannot_split(medium)
    return [value[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def _has_row_per_input(value: Any, batch_size: int) -> bool:
    return isinstance(value, torch.Tensor) and value.shape[:1] == (batch_size,)


def _cannot_split(medium: _Medium) -> CurvgraphError:
    return CurvgraphError(
        f"curvgraph cannot tell which input of the batch each part of {medium.argument} belongs "
        "to: use a batch size of 1."
    )
