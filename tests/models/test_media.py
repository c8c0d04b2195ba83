"""In a batch, each image's maps go to the input that has it."""

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.models.media import inputs_of_maps, split_batch_by_media

FAMILIES = ["llava", "llava_next", "smolvlm", "qwen2_vl", "qwen2_5_vl"]
UNEVEN = [([1, 2, 4], [3]), ([1, 2], []), ([], [2], [1, 3])]


def vision_maps(model, batch, **options):
    maps = []
    with cg.capture(model, maps.append, **options):
        model(**batch)
    return [attention for attention in maps if attention.stack == "vision"]


@pytest.mark.parametrize("inputs", UNEVEN)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.quick_cases("llava")
def test_a_batch_is_profiled_as_its_inputs_are_alone(family, inputs):
    model, batch = tiny.illustrated_model(family), tiny.illustrated_batch(family, *inputs)
    alone = [tiny.illustrated_batch(family, seeds) for seeds in inputs]
    batched, expected = (cg.profile(model, data, edges="all").samples for data in ([batch], alone))
    assert_frame_equal(batched, expected, atol=1e-4)
    with_images = {k for k, seeds in enumerate(inputs) if seeds}
    assert set(batched[batched["stack"] == "vision"].input) == with_images
    first = cg.profile(model, [batch], edges="all", limit=1).samples
    assert_frame_equal(first, batched[batched.input == 0].reset_index(drop=True))


@pytest.mark.parametrize("inputs", UNEVEN)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_map_of_a_batch_is_booked_to_its_input(family, inputs):
    model, batch = tiny.illustrated_model(family), tiny.illustrated_batch(family, *inputs)
    for layer, attention in enumerate(vision_maps(model, batch, values=True)):
        owners = inputs_of_maps(model.config, batch, attention.stack, attention.token_mask)
        assert set(owners) == {k for k, seeds in enumerate(inputs) if seeds}
        for k in set(owners):
            alone = vision_maps(model, tiny.illustrated_batch(family, inputs[k]), values=True)
            rows = torch.as_tensor(owners == k)
            n = alone[layer].allowed.shape[-1]
            assert_close(attention.probabilities[rows][..., :n, :n], alone[layer].probabilities)
            assert_close(attention.values[rows][..., :n, :], alone[layer].values)
            assert attention.allowed[rows].sum() == alone[layer].allowed.sum()


def test_images_of_two_sizes_are_each_measured_without_padding():
    model = tiny.illustrated_model("qwen2_vl")
    cg.register_measure("size", needs="map")(len)

    def vision(*seeds):
        batch = tiny.illustrated_batch("qwen2_vl", seeds)
        samples = cg.profile(model, [batch], edges="all").samples
        return samples[samples["stack"] == "vision"].set_index(["layer", "head"])

    together = vision(1, 2)
    apart = pd.concat([vision(1), vision(2)]).groupby(["layer", "head"])
    measures = ["entropy", "variance_total", "variance_queries", "sink_mass", "size"]
    assert_frame_equal(together[measures], apart[measures].mean(), atol=1e-5)
    assert together["size"].eq(20).all()
    assert together.n_edges.equals(apart.n_edges.sum())
    assert_frame_equal(together[["min"]], apart[["min"]].min(), atol=1e-5)


@pytest.mark.parametrize(
    "changed",
    [
        lambda model: cg.vary_attention(model, "neutreno"),
        lambda model: cg.vary_attention(model, "rkde-huber", unit_keys=True),
        lambda model: cg.ablate_heads(model, [("vision", 0, 1)], replacement="zero"),
    ],
)
def test_packed_images_are_each_varied_and_ablated(changed):
    model = tiny.illustrated_model("qwen2_vl")

    def features(*seeds):
        batch = tiny.illustrated_batch("qwen2_vl", seeds)
        return model.model.visual(batch["pixel_values"], batch["image_grid_thw"]).last_hidden_state

    plain = features(1, 2)
    with changed(model):
        together, apart = features(1, 2), torch.cat([features(1), features(2)])
    assert_close(together, apart, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(together[-16:], plain[-16:], atol=1e-2)


def test_images_that_cannot_be_told_apart_are_refused():
    batch = tiny.illustrated_batch("llava_next", [1, 2], [3])
    batch["input_ids"][batch["input_ids"] == 7] = 4  # No word is left between the two images.
    with pytest.raises(cg.CurvgraphError, match="batch size of 1"):
        list(split_batch_by_media(tiny.illustrated_model("llava_next").config, batch))
