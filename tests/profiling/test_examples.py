import base64
import io
import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import curvgraph as cg
import tiny
from curvgraph.models.tokens import TokenReader
from curvgraph.reporting.drawings import Drawing


def profiled(folder, model, data, **options):
    """Profile into `folder`, and return the report and the examples that were saved."""
    report = cg.profile(model, data, out=folder, figures="none", **options)
    return report, json.loads((folder / "examples.json").read_text())


def test_a_token_has_the_mean_of_its_two_strongest_edges(bert_folder, tmp_path):
    options = {"edges": "all", "save_edges": True, "spec": cg.GraphSpec(drop_special=True)}
    report, examples = profiled(tmp_path, bert_folder, ["", *tiny.TEXTS], examples=2, **options)
    assert [example["input"] for example in examples] == [1, 2]
    view = examples[0]["heads"][3]
    graph = report.graph(1, 1)
    assert examples[0]["layouts"][view["layout"]]["tokens"] == tiny.TEXTS[0].split()
    strongest = [
        sorted(graph[node].values(), key=lambda edge: edge["weight"])[-2:] for node in sorted(graph)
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
        cg.profile(bert_folder, tiny.TEXTS, edges=3, examples=count) for count in (3, 0)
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
    patch_numbers = []

    def number_the_patches(module, args, output):
        return torch.arange(float(output.shape[1]))[None, :, None].expand_as(output).clone()

    block.layernorm_before.register_forward_hook(number_the_patches)
    block.attention.register_forward_pre_hook(
        lambda module, args: patch_numbers.append(args[0][..., 0])
    )
    _, [example] = profiled(tmp_path, model, tiny.images(1), processor=tiny.image_processor())
    view = next(view for view in example["heads"] if view["layer"] == layer)
    assert example["layouts"][view["layout"]]["cells"] == patch_numbers[0].flatten().tolist()


def test_a_long_text_shows_its_start(tmp_path):
    options = {"processor": tiny.tokenizer(), "max_length": 600, "edges": 2, "layers": 0}
    _, [example] = profiled(
        tmp_path, tiny.model("llama", max_position_embeddings=600), ["a cat " * 400], **options
    )
    assert (len(example["heads"][0]["curvature"]), example["layouts"][0]["n_tokens"]) == (256, 600)


def maps_of(model, batch):
    maps = []
    with (
        torch.no_grad(),
        cg.capture(model, lambda attention: maps.append(attention.probabilities.numpy())),
    ):
        model(**batch)
    return maps


def assert_rounded(stored, shares):
    """Check that the stored attention equals `shares`, up to the rounding of its square roots."""
    assert_allclose(np.sqrt(stored), np.sqrt(shares), atol=1 / 64 + 1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"spec": cg.GraphSpec(length="values")}, {"spec": cg.GraphSpec(top_k=2, laziness=0.5)}],
)
def test_a_drawing_has_the_runs_own_edges_and_map(tmp_path, options):
    model = tiny.model("bert")
    options = options | {"edges": "all", "save_edges": True}
    report, [example] = profiled(
        tmp_path, model, tiny.TEXTS[:1], processor=tiny.tokenizer(), **options
    )
    drawing = Drawing.unpacked(example["heads"][3]["drawing"])
    graph = report.graph(1, 1)
    edges = [graph[i][j] for i, j in zip(drawing.source, drawing.target, strict=True)]
    assert len(edges) == len(drawing.moved) == graph.number_of_edges()
    assert_allclose(drawing.curvature, [edge["curvature"] for edge in edges], atol=5.1e-4)
    assert_allclose(drawing.weight, [edge["weight"] for edge in edges], rtol=5.1e-3)
    assert_rounded(
        drawing.attention[0, :, :-1], maps_of(model, tiny.batch("bert", tiny.TEXTS[:1]))[1][0, 1]
    )
    explained = (drawing.mass * drawing.distance).sum(1) / (1 - drawing.curvature)
    assert 0.5 < explained.min() <= explained.max() < 1.02
    if report.run["spec"]["laziness"]:
        assert drawing.measures[0].diagonal().min() > 0.48
    else:
        assert not drawing.measures.size


def test_a_long_text_is_drawn_with_the_tokens_that_its_edges_reach(tmp_path, monkeypatch):
    monkeypatch.setattr("curvgraph.profiling.token_views._PLAN_BUDGET", 0)
    model = tiny.model("bert", max_position_embeddings=512)
    tokenizer = tiny.tokenizer()
    text = " ".join(np.random.default_rng(0).choice(tiny.WORDS.split(), 298))
    monkeypatch.setattr("curvgraph.profiling.token_views._MOST_TOKENS_SOLVED_WHOLE", 256)
    _, [example] = profiled(
        tmp_path, model, [text], processor=tokenizer, max_length=300, layers=0, heads=0
    )
    drawing = Drawing.unpacked(example["heads"][0]["drawing"])
    [nodes] = drawing.nodes
    attention = maps_of(model, tokenizer([text], return_tensors="pt"))[0][0, 0]
    assert nodes[:256].tolist() == list(range(256))
    assert 256 < len(nodes) <= 288
    is_solved = np.isfinite(drawing.curvature)
    assert {*drawing.source[is_solved], *drawing.target[is_solved]} & set(nodes[256:])
    assert_rounded(drawing.attention[0, :, -1], np.delete(attention[nodes], nodes, 1).sum(1))
    assert len(drawing.moved) == 16 < len(drawing.source)
    assert max(np.nanargmin(drawing.curvature), drawing.weight[is_solved].argmax()) < 16
    exact = cg.ollivier_ricci(attention, edges="geodesic")[drawing.source, drawing.target]
    assert np.isfinite(exact).sum() > 100
    assert np.nanmax(abs(exact - drawing.curvature)) < 1e-3


def test_each_window_keeps_its_own_edges(tmp_path):
    options = {"processor": tiny.image_processor(), "edges": "all", "save_edges": True, "layers": 0}
    report, [example] = profiled(tmp_path, tiny.model("swin"), tiny.images(1), **options)
    drawing = Drawing.unpacked(example["heads"][0]["drawing"])
    n_windows, n = drawing.nodes.shape
    assert set(drawing.source // n) == set(range(n_windows)) != {0}
    assert ((drawing.giver // n == drawing.source[:, None] // n) | (drawing.mass == 0)).all()
    edges = report.edges.query("head == 0").set_index(["window", "source", "target"]).curvature
    edge_keys = zip(*np.divmod(drawing.source, n), drawing.target % n, strict=True)
    assert_allclose(drawing.curvature, edges[list(edge_keys)], atol=5.1e-4)


def test_a_plan_that_does_not_converge_costs_only_its_flows(bert_folder, tmp_path, monkeypatch):
    _, [expected] = profiled(tmp_path / "a", bert_folder, tiny.TEXTS[:1])
    for budget in ("PIVOTS_PER_NODE", "ROUGH_PIVOTS_PER_NODE"):
        monkeypatch.setattr(f"curvgraph.geometry.solver.transport.{budget}", 0)
    _, [example] = profiled(tmp_path / "b", bert_folder, tiny.TEXTS[:1])
    for view, expected_view in zip(example["heads"], expected["heads"], strict=True):
        assert_allclose(view["curvature"], expected_view["curvature"], atol=1.1e-3)
    assert not all(len(Drawing.unpacked(view["drawing"]).moved) for view in example["heads"])


@pytest.fixture(scope="module")
def byte_reader():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    # One token joins a space with half a Hebrew letter. The other joins halves of two letters.
    merges = [("Ġ", "×"), ("©", "×")]
    tokens = [*alphabet, *map("".join, merges)]
    backend = Tokenizer(models.BPE({token: k for k, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    return TokenReader(tiny.model("gpt2"), tokenizer)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufffd")) | st.text("שלום 渡🚢a\n"))
def test_tokens_that_are_bytes_spell_their_text(byte_reader, text):
    labels = byte_reader.tokenizer.tokenize(text)
    texts = byte_reader.spell(labels)
    assert (len(texts), "".join(texts)) == (len(labels), text)


def test_of_an_images_tiles_only_the_first_is_drawn(tmp_path):
    model = tiny.illustrated_model("llava_next")
    batch = tiny.illustrated_batch("llava_next", [1])
    report, [example] = profiled(tmp_path, model, [batch])
    view = next(view for view in example["heads"] if view["stack"] == "vision")
    layout = example["layouts"][view["layout"]]
    drawing = Drawing.unpacked(view["drawing"])
    assert (layout["n_tokens"], len(layout["tokens"]), drawing.attention.shape) == (
        15,
        5,
        (1, 5, 6),
    )
    assert max(max(source, target) for source, target, *_ in view["lowest"]) < 5
    assert report.plot_graph(0, 0, stack="vision").axes[0].get_title().endswith("5 of 15 tokens")
