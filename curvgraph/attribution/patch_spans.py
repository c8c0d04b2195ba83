"""The patches of an input's images as spans, and the regions in which they are removed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy.sparse import csr_array

from curvgraph.attribution.spans import Spans
from curvgraph.contents import patch_name
from curvgraph.models.patches import Patches, centres_of
from curvgraph.origins import UNKNOWN

# One patch is too small to matter alone, so an image's patches are removed in a grid of regions.
_REGIONS_PER_SIDE = 4


def patch_spans(
    images: Sequence[Image.Image], patches: Sequence[Patches], prompt_length: int
) -> Spans:
    """Make a span of each patch of the finest grid. A coarser token divides among those in it."""
    rows: list[dict[str, Any]] = []
    entries = []
    for number, (image, (tokens, boxes, places)) in enumerate(zip(images, patches, strict=True)):
        is_fine = places[:, 0] != UNKNOWN
        grid_places, first_tokens = np.unique(places[is_fine], axis=0, return_index=True)
        grid_boxes = boxes[is_fine][first_tokens]
        x, y = centres_of(grid_boxes).T
        left, top, right, bottom = boxes.T[..., None]
        covering, covered = np.nonzero((left <= x) & (x < right) & (top <= y) & (y < bottom))
        shares = 1 / np.bincount(covering)[covering]
        entries.append((shares, tokens[covering], len(rows) + covered))
        regions = _regions_of(grid_places) + (rows[-1]["region"] + 1 if rows else 0)
        pixel_boxes = np.rint(grid_boxes.clip(0, 1) * np.tile(image.size, 2)).astype(int)
        for (row, column), region, box in zip(
            grid_places.tolist(), regions.tolist(), pixel_boxes.tolist(), strict=True
        ):
            rows.append(
                {"span": len(rows), "text": patch_name(row, column), "segment": "image"}
                | {"item": number, "row": row, "column": column, "region": region}
                | dict(zip(("left", "top", "right", "bottom"), box, strict=True))
            )
    shares, *indices = map(np.concatenate, zip(*entries, strict=True))
    return Spans(
        rows,
        csr_array((shares, indices), (prompt_length, len(rows))),
        group_of_span=np.array([row["region"] for row in rows]),
    )


def _regions_of(places: np.ndarray) -> np.ndarray:
    """Number the region of each patch, given its row and column."""
    grid = places.max(0) + 1
    region_places = places * np.minimum(grid, _REGIONS_PER_SIDE) // grid
    _, regions = np.unique(region_places @ [_REGIONS_PER_SIDE, 1], return_inverse=True)
    return np.asarray(regions)
