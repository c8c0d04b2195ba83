from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from curvgraph.runs.graphml import write_graphml
from curvgraph_cli.main import main

KINDS = ["heads", "distributions", "depth", "concentration"]


def texts_of(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_every_format_is_written_and_no_global_state_changes(report, tmp_path):
    settings = dict(mpl.rcParams.copy())
    report.save(tmp_path, figures="png,svg,pdf")
    for format, start in {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}.items():
        for kind in KINDS:
            assert (tmp_path / f"figures/{kind}.{format}").read_bytes().startswith(start)
    assert not plt.get_fignums()
    assert [
        key
        for key, setting in settings.items()
        if key != "backend" and mpl.rcParams[key] != setting
    ] == []


def test_figures_show_the_tables_numbers(image_report):
    heads = image_report.heads
    layers = image_report.layers
    figure = image_report.plot()
    assert isinstance(figure, Figure)
    assert_allclose(figure.axes[0].collections[0].get_array().ravel(), heads["mean"])
    depth = image_report.plot("depth").axes[0]
    assert_allclose(depth.lines[0].get_ydata(), layers["mean"])
    bars = np.array(depth.collections[1].get_segments())
    assert_allclose(bars[..., 1], layers[["ci_low", "ci_high"]])
    for axis, column in zip(
        image_report.plot("concentration").axes, ["entropy", "sink_mass"], strict=False
    ):
        assert_allclose(axis.collections[0].get_offsets(), heads[[column, "mean"]])
    shares, bounds, _ = image_report.plot_head(1, 0).axes[0].patches[0].get_data()
    assert shares @ (bounds[1:] + bounds[:-1]) / 2 == pytest.approx(heads["mean"][2], abs=0.01)
    assert image_report.plot_tokens(1, 0, input=2).axes[0].images[1].get_array().shape == (4, 4)


def test_users_text_stays_text_in_labels(report):
    assert {"=", "-", "<script>", "$", "NA", "007"} <= set(
        texts_of(report.plot_tokens(0, 0).encoded("svg"))
    )
    legend = texts_of(cg.compare(report, report).plot().encoded("svg"))
    assert f"A: {report.run['model']['name']}" in legend


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", {"data": ["a cat"], "layers": 1, "heads": 1}),
        ("swin", {}),
        ("whisper", {}),
        ("bert", {"data": {"input_ids": torch.tensor([[5]])}}),
        ("bert", {"data": ["[CLS]"], "spec": cg.GraphSpec(drop_special=True)}),
    ],
)
@pytest.mark.filterwarnings("error", "ignore::curvgraph.errors.CurvgraphWarning")
@pytest.mark.quick_cases("bert")
def test_odd_runs_are_drawn(family, options, tmp_path):
    report = cg.profile(tiny.model(family), **tiny.data(family) | options)
    assert len(list(report.save(tmp_path).glob("figures/*.png"))) == len(KINDS)
    stack, layer, head = report.heads.iloc[-1, :3]
    for plot in (report.plot_head, report.plot_tokens):
        assert plot(layer, head, stack=stack)._repr_png_().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_says_what_can(report):
    with pytest.raises(cg.CurvgraphError, match="choose from heads, distributions"):
        report.plot("pie")
    with pytest.raises(cg.CurvgraphError, match="no head 5: choose a head from 0, 1"):
        report.plot_head(0, 5)
    with pytest.raises(cg.CurvgraphError, match="not an example: choose from 0, 1"):
        report.plot_tokens(0, 0, input=9)
    with pytest.raises(cg.CurvgraphError, match="several stacks"):
        cg.profile(tiny.model("t5"), **tiny.data("t5")).plot_head(0, 0)


def test_a_heads_graph_exports_as_graphml(report, tmp_path):
    run = report.save(tmp_path / "run", figures="none")
    path = tmp_path / "head.graphml"
    assert main(["export", str(run), "--layer", "1", "--head", "0", "--out", str(path)]) == 0
    graph = nx.read_graphml(path, node_type=int)
    edges = report.edges.query("input == 0 and layer == 1 and head == 0")
    assert graph.number_of_edges() == len(edges) == 36
    for row in edges.itertuples():
        expected = {"weight": row.weight, "length": 1 / row.weight, "curvature": row.curvature}
        expected["total_variation"] = row.total_variation
        assert graph[row.source][row.target] == expected
    assert [graph.nodes[k]["token"] for k in range(1, 8)] == report.inputs.name[0].split()


def test_graphml_stays_readable_with_control_characters(tmp_path):
    graph = nx.Graph()
    graph.add_node(0, token="\x00a\r")
    with (tmp_path / "a").open("wb") as file:
        write_graphml(graph, file)
    assert nx.read_graphml(tmp_path / "a").nodes["0"]["token"] == r"\x00a\r"
