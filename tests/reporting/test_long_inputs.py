"""The explorer on long inputs and on segments, and the commands that its page gives."""

import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from browsing import drawn, marks, plain, saved, saved_table
from curvgraph.reporting.drawings import Drawing
from curvgraph_cli.main import main

WORDS = " ".join(tiny.TEXTS).split()
LENGTHS = [411, 1300, 700, 12]


def text_of(token_count, seed=0):
    return " ".join(np.random.default_rng(seed).choice(WORDS, token_count - 2))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with a model, its data, and their profile in `a run`."""
    path = tmp_path_factory.mktemp("long")
    model = tiny.model("bert", max_position_embeddings=1400, num_hidden_layers=1)
    model.save_pretrained(path / "model")
    tiny.tokenizer().save_pretrained(path / "model")
    texts = (text_of(length, seed) for seed, length in enumerate(LENGTHS))
    (path / "texts.txt").write_text("\n".join(texts))
    cg.profile(path / "model", path / "texts.txt", save_tokens=True, out=path / "a run")
    return path


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made / "a run", tmp_path / "a run")


def drawn_tokens(page):
    return [token["token"] for token in marks(page, ".tokens_drawn")]


def run_command_in(page, selector, number=""):
    command = page.inner_text(f"{selector} code").replace("NUMBER", number)
    assert main(shlex.split(command)[1:]) == 0


def is_in_view(page, selector, frame):
    inner, outer = (page.locator(name).first.bounding_box() for name in (selector, frame))
    return all(
        outer[start] <= inner[start]
        and inner[start] + inner[size] <= outer[start] + outer[size] + 1
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_every_token_of_411_can_be_reached_and_the_chosen_one_is_in_view(folder, show):
    page = show(folder, "head=0.0&input=0")
    assert page.locator(".words span").count() == 411
    assert page.inner_text("#graph-notice") == ""
    for position in (405, 3, 300):
        page.locator(f".words [data-token='{position}']").click()
        assert position in drawn_tokens(page)
        assert plain(page.inner_text("#edges-title")).endswith(f"({position})")
        assert is_in_view(page, f".words [data-token='{position}']", ".words")
        assert is_in_view(page, ".graph svg", ".graph")
    assert is_in_view(show(folder, "input=0&token=400"), ".words [data-token='400']", ".words")


def test_the_window_moves_along_the_input_with_its_long_edges(folder, show):
    page = show(folder, "head=0.0&input=1")
    page.locator("#choose-from").fill("900")
    [frame] = marks(page, ".stretch")
    assert frame["position"] == 900
    window = set(range(900, frame["end"]))
    assert window < set(drawn_tokens(page))
    lit_arcs = [arc["edge"].split("-") for arc in marks(page, ".long_edges") if arc["isLit"]]
    assert lit_arcs
    assert all(window & set(map(int, ends)) for ends in lit_arcs)
    page.locator(".overview_targets > *").last.click()
    assert drawn_tokens(page)[-1] == 1299
    page.go_back()
    assert marks(page, ".stretch") == [frame]
    assert Axe().run(page).response["violations"] == []


@pytest.mark.parametrize("number", [1, 2], ids=["in-tiles", "held-whole"])
def test_the_pages_command_solves_a_head_along_the_whole_input(number, folder, show):
    address = f"head=0.1&input={number}&from=500"
    page = show(folder, address)
    tokens = {token["token"]: token for token in marks(page, ".tokens_drawn")}
    assert tokens[510]["fill"] is None  # A token without a value has no colour.
    assert not page.locator(".words [data-token='510']").get_attribute("style")
    assert not all(edge["isSolved"] for edge in marks(page, ".edges_drawn"))
    run_command_in(page, "#graph-notice")

    page = show(folder, address)
    assert page.inner_text("#graph-notice") == ""
    assert all(token["fill"] for token in marks(page, ".tokens_drawn"))
    report = cg.Report.load(folder)
    example, view = report._example(report._place(None, 0, 1), number)
    expected = report.tokens.query("input == @number and head == 1").curvature
    assert_allclose(Drawing.unpacked(view["drawing"]).all_token_curvature, expected, atol=6e-4)
    assert len(example["heads"]) == len(report.heads)
    assert report.plot_graph(0, 1, input=number, tokens="600-640").axes


def test_the_page_says_how_many_inputs_it_has_and_its_command_draws_another(folder, show):
    page = show(folder)
    assert "graphs of 3 of the run's 4 inputs" in page.inner_text("#left-out")
    run_command_in(page, "#left-out", number="3")
    page = show(folder, "input=3")
    assert len(drawn_tokens(page)) == 12
    run_command_in(show(folder, "input=0"), "#graph-notice")
    assert drawn_tokens(show(folder, "input=0"))


def test_a_run_from_another_machine_asks_for_its_files(made, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("curvgraph.runs.locations._cache_folder", lambda: tmp_path)
    command = ["plot", str(folder), "--show", "3"]
    assert main(command) == 1
    assert "give --model or --data" in capsys.readouterr().err
    assert main([*command, "--model", str(made / "model"), "--data", str(made / "texts.txt")]) == 0
    assert not any(str(made).encode() in path.read_bytes() for path in folder.glob("*.*"))


def test_a_link_to_an_edge_that_is_not_drawn_explains_no_other(folder, show):
    page = show(folder, "input=0&edge=900-901")
    assert "900-901 is not among the drawn edges" in page.inner_text(".reason > p")
    assert marks(page, ".chosen_edge") == []


def test_sampled_and_drawn_edges_each_say_what_they_are(folder, show):
    page = show(folder, "measure=min")
    assert "Lowest sampled curvature" in page.inner_text("#head-value")
    assert "statistics come from other, sampled edges" in page.inner_text("#edges")


def test_the_graphs_title_is_whole_on_the_page_and_in_a_file(report, show, tmp_path):
    page = show(report.save(tmp_path), "edge=0-1")
    assert is_in_view(page, ".graph_title text", ".graph svg")
    root = ElementTree.fromstring(saved(page, "Save the graph as SVG")[1])
    top_of_plot = float(root.find("{*}g").get("transform").split(",")[1].rstrip(")"))
    assert top_of_plot >= 10 + 9  # The title's baseline is 10 above the plot, and its size 12.


def test_positions_are_those_of_the_table_without_the_special_tokens(show, tmp_path):
    options = {"spec": cg.GraphSpec(drop_special=True), "edges": "all", "save_edges": True}
    report = cg.profile(tiny.model("bert"), tiny.TEXTS[:1], processor=tiny.tokenizer(), **options)
    table = saved_table(show(report.save(tmp_path), "head=0.0"), "the table of edges")
    edges = report.edges.query("layer == 0 and head == 0")
    both = table.merge(edges, on=["source", "target"])
    assert (len(both), table.source.min()) == (len(table), 1)
    assert_allclose(both.curvature_x, both.curvature_y, atol=5.1e-4)
    assert (both.source_token_x == both.source_token_y).all()


def test_a_segment_shows_its_own_strongest_edges(show, tmp_path):
    tokenizer = tiny.chat_tokenizer()
    model = tiny.language_model(vocab_size=len(tokenizer), max_position_embeddings=200)
    chat = tiny.chat(text_of(150), "a dog ran")
    options = {"segment": "answer", "edges": "all", "save_edges": True, "max_length": 200}
    report = cg.profile(model, [chat], processor=tokenizer, **options)
    page = show(report.save(tmp_path), "head=1.0")
    table = saved_table(page, "the table of edges")
    of_segment = report.edges.query("layer == 1 and head == 0")
    assert len(table.merge(of_segment, on=["source", "target"])) == len(table) > 0
    last = table.target[table.target_segment == "answer"].max()
    to_question = of_segment.query("target == @last and source_segment == 'user'")
    strongest = to_question.source[to_question.weight.idxmax()]
    assert f"{strongest}-{last}" in {edge["edge"] for edge in marks(page, ".edges_drawn")}
    page.check("#choose-outside")
    assert len(saved_table(page, "the table of edges")) > len(table)


def test_an_image_shows_coloured_patches_before_lines(image_report, show, tmp_path):
    def visible_lines():
        return marks(page, ".edges_drawn", "[opacity='0.85']")

    page = show(image_report.save(tmp_path))
    assert (len(marks(page, ".patches_drawn")), visible_lines()) == (16, [])
    page.check("#choose-lines")
    assert (marks(page, ".patches_drawn"), len(visible_lines()) > 16) == ([], True)


def test_on_a_phone_every_result_is_in_view(folder, show):
    page = drawn(show(folder, viewport={"width": 360, "height": 700}))
    results = "[data-table] td:visible, [data-figure] img, #edges td, .flows td, .chart svg"
    right_edges = page.locator(results).evaluate_all(
        "all => all.map(node => node.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= 360
