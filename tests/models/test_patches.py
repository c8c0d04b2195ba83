"""A token's box is the part of the photo that changes that token."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import curvgraph as cg
import tiny
from curvgraph.models.patches import _places_in_finest_grid, coordinate_picture, token_boxes

SIZE = (96, 48)


def processor_of(family):
    if family == "llava":  # It crops the middle.
        return transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    if family == "smolvlm":
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
        try:
            return transformers.Idefics3ImageProcessorPil(**sizes)
        except ImportError:
            pytest.skip("Old releases of transformers need torchvision for this processor.")
    if family == "llava_next":
        sizes = {"size": {"shortest_edge": 32}, "crop_size": 32}
        return transformers.LlavaNextImageProcessorPil(
            image_grid_pinpoints=[[32, 32], [32, 64]], **sizes
        )
    sizes = {"shortest_edge": 16, "longest_edge": 128}
    return transformers.Qwen2VLImageProcessorPil(patch_size=2, temporal_patch_size=1, size=sizes)


@pytest.mark.parametrize(
    ("family", "grid"),
    [("llava", (2, 2)), ("smolvlm", (2, 4)), ("llava_next", (2, 4)), ("qwen2_vl", (2, 4))],
)
@torch.no_grad()
def test_painting_a_box_changes_its_token_most(family, grid):
    model, processor = tiny.illustrated_model(family), processor_of(family)
    for name, weight in model.named_parameters():
        if "attn" in name:  # Patches then do not see each other.
            weight.zero_()

    def tokens_of(image):
        features = model.model.get_image_features(**processor(image, return_tensors="pt"))
        return torch.cat(list(features.pooler_output)).flatten(0, -2)

    photo = Image.new("RGB", SIZE, (40, 90, 160))
    before = tokens_of(photo)
    arguments = processor(coordinate_picture(SIZE), return_tensors="pt")
    boxes = token_boxes(model.config, processor, arguments, len(before))
    places = _places_in_finest_grid(boxes)
    fine = np.flatnonzero(places[:, 0] >= 0)
    assert sorted(map(tuple, places[fine])) == list(np.ndindex(grid))
    for token in fine:
        painted = photo.copy()
        painted.paste((255, 0, 0), tuple(np.rint(boxes[token] * np.tile(SIZE, 2)).astype(int)))
        changes = (tokens_of(painted) - before).norm(dim=-1)[fine]
        assert fine[changes.argmax()] == token
    left, top = boxes[fine, :2].min(0)
    assert (left, top) == pytest.approx((0.25 if family == "llava" else 0, 0), abs=0.01)


def test_a_resampler_has_no_grid():
    arguments = {"pixel_values": torch.zeros(1, 1, 3, 32, 32)}
    with pytest.raises(cg.CurvgraphError, match="idefics2 form no grid"):
        token_boxes(transformers.Idefics2Config(), None, arguments, 64)
