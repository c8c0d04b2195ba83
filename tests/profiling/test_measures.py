"""A measure that a user registers shows up wherever the built-in ones do."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.profiling.journal import JournalWriter
from curvgraph_cli.main import main
from maps import mean_forman
from release import programs

FORMAT_1 = Path(__file__).parents[1] / "reporting/format-1"
LABEL = "<b>Own $x$"
MEASURES_FILE = """
import curvgraph as cg

@cg.register_measure("where", label="Attention to itself")  # a word of SQL
def order(attention):
    return attention.diagonal().mean()
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def register_diagonal(name="diagonal", **options):
    cg.register_measure(name, label=LABEL, **options)(lambda attention: attention.diagonal().mean())


def profile(family="bert", **options):
    return cg.profile(tiny.model(family), **tiny.data(family) | options)


def maps_of(family, **options):
    model = tiny.model(family)
    maps = []
    with torch.no_grad(), cg.capture(model, maps.append, **options):
        model(**tiny.batch(family, tiny.TEXTS[:1]))
    return maps


@pytest.mark.parametrize("pool", ["mean", "median", "min", "max", "sum"])
def test_it_is_measured_on_each_map_and_pooled_as_it_declares(pool):
    register_diagonal("n_layer", pool=pool)
    report = profile()
    expected = [
        attention.probabilities[0].diagonal(0, 1, 2).mean(-1) for attention in maps_of("bert")
    ]
    assert_allclose(report.samples.query("input == 0").n_layer, torch.cat(expected), atol=1e-6)
    for table, keys in ((report.heads, ["layer", "head"]), (report.layers, "layer")):
        assert_allclose(table.n_layer, report.samples.groupby(keys).n_layer.agg(pool))


def test_windows_are_pooled_too():
    register_diagonal(pool="max")
    expected = maps_of("swin")[0].probabilities.diagonal(0, 2, 3).mean(-1).amax(0)
    assert_allclose(profile("swin").samples.diagonal[:2], expected, atol=1e-6)


def test_it_gets_the_mask_and_the_edges_in_the_order_that_it_asks_for():
    cg.register_measure("lowest", needs="edges", pool="min")(lambda edges: edges.curvature.min())
    cg.register_measure("unseen", needs=["mask", "map"])(
        lambda mask, attention: attention[~mask].size
    )
    report = profile("gpt2")
    assert report.heads.lowest.tolist() == report.heads["min"].tolist()
    n = report.samples.n_tokens
    assert report.samples.unseen.tolist() == (n * (n - 1) / 2).tolist()
    assert profile(data={"input_ids": torch.tensor([[5]])}).heads.lowest.isna().all()


@pytest.mark.parametrize("attention", [None, "temperature"])
def test_the_values_are_those_that_the_map_averages(attention):
    @cg.register_measure("output", needs=["map", "values"])
    def output(head_map, values):
        return np.linalg.norm(head_map @ values)

    model = tiny.model("bert")
    outputs = []
    module = model.encoder.layer[1].attention.self
    with module.register_forward_hook(lambda _, __, returned: outputs.append(returned[0])):
        model(**tiny.batch("bert", tiny.TEXTS[1:2]))
    expected = outputs[0][0].detach().unflatten(-1, (2, -1)).norm(dim=(0, 2))
    samples = profile(attention=attention).samples.query("input == 1 and layer == 1")
    assert_allclose(samples.output, expected, rtol=1e-5)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_has_values_and_they_change_no_other_number(family):
    plain = profile(family, edges=4, examples=0).samples
    cg.register_measure("rows", needs="values")(len)
    samples = profile(family, edges=4, examples=0).samples
    assert samples.rows.tolist() == samples.n_tokens.tolist()
    assert_frame_equal(samples.drop(columns="rows"), plain, check_exact=True)


def test_values_that_cannot_be_seen_leave_the_column_empty_with_a_note(monkeypatch):
    monkeypatch.setattr("curvgraph.attention.stages.PRODUCTS", ())
    cg.register_measure("rows", needs="values")(len)
    report = cg.profile(tiny.model("bert", attention="eager"), **tiny.data("bert"))
    assert report.heads.rows.isna().all()
    assert report.heads["mean"].notna().all()
    assert any("rows has no value" in note for note in report.run["notes"])


def svg_text(result, kind):
    return result.plot(kind).encoded("svg").decode().replace("&lt;", "<").replace("&gt;", ">")


def test_a_stored_run_opens_draws_and_compares_without_the_code(capsys):
    register_diagonal()
    reports = [profile(data=programs.TEXTS, attention=variant) for variant in (None, "twicing")]
    for report, name in zip(reports, "ab", strict=True):
        report.save(name, figures="none")
    cg.unregister_measure("diagonal")
    assert "diagonal" not in profile().heads
    assert_frame_equal(cg.Report.load("a").samples, reports[0].samples, check_exact=True)
    assert LABEL in svg_text(cg.Report.load("a"), "concentration")

    assert main("compare a b --out change --figures none".split()) == 0
    assert " diagonal " in capsys.readouterr().out
    change = cg.Comparison.load("change")
    for name in ("diagonal", "entropy"):
        difference = reports[1].heads[name] - reports[0].heads[name]
        assert_allclose(change.heads[f"{name}_difference"], difference, atol=1e-12)
    assert change.layers.diagonal_p_adjusted[0] == 1  # Twicing leaves the first layer's map alone.
    assert change.layers.diagonal_ci_low[1] < change.layers.diagonal_ci_high[1]
    assert LABEL in svg_text(change, "measures")
    assert "diagonal_a" not in cg.compare("a", profile(data=programs.TEXTS)).heads


@pytest.mark.parametrize("kind", ["profile", "history", "finetuning"])
def test_the_commands_take_a_file_of_measures(kind, capsys):
    programs.write_inputs()
    Path("own.py").write_text(MEASURES_FILE)
    assert main([*programs.COMMANDS[kind].split(), "--measures", "own.py", "--out", "run"]) == 0
    if kind == "finetuning":
        assert cg.FineTuning.load("run").change.heads.where_difference.notna().all()
        return
    assert " where" in capsys.readouterr().out
    assert pd.read_csv("run/heads.csv")["where"].between(0, 1).all()
    if kind == "history":
        assert "Attention to itself" in svg_text(cg.History.load("run"), "measures")


def test_a_resumed_run_keeps_the_measures_that_it_began_with(monkeypatch, caplog):
    original_add = JournalWriter.add

    def add(self, result, turn):
        if result.input == 2:
            raise KeyboardInterrupt
        original_add(self, result, turn)

    register_diagonal()
    unbroken = profile(batch_size=1)
    options = {"batch_size": 1, "out": "run", "figures": "none", "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(JournalWriter, "add", add)
        with pytest.raises(KeyboardInterrupt):
            profile(**options)
    cg.unregister_measure("diagonal")
    with pytest.raises(cg.CurvgraphError, match="began with the measure diagonal"):
        profile(**options)
    register_diagonal()
    register_diagonal("later")
    resumed = profile(**options)
    assert "began without later" in caplog.text
    assert resumed.heads.later.isna().all()
    assert_frame_equal(resumed.heads.drop(columns="later"), unbroken.heads)


@pytest.mark.parametrize(
    ("kind", "result", "columns"),
    [
        ("profile", cg.Report, ["diagonal"]),
        ("history", cg.History, ["diagonal"]),
        ("comparison", cg.Comparison, ["diagonal_difference", "entropy_difference"]),
    ],
)
def test_a_stored_run_that_lacks_a_newer_column_loads_with_it_empty(kind, result, columns):
    register_diagonal()
    stored = result.load(FORMAT_1 / kind)
    assert stored.heads[columns].isna().all(axis=None)
    heads_on_disk = pd.read_csv(FORMAT_1 / kind / "heads.csv")
    assert_frame_equal(stored.heads[heads_on_disk.columns], heads_on_disk, check_dtype=False)
    assert result.load(stored.save("copy")).heads.equals(stored.heads)


def test_a_column_that_the_run_did_write_may_not_be_missing():
    profile().save("run", figures="none")
    pd.read_csv("run/heads.csv").drop(columns="entropy").to_csv("heads.csv", index=False)
    shutil.move("heads.csv", "run/heads.csv")
    with pytest.raises(cg.CurvgraphError, match="lacks the column entropy"):
        cg.Report.load("run")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda attention: attention, "own failed"),
        (lambda attention: None, "own failed"),
        (lambda attention: np.inf, "return NaN for no value"),
        (lambda attention: attention.fill(0), "read-only"),
    ],
)
def test_a_faulty_measure_stops_the_run(function, message):
    cg.register_measure("own")(function)
    with pytest.raises(cg.CurvgraphError, match=message):
        profile()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": name}, "choose another") for name in ("entropy", "mean", "head", "sizes")),
        *(({"name": name}, "lowercase") for name in ("A", "=a", "a b", len)),
        ({"needs": "keys"}, "choose from map"),
        ({"pool": "mode"}, "choose from mean"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.register_measure(**{"name": "own"} | options)


def test_a_built_in_measure_stays():
    with pytest.raises(cg.CurvgraphError, match="that you have registered"):
        cg.unregister_measure("entropy")


@pytest.mark.parametrize(
    ("attention", "expected"),
    [
        (np.ones((20, 20)), 6 - 2 * 20),
        (np.eye(20)[[0] * 20], 4 - 20),
        (np.roll(np.eye(20), 1, 0), 0),
        (np.eye(3), np.nan),
    ],
    ids=["uniform", "sink", "ring", "no-edges"],
)
def test_known_forman_curvatures(attention, expected):
    actual = mean_forman(attention.astype("f4"), np.ones((2, len(attention)), bool))
    assert_allclose(actual, expected, atol=1e-12)


def forman_by_definition(attention, ends):
    rows = attention.astype(float) / attention.sum(1, keepdims=True, dtype=float)
    weights = (rows + rows.T) / 2
    weights *= (weights > 1e-9) & ~np.eye(len(rows), dtype=bool)
    i, j = np.nonzero(weights * np.outer(*ends) + weights * np.outer(*ends).T)
    at_ends = [np.sqrt(weights[end] / weights[i, j, None]).sum(1) - 1 for end in (i, j)]
    return np.average(2 - sum(at_ends), weights=weights[i, j]) if len(i) else np.nan


@given(st.integers(1, 30), st.sampled_from([1, 30]), st.floats(0, 1), st.integers(0, 999))
def test_forman_curvature_is_that_of_the_definition(n, sharpness, share, seed):
    rng = np.random.default_rng(seed)
    attention = rng.random((2, n, n), "f4") ** sharpness + 1e-30
    ends = rng.random((2, n)) <= share
    assert_allclose(
        [mean_forman(head_map, ends) for head_map in attention],
        [forman_by_definition(head_map, ends) for head_map in attention],
    )


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_profile_takes_forman_curvature_on_the_default_graph(family):
    maps = torch.cat([attention.probabilities[0] for attention in maps_of(family)]).numpy()
    expected = [forman_by_definition(head_map, np.ones((2, len(head_map)))) for head_map in maps]
    samples = profile(family, spec=cg.GraphSpec(length="hop", top_k=2)).samples.query("input == 0")
    assert_allclose(samples.forman, expected, rtol=1e-4)
