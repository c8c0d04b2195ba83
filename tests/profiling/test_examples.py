import base64
import io
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

import curvgraph as cg
import tiny


def profiled(folder, model, data, **options):
    report = cg.profile(model, data, out=folder, figures="none", **options)
    return report, json.loads((folder / "examples.json").read_text())


def test_a_token_has_the_mean_of_its_two_strongest_edges(bert_folder, tmp_path):
    options = {"edges": "all", "save_edges": True, "spec": cg.GraphSpec(drop_special=True)}
    report, examples = profiled(tmp_path, bert_folder, ["", *tiny.TEXTS], examples=2, **options)
    assert [example["input"] for example in examples] == [1, 2]
    view, graph = examples[0]["heads"][3], report.graph(1, 1)
    assert examples[0]["layouts"][view["layout"]]["tokens"] == tiny.TEXTS[0].split()
    strongest = [
        sorted(graph[node].values(), key=lambda e: e["weight"])[-2:] for node in sorted(graph)
    ]
    expected = [np.mean([edge["curvature"] for edge in edges]) for edges in strongest]
    assert_allclose(view["curvature"], expected, atol=6e-4)
    lowest = report.edges.query("input == 1 and layer == 1 and head == 1").nsmallest(5, "curvature")
    assert [edge[:4] for edge in view["lowest"]] == [
        [row.source - 1, row.target - 1, row.source_token, row.target_token]
        for row in lowest.itertuples()
    ]


def test_examples_change_no_table(bert_folder):
    with_examples, without = (
        cg.profile(bert_folder, tiny.TEXTS, edges=3, examples=k) for k in (3, 0)
    )
    assert with_examples.heads.equals(without.heads)


def test_the_picture_is_what_the_model_saw(vit_folder, tmp_path):
    _, [example] = profiled(tmp_path, vit_folder, [Image.new("RGB", (90, 50), (200, 100, 30))])
    picture = np.array(Image.open(io.BytesIO(base64.b64decode(example["image"]))))
    assert_allclose(picture, np.full((32, 32, 3), [200, 100, 30]), atol=3)
    [layout] = example["layouts"]
    assert (layout["grid"], layout["cells"]) == ([4, 4], list(range(-1, 16)))


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_swins_windows_are_put_back_where_their_patches_are(tmp_path, layer):
    model = tiny.model("swin")
    block = model.encoder.layers[layer // 2].blocks[layer % 2]
    seen = []

    def number_the_patches(module, args, output):
        return torch.arange(float(output.shape[1]))[None, :, None].expand_as(output).clone()

    block.layernorm_before.register_forward_hook(number_the_patches)
    block.attention.register_forward_pre_hook(lambda module, args: seen.append(args[0][..., 0]))
    _, [example] = profiled(tmp_path, model, tiny.images(1), processor=tiny.image_processor())
    view = next(view for view in example["heads"] if view["layer"] == layer)
    assert example["layouts"][view["layout"]]["cells"] == seen[0].flatten().tolist()


def test_a_long_text_shows_its_start(tmp_path):
    options = {"processor": tiny.tokenizer(), "max_length": 300, "edges": 2, "layers": 0}
    _, [example] = profiled(
        tmp_path, tiny.model("llama", max_position_embeddings=512), ["a cat " * 200], **options
    )
    assert (len(example["heads"][0]["curvature"]), example["layouts"][0]["n_tokens"]) == (256, 300)
