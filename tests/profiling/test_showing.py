import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from curvgraph.profiling.explorer import extreme_samples
from curvgraph.runs.tables import LongTable
from curvgraph_cli.main import main

TEXTS = [*tiny.TEXTS, "", "a cat slept quickly", "the mat and the bridge", "dog dog dog dog"]


def saved_views(folder):
    """Return each example's views, by layer and head."""
    return {
        example["input"]: {(view["layer"], view["head"]): view for view in example["heads"]}
        for example in json.loads((folder / "examples.json").read_text())
    }


def profiled(folder, model, data=TEXTS, **options):
    return cg.profile(model, data, out=folder, **{"figures": "none"} | options)


def test_a_chosen_input_is_shown_as_if_it_were_among_the_first(bert_folder, tmp_path):
    chosen = profiled(tmp_path / "chosen", bert_folder, examples=1, show="4,6")
    every = profiled(tmp_path / "every", bert_folder, examples=7)
    assert chosen.samples.equals(every.samples)
    assert list(saved_views(tmp_path / "chosen")) == [4, 6, 0]
    for head, view in saved_views(tmp_path / "chosen")[6].items():
        assert_allclose(
            view["curvature"], saved_views(tmp_path / "every")[6][head]["curvature"], atol=2e-3
        )


@pytest.mark.parametrize(("extremes", "count"), [("all", 4), ("1.0", 1)])
def test_each_head_is_shown_where_it_is_most_and_least_curved(
    bert_folder, tmp_path, extremes, count
):
    samples = profiled(tmp_path, bert_folder, examples=0, extremes=extremes).samples
    by_head = samples.query("@count == 4 or (layer == 1 and head == 0)").groupby(["layer", "head"])
    extreme_rows = samples.loc[[*by_head["mean"].idxmin(), *by_head["mean"].idxmax()]]
    actual = [
        (position, *head) for position, views in saved_views(tmp_path).items() for head in views
    ]
    assert len(actual) == 2 * count
    assert set(actual) == set(
        zip(extreme_rows.input, extreme_rows.layer, extreme_rows["head"], strict=True)
    )


def test_a_finished_run_gains_examples_and_loses_nothing(bert_folder, tmp_path):
    data = tmp_path / "texts.txt"
    data.write_text("\n".join(filter(None, TEXTS)))
    command = f"profile {bert_folder} --data {data} --out {tmp_path}/run --layers 1".split()
    assert main([*command, "--figures", "none"]) == 0
    tables = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.csv")}
    assert main([*command, "--resume", "--show", "5", "--extremes", "1.1"]) == 0
    assert {path: path.read_bytes() for path in tables} == tables
    after = saved_views(tmp_path / "run")
    assert next(iter(after)) == 5
    assert [len(after[position]) for position in (0, 1, 2, 5)] == [2] * 4
    assert "dog dog dog dog" in (tmp_path / "run/report.html").read_text("utf-8")


class Stream:
    """An iterable that yields the next of its `passes` each time that it is read."""

    def __init__(self, *passes):
        self.passes = list(passes)

    def __iter__(self):
        yield from self.passes.pop(0)


@pytest.mark.parametrize("kind", ["ready batches", "stream", "answers"])
def test_any_data_that_can_be_read_again_is_shown(kind):
    data = {"ready batches": [tiny.batch("llama")], "stream": Stream(TEXTS, TEXTS)}.get(kind, TEXTS)
    options = {"generate": 2} if kind == "answers" else {}
    report = cg.profile(
        tiny.language_model(), data, processor=tiny.tokenizer(), examples=0, show=1, **options
    )
    labels = [label.get_text() for label in report.plot_graph(0, 0).axes[0].get_xticklabels()]
    assert labels[1:4] == ["a", "dog", "ran"]
    assert len(labels) == report.samples.query("input == 1").n_tokens.iloc[0]


def test_data_that_has_changed_is_not_shown_in_its_place(bert_folder, tmp_path):
    with pytest.raises(cg.CurvgraphError, match="input 1 has changed"):
        profiled(tmp_path, bert_folder, Stream(TEXTS, [TEXTS[0], "a cat"]), show=1)
    assert len(cg.Report.load(tmp_path).inputs) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"show": 7}, "show is 7: no input of that number"),
        ({"show": "0-6", "limit": 2}, "no input of that number"),
        ({"show": "all"}, "give numbers"),
        ({"show": "0-99999999999"}, "give numbers"),
        ({"extremes": "2.0"}, "no head 2.0"),
        ({"extremes": "1.0", "layers": 0}, "within --layers"),
        ({"show": 0, "data": iter(TEXTS)}, "give a list"),
    ],
)
def test_what_cannot_be_shown_is_refused_before_the_run(bert_folder, tmp_path, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        profiled(tmp_path / "run", bert_folder, **options)
    assert not list(tmp_path.rglob("*.json"))


def test_a_skipped_input_is_refused_and_the_run_is_kept(bert_folder, tmp_path):
    with pytest.raises(cg.CurvgraphError, match="show is 3"):
        profiled(tmp_path, bert_folder, show=3)
    assert len(cg.Report.load(tmp_path).inputs) == 6


def test_a_comparison_pairs_examples_by_their_content(bert_folder, tmp_path):
    first = cg.profile(bert_folder, tiny.TEXTS, examples=2)
    second = cg.profile(bert_folder, tiny.TEXTS[::-1], examples=0, show="0,2", layers=1)
    folder = cg.compare(first, second).save(tmp_path, figures="none")
    [pair] = json.loads((folder / "examples.json").read_text())
    assert [(pair[side]["input"], len(pair[side]["heads"])) for side in "ab"] == [(0, 2), (2, 2)]


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.floats(-2, 1) | st.none())), min_size=1))
def test_extremes_do_not_depend_on_how_the_samples_are_cut(pieces):
    numbers = iter(range(10**6))
    tables = [
        pd.DataFrame(
            [(next(numbers), "encoder", 0, head, mean) for head, mean in piece],
            columns=["input", "stack", "layer", "head", "mean"],
        ).astype({"input": int, "layer": int, "head": int, "mean": float})
        for piece in pieces
    ]
    extremes = extreme_samples(LongTable(0, lambda: tables), 2)
    for head, rows in pd.concat(tables).dropna().groupby("head"):
        means = sorted(rows["mean"])
        assert extremes[extremes["head"] == head]["mean"].tolist() == means[:2] + means[2:][-2:]


def test_models_with_one_stack_alike_are_compared_on_that_stacks_graphs(tmp_path):
    models = (tiny.model("t5", num_decoder_layers=count) for count in (1, 2))
    change = cg.compare(
        *(cg.profile(model, TEXTS[:1], processor=tiny.tokenizer()) for model in models)
    )
    assert {view["stack"] for view in change._examples[0]["b"]["heads"]} == {"encoder"}
    assert list(change._page().explorer().data(10**6)["examples"][0]["views"]) != []
