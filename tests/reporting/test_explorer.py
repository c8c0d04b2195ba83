import base64
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import curvgraph as cg
import tiny
from browsing import drawn, marks, plain, saved, saved_table
from curvgraph.reporting.canvas import AMOUNTS
from curvgraph.reporting.drawings import Drawing
from curvgraph_cli.main import main

SCRIPTS = ["שלום", "渡船", "عبارة", "=1+1", "</script>", "a\x00b"]
CHATS = [
    tiny.chat("the cat sat on the mat", "a dog ran"),
    tiny.chat(" ".join(SCRIPTS), "a cat"),
    *(tiny.chat(text, "and then slept") for text in tiny.TEXTS),
]


def profile(**options):
    tokenizer = tiny.chat_tokenizer()
    tokenizer.add_tokens(SCRIPTS)
    model = tiny.language_model(vocab_size=len(tokenizer), num_attention_heads=3, hidden_size=18)
    options = {"examples": 2, "edges": "all", "save_edges": True} | options
    return cg.profile(model, CHATS, processor=tokenizer, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    cg.register_measure("trace", label="<b>Trace</b>")(np.trace)
    path = tmp_path_factory.mktemp("run")
    profile(out=path, extremes="1.2")
    cg.unregister_measure("trace")
    return path


@pytest.fixture(scope="module")
def run(folder):
    return cg.Report.load(folder)


def edges_of(report, layer, head, input=0):
    """A head's edges on one input, indexed by names such as `1-2`, as on the page."""
    rows = report.edges.query("input == @input and layer == @layer and head == @head")
    return rows.set_index(rows.source.astype(str) + "-" + rows.target.astype(str))


def attention_of(report, layer, head):
    _, view = report._example(report._place(None, layer, head), 0)
    return Drawing.unpacked(view["drawing"]).attention[0, :, :-1]


def middle_of(box):
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def chosen(page):
    """The chosen head, on which the menu, heading, grid, scatter plot and table must agree."""
    drawn(page)
    head_ids = {page.input_value("#choose-head")}
    for chart in ("#grid .cells_drawn", "#scatter .points_drawn"):
        ring = page.locator(f"{chart.split()[0]} [stroke='#ffc233']").bounding_box()
        ring_x, ring_y = middle_of(ring)
        boxes = [mark.bounding_box() for mark in page.locator(f"{chart} > *").all()]
        gaps = [np.hypot(x - ring_x, y - ring_y) for x, y in map(middle_of, boxes)]
        head_ids.add(marks(page, chart)[np.argmin(gaps)]["id"])
    for name in ("#head-name", "#table [aria-current=true] button"):
        head_ids.add(page.inner_text(name)[len("layer ") :].replace(", head ", "."))
    [head] = head_ids
    return head


def test_the_grid_the_scatter_and_the_table_share_their_choice(run, folder, show):
    page = show(folder)
    least = run.heads.loc[run.heads["mean"].idxmin()]
    assert chosen(page) == f"{least.layer}.{least['head']}"
    page.locator(".cells_drawn > *").nth(1).click()
    assert chosen(page) == "0.1"
    assert f"{run.heads['mean'][1]:.3f} (95% interval {run.heads.ci_low[1]:.3f}" in page.inner_text(
        "#head"
    )
    for key, head in [
        ("Down", "1.1"),
        ("Down", "1.1"),
        ("Right", "1.2"),
        ("Up", "0.2"),
        ("Left", "0.1"),
    ]:
        page.keyboard.press(f"Arrow{key}")
        assert chosen(page) == head
    page.locator(".points_drawn > *").nth(5).click()
    assert chosen(page) == "1.2"
    page.get_by_role("button", name="layer 1, head 0").click()
    assert chosen(page) == "1.0"
    page.keyboard.press("ArrowUp")
    assert chosen(page) == "0.2"


def test_any_measure_is_shown_sorted_and_saved(run, folder, show):
    page = show(folder)
    heads = run.heads
    page.select_option("#choose-measure", label="<b>Trace</b>")
    page.select_option("#choose-against", "sink_mass")
    shares = (heads.trace - heads.trace.min()) / np.ptp(heads.trace)
    colours = [list(bytes.fromhex(cell["fill"][1:])) for cell in marks(page, ".cells_drawn")]
    assert_allclose(colours, 255 * AMOUNTS(shares)[:, :3], atol=8)
    points = [(point["x"], point["y"]) for point in marks(page, ".points_drawn")]
    assert_allclose(points, heads[["sink_mass", "trace"]], rtol=1e-5)
    correlation = heads.trace.corr(heads.sink_mass, method="spearman")
    assert f"Rank correlation {correlation:.2f}" in page.text_content("#scatter svg")
    for rises in (True, False):
        page.locator("#table th").get_by_text("Entropy").click()
        ordered = heads.sort_values("entropy", ascending=rises)
        names = [f"layer {row.layer}, head {row.head}" for row in ordered.itertuples()]
        assert drawn(page).locator("#table td button").all_inner_texts() == names
    table = saved_table(page, "the table of heads")
    assert {"ci_low", "trace", "variance_total"} < set(table)
    assert_allclose(table.iloc[:, 1:], ordered[table.columns[1:]], rtol=1e-5)


def test_the_address_keeps_the_view(folder, show):
    def view(page):
        values = (
            drawn(page).input_value(f"#choose-{name}") for name in ("head", "measure", "input")
        )
        return [*values, page.inner_text("#edges [aria-current=true]")]

    page = show(folder, "head=0.1&input=0")
    page.select_option("#choose-measure", "entropy")
    earlier = view(page)
    page.select_option("#choose-input", "1")
    drawn(page).locator("#edges td button").nth(2).click()
    later = view(page)
    assert (earlier[:3], later[:3]) == (["0.1", "entropy", "0"], ["0.1", "entropy", "1"])
    page.reload()
    assert view(page) == view(show(folder, page.url.partition("#")[2])) == later
    page.go_back()
    page.go_back()
    assert view(page) == earlier
    broken = "head=9.9&measure=constructor&input=%3Cb%3E&edge=x&token=77&least=x&sort=-"
    assert view(show(folder, broken)) == view(show(folder))


def test_the_graph_has_the_heads_edges_and_map(run, folder, show):
    page = show(folder, "head=1.1&input=0")
    edges = edges_of(run, 1, 1)
    table = saved_table(page, "the table of edges")
    expected = edges.loc[table.source.astype(str) + "-" + table.target.astype(str)]
    assert table.curvature[0] == pytest.approx(edges.curvature.min(), abs=5e-4)
    assert_allclose(table.curvature, expected.curvature, atol=5.1e-4)
    assert_allclose(table.weight, expected.weight, rtol=5.1e-3)
    arcs = marks(page, ".edges_drawn")
    assert len(arcs) == len(table) > 50
    widths = [arc["width"] for arc in arcs]
    weights = edges.weight[[arc["edge"] for arc in arcs]]
    assert np.corrcoef(widths, weights)[0, 1] > 0.999
    red, _, blue = np.array([list(bytes.fromhex(arc["stroke"][1:])) for arc in arcs]).T
    curvature = edges.curvature[[arc["edge"] for arc in arcs]]
    assert (np.sign(blue - red) == np.sign(curvature))[abs(curvature) > 0.05].all()

    assert [segment["name"] for segment in marks(page, ".segments")] == [
        "template",
        "user",
        "template",
        "answer",
        "template",
    ]
    assert page.locator(".words .answer").all_inner_texts() == ["a", "dog", "ran"]
    address = page.locator(".map image").evaluate("image => image.href.baseVal")
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))
    attention = attention_of(run, 1, 1)
    assert_allclose(pixels, 255 * AMOUNTS(np.sqrt(attention / attention.max())), atol=8)


def test_edges_are_filtered_by_strength_sink_and_token(run, folder, show):
    def lit(page):
        """The edges that are drawn and not dimmed."""
        return {arc["edge"] for arc in marks(page, ".edges_drawn", "[opacity='0.85']")}

    page = show(folder, "head=1.1&input=0")
    edges = edges_of(run, 1, 1)
    page.locator("#choose-least").fill("9")
    strong = edges[edges.weight >= 0.1]
    assert set(strong.index) == lit(page) != set(edges.index)
    token = int(strong.target.mode()[0])
    page.locator(".token_targets > *").nth(token).hover()
    page.wait_for_selector(".edges_drawn [opacity='0.07']")
    assert lit(page) == set(strong.query("source == @token or target == @token").index)
    page.check("#choose-sink")
    sink = attention_of(run, 1, 1).sum(0).argmax()
    assert lit(page) == set(strong.index[(strong.source != sink) & (strong.target != sink)])


def test_the_keyboard_reaches_a_token_and_its_edges(run, folder, show):
    page = show(folder, "head=1.1&input=0")
    page.focus("#choose-sink")
    for key in ["Tab", "Tab", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowDown"]:
        drawn(page).keyboard.press(key)
    assert plain(drawn(page).inner_text("#edges-title")) == "The edges of cat (3)"
    edges = edges_of(run, 1, 1).query("source == 3 or target == 3")
    drawn_edges = edges.loc[edges.index.isin([arc["edge"] for arc in marks(page, ".edges_drawn")])]
    assert marks(page, ".chosen_edge")[0]["edge"] == drawn_edges.curvature.nsmallest(2).index[1]
    page.keyboard.press("Escape")
    assert drawn(page).inner_text("#edges-title") == "The edges"


def test_an_edge_is_explained_by_its_transport(run, folder, show):
    page = show(folder, "head=0.0&edge=1-2&input=0")
    edge = edges_of(run, 0, 0).loc["1-2"]
    assert plain(page.inner_text(".reason > p")).endswith(f"= {edge.curvature:.3f}.")
    # In a causal model these two see only three tokens, so all their flows are listed.
    flows = saved_table(page, "the flows")
    bars = marks(page, ".shares")
    assert (flows.mass * flows.distance).sum() == pytest.approx(1 - edge.curvature, rel=0.011)
    assert f"{flows.mass.sum():.0%} of it must move" in page.inner_text(".reason > p")
    shares = np.array([bar["share"] for bar in bars]).reshape(2, 4)[:, :3]
    net = np.bincount(flows.giver, flows.mass, 3) - np.bincount(flows.taker, flows.mass, 3)
    assert_allclose(shares[0] - shares[1], net, atol=0.05)
    assert len(marks(page, "g.flows")) == len(flows) > 0


def test_a_heads_extreme_inputs_are_shown_or_the_page_says_how(run, folder, show):
    page = show(folder, "head=1.2")
    means = run.samples.query("layer == 1 and head == 2").set_index("input")["mean"]
    for end, input in [("least", means.idxmin()), ("most", means.idxmax())]:
        page.select_option("#choose-input", end)
        assert f"head 2, input {input}" in drawn(page).text_content(".graph svg")
        assert f"{means[input]:.3f} on input {input}" in page.inner_text("#extremes")
    page = show(folder, "head=0.0&input=4")
    assert "again with --show 4" in page.inner_text("#graph-notice")
    assert not page.locator(".graph").is_visible()


def test_any_script_stays_text_on_the_page_and_in_its_files(folder, show):
    page = show(folder, "input=1")
    visible = [*SCRIPTS[:-1], r"a\x00b"]
    assert page.locator(".words span").all_inner_texts()[2:8] == visible
    name, svg = saved(page, "Save the graph as SVG")
    assert name.endswith("-input-1.svg")
    assert set(visible) <= {
        node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")
    }
    tokens = set(saved_table(page, "the table of edges").target_token)
    assert {"שלום", "渡船", "'=1+1", "</script>"} <= tokens
    assert page.locator("main b").count() == 0


def test_every_chart_is_saved_on_white_even_in_the_dark(folder, show):
    page = show(folder, color_scheme="dark")
    labels = page.locator("#explorer [aria-label$='as SVG']").evaluate_all(
        "all => all.map(x => x.ariaLabel)"
    )
    labels.remove("Save the overview as SVG")  # Only a long text has one.
    assert len(labels) == 6
    for label in labels:
        _, svg = saved(page, label)
        size = ElementTree.fromstring(svg).attrib
        _, png = saved(page, label.replace("SVG", "PNG"))
        picture = Image.open(io.BytesIO(png)).convert("RGBA")
        assert_allclose(
            picture.size, [3 * float(size[side]) for side in ("width", "height")], atol=3
        )
        assert picture.getpixel((0, 0)) == (255, 255, 255, 255)
        assert picture.convert("L").getextrema()[0] < 40
        ring_colour = (255, 194, 51, 255)
        assert ring_colour not in {colour for _, colour in picture.getcolors(10**7)}
    assert page.locator("#grid [stroke='#ffc233']").get_attribute("opacity") == "1"


def test_lines_join_the_patches_of_an_image(image_report, show, tmp_path):
    page = show(image_report.save(tmp_path))
    picture = page.locator(".graph .picture image").bounding_box()
    names = [token["text"] for token in marks(page, ".tokens_drawn")]
    dot = page.locator(".tokens_drawn > *").nth(names.index("r1c3")).bounding_box()
    dot_x, dot_y = middle_of(dot)
    assert (dot_x - picture["x"]) / picture["width"] == pytest.approx(3.5 / 4, abs=0.01)
    assert (dot_y - picture["y"]) / picture["height"] == pytest.approx(1.5 / 4, abs=0.01)
    assert [label["text"] for label in marks(page, ".labels_drawn")] == ["[CLS]"]
    assert len(marks(page, ".shares")) == 2 * 16


def test_a_comparison_shows_both_runs_on_one_head_and_input(run, show, tmp_path):
    other = profile(attention="temperature", attention_option={"tau": 3})
    change = cg.Comparison.load(cg.compare(run, other).save(tmp_path / "stored", figures="none"))
    page = show(change.save(tmp_path / "run"), "head=1.0&input=1")
    points = [point["y"] for point in marks(page, ".points_drawn")]
    assert_allclose(points, change.heads.difference, rtol=1e-5)
    table = saved_table(page, "the table of edges")
    table.index = table.source.astype(str) + "-" + table.target.astype(str)
    for side, report in (("a", run), ("b", other)):
        curvatures = table[f"curvature_{side}"].dropna()
        assert_allclose(
            curvatures, edges_of(report, 1, 0, 1).curvature[curvatures.index], atol=5.1e-4
        )
    assert page.locator(".graph svg").count() == page.locator(".reason .flows table").count() == 2


def test_a_comparison_says_when_its_runs_have_other_tokens(report, show, tmp_path):
    options = {"processor": tiny.tokenizer(), "max_length": 5}
    shorter = cg.profile(tiny.model("bert"), report.inputs.name, **options)
    assert "different tokens" in show(cg.compare(report, shorter).save(tmp_path)).inner_text(
        "#graph-notice"
    )


def test_a_full_page_says_how_to_see_the_rest(run, folder, show, tmp_path, monkeypatch):
    limit = (folder / "report.html").stat().st_size - 9000
    monkeypatch.setattr("curvgraph.reporting.page._MOST_BYTES", limit)
    assert limit - 5000 < (run.save(tmp_path) / "report.html").stat().st_size <= limit
    text = (tmp_path / "report.html").read_text("utf-8")
    data = json.loads(text.partition('id="data">')[2].partition("</script>")[0])
    input, row = next(
        (example["input"], int(row))
        for example in data["examples"]
        for row, (is_sketch, *_) in example["views"].items()
        if is_sketch
    )
    address = f"head={row // 3}.{row % 3}&input={input}"
    page = show(tmp_path, address)
    assert len(marks(page, ".edges_drawn")) == 5
    command = page.inner_text("#graph-notice code")
    assert main(command.split()[1:]) == 0
    page = show(tmp_path, address)
    assert (page.inner_text("#graph-notice"), len(marks(page, ".edges_drawn")) > 5) == ("", True)
    assert len(cg.Report.load(tmp_path)._examples) == len(run._examples)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--show 40", "--show is 40: choose an input"), ("--layers 7", "no graphs in")],
)
def test_a_page_cannot_be_asked_for_graphs_that_the_run_lacks(folder, capsys, flags, message):
    assert main(["plot", str(folder), *flags.split()]) > 0
    assert message in capsys.readouterr().err


def test_a_run_of_format_1_draws_with_what_it_has(show, tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1") / "profile", tmp_path / "run")
    assert main(["plot", str(tmp_path / "run")]) == 0
    page = show(tmp_path / "run")
    assert "kept only" in page.inner_text("#graph-notice")
    assert {arc["edge"] for arc in marks(page, ".edges_drawn")} == {
        "1-4",
        "3-4",
        "0-4",
        "2-3",
        "2-4",
    }
    assert plain(page.inner_text(".reason > p")).startswith(
        "The edge between “=” (1) and “[SEP]” (4) has κ = 0.273"
    )


def test_without_examples_a_page_quotes_no_input(show, tmp_path):
    profile(examples=0, out=tmp_path)
    assert "no examples" in show(tmp_path).inner_text("#graph-notice")
    assert "the cat sat" not in (tmp_path / "report.html").read_text("utf-8")


def test_a_run_without_edges_has_a_page(show, tmp_path):
    cg.profile(tiny.model("gpt2"), [{"input_ids": np.array([[5]])}], out=tmp_path)
    page = show(tmp_path, "measure=mean")
    assert (len(marks(page, ".cells_drawn")), page.inner_text(".reason > p")) == (
        4,
        "No edge is shown.",
    )


def test_an_ablations_heads_are_explored_by_their_cost_and_their_criteria(show, tmp_path):
    options = {"processor": tiny.tokenizer(), "by": "entropy", "each": True, "shares": 0.5}
    heads = cg.ablate(tiny.language_model(), tiny.TEXTS, out=tmp_path, **options).heads
    page = show(tmp_path)
    points = [(point["x"], point["y"]) for point in marks(page, ".points_drawn")]
    assert_allclose(points, heads[["entropy", "kl"]], rtol=1e-5)
    assert chosen(page) == "{layer}.{head}".format(**heads.loc[heads.kl.idxmax()])


def test_a_historys_heads_are_explored_by_their_change(show, tmp_path):
    for step in (1, 5):
        tiny.save_fixed(tmp_path / f"trained/checkpoint-{step}", "bert", seed=step)
    history = cg.profile_checkpoints(
        tmp_path / "trained", tiny.TEXTS, figures="none", out=tmp_path / "run"
    )
    assert main(["plot", str(tmp_path / "run")]) == 0
    before, after = (history.at(step).heads[["entropy", "mean"]] for step in (1, 5))
    points = [(point["x"], point["y"]) for point in marks(show(tmp_path / "run"), ".points_drawn")]
    assert_allclose(points, after - before, rtol=1e-5)
