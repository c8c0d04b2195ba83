from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from curvgraph.reporting.canvas import LINE_COLOURS


def labels(figure):
    return [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_an_arc_has_its_edges_ends_colour_and_width(report):
    edges = report.edges.query("input == 0 and layer == 1 and head == 0 and weight > 0.05")
    edges = edges.sort_values("weight")
    arcs = report.plot_graph(1, 0, min_weight=0.05)
    lines = arcs.axes[0].collections[0]
    assert 2 < len(edges) < 36
    assert_allclose(
        np.array(lines.get_segments())[:, [0, -1], 0], edges[["source", "target"]], atol=1e-9
    )
    assert_allclose(lines.get_colors(), LINE_COLOURS((edges.curvature + 1) / 2), atol=0.01)
    assert np.corrcoef(lines.get_linewidths(), edges.weight)[0, 1] > 0.999
    texts = {
        node.text for node in ElementTree.fromstring(arcs.encoded("svg")).iterfind(".//{*}text")
    }
    assert {"=", "<script>", "$", "007"} <= texts


def test_lines_join_the_middles_of_patches(image_report):
    axis = image_report.plot_graph(0, 1, input=1).axes[0]
    ends = np.array(axis.collections[0].get_segments()).reshape(-1, 2)
    patches = {(column + 0.5, row + 0.5) for row in range(4) for column in range(4)}
    assert {tuple(end) for end in ends[ends[:, 1] < 4]} == patches
    assert (axis.images[0].get_extent(), labels(axis.figure)) == ([0, 4, 4, 0], ["[CLS]"])


def test_a_long_chat_is_drawn_up_to_its_answer_and_stays_legible():
    model = tiny.language_model(max_position_embeddings=128)
    chats = [tiny.chat("the cat sat " * 30, "dog ran quickly")]
    report = cg.profile(model, chats, processor=tiny.chat_tokenizer(), layers=0, heads=0)
    figure = report.plot_graph(0, 0)
    bold = [
        label.get_text()
        for label in figure.axes[0].get_xticklabels()
        if label.get_weight() == "bold"
    ]
    assert bold == ["dog", "ran", "quickly"]
    assert "answer" in [text.get_text() for text in figure.legends[0].texts]
    assert figure.axes[0].get_xticklabels()[0].get_size() * 5.5 / figure.get_figwidth() >= 6.5
    assert labels(report.plot_graph(0, 0, tokens="0,2-4")) == ["[CLS]", "the", "cat", "sat"]
    with pytest.raises(cg.CurvgraphError, match=r"is 500: this example keeps 0-\d+"):
        report.plot_graph(0, 0, tokens=500)


def test_a_run_of_format_1_draws_its_lowest_edges():
    figure = cg.Report.load(Path(__file__).with_name("format-1") / "profile").plot_graph(0, 0)
    assert labels(figure) == ["[CLS]", "=", "NA", "007", "[SEP]"]
    ends = np.array(figure.axes[0].collections[0].get_segments())[:, [0, -1], 0]
    assert_allclose(ends, [[1, 4], [3, 4], [0, 4], [2, 3], [2, 4]], atol=1e-9)


def test_a_graph_of_one_token_says_that_it_has_no_edges():
    report = cg.profile(tiny.model("gpt2"), [{"input_ids": np.array([[5]])}])
    assert report.plot_graph(0, 0).axes[0].get_title().endswith("no edges")
