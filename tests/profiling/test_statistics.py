import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import entr

import curvgraph as cg
import tiny
from curvgraph.attention.maps import AttentionMap
from curvgraph.contents import Segments
from curvgraph.measures.built_in import attention_variance
from curvgraph.measures.registry import MEASURES
from curvgraph.profiling import node_maps, node_masks, pooling
from curvgraph.profiling.head_results import Nodes
from curvgraph.profiling.pooling import equally_weighted
from maps import plain_maps


def pooled(parts):
    """Pool inputs, each given as the curvatures of its edges, and each from its own source."""
    return pooling.pooled(
        lambda: (
            (k, edges.sum() / max(len(edges), 1), equally_weighted(edges))
            for k, edges in enumerate(parts)
        )
    )


@given(st.lists(st.lists(st.integers(-20, 10), max_size=4), min_size=1, max_size=5).filter(any))
def test_every_input_weighs_the_same(inputs):
    parts = [np.array(values) / 10 for values in inputs]
    actual, _ = pooled(parts)
    # Repeating each input's edges up to a common count gives plain statistics the same weights.
    repeated = np.concatenate([np.repeat(part, 12 // len(part)) for part in parts if len(part)])
    levels = np.quantile(repeated, [0.25, 0.5, 0.75], method="averaged_inverted_cdf")
    expected = dict(zip(["q25", "median", "q75"], levels, strict=True))
    expected |= {
        "mean": repeated.mean(),
        "std": repeated.std(),
        "min": repeated.min(),
        "max": repeated.max(),
    }
    expected |= {"frac_negative": (repeated < 0).mean(), "n_edges": sum(map(len, parts))}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("spread", [1e-12, 1e-4, 1, 1e3])
def test_quantiles_are_exact_when_many_edges_share_a_bin(spread, monkeypatch):
    monkeypatch.setattr(pooling, "_EDGES_AT_ONCE", 3000)
    edges = 1 - spread * np.random.default_rng(0).gamma(2, size=(100, 400))
    columns, slices = pooled(edges)
    levels = np.quantile(edges, [0.05, 0.25, 0.5, 0.75, 0.95], method="averaged_inverted_cdf")
    assert_allclose(
        [columns[name] for name in ("q05", "q25", "median", "q75", "q95")], levels, rtol=1e-15
    )
    assert_allclose(
        1 - slices, 1 - np.sort(edges, None).reshape(200, -1).mean(1), rtol=5e-4, atol=1e-9
    )
    assert slices.mean() == pytest.approx(columns["mean"], rel=1e-9)


def test_one_input_has_no_interval_however_many_edges():
    columns, _ = pooled([np.linspace(0, 1, 500)])
    assert "ci_low" not in columns


def measured(maps, allowed, queries=True):
    """Return the measures that need only sums, for maps of shape (heads, n, n)."""
    n = len(allowed)
    tokens = np.arange(n)
    ends = np.array([np.ones(n, bool) & queries, np.ones(n, bool)])
    nodes = Nodes(
        columns=tokens,
        positions=tokens,
        labels=tokens,
        segments=Segments.of([""] * n),
        ends=ends,
        answering=tokens < 0,
        is_real=np.ones((1, n), bool),
        looks_ahead=True,
        grid=None,
        cells=None,
        patch_places=np.full((1, n, 2), -1),
    )
    layer = AttentionMap(
        stack="",
        layer=0,
        module="",
        probabilities=torch.tensor(maps[None]),
        allowed=torch.tensor(allowed[None] > 0),
    )
    mask = node_masks.NodeMask(layer._visibility, slice(1), nodes, layer._dtype)
    sums = node_maps.read_maps(layer, mask, list(range(len(maps))), 0).sums
    return {
        name: measure.function(sums)[:, 0]
        for name, measure in MEASURES.items()
        if measure.needs == ("sums",) and name != "max_logit"
    }


@given(plain_maps(), st.integers(1, 200), st.randoms())
def test_sums_in_blocks_give_the_measures_of_the_definition(attention, at_once, random):
    allowed = attention > 0
    n = len(attention)
    queries = np.isin(np.arange(n), random.sample(range(n), random.randint(1, n)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(node_masks, "ENTRIES_AT_ONCE", at_once)
        actual = measured(attention[None], allowed, queries)
    rows = attention / attention.sum(1, keepdims=True)
    expected = {
        "entropy": entr(rows[queries]).sum(1).mean(),
        "sink_mass": rows[queries].mean(0).max(),
        "log_self_attention": np.log(rows.diagonal()[queries]).mean(),
    }
    for axis in ("total", "queries"):
        expected[f"variance_{axis}"] = attention_variance(
            rows, 1.0 * allowed * queries[:, None], axis
        )
    assert {name: per_head[0] for name, per_head in actual.items()} == pytest.approx(
        expected, abs=1e-12
    )


@pytest.mark.parametrize("mass", [1e-10, 1e-25, 1e-42])
def test_rows_that_keep_hardly_any_mass_are_renormalised(mass):
    actual = measured(np.full((1, 4, 4), mass, "f4"), np.ones((4, 4), bool))
    assert (actual["entropy"], actual["sink_mass"]) == (
        pytest.approx(np.log(4), 1e-5),
        pytest.approx(0.25),
    )


def test_concentration_of_a_sink_and_of_the_identity():
    rows = np.array([np.eye(4)[[0] * 4], np.eye(4), np.full((4, 4), 0.25)])
    allowed = np.ones((4, 4))
    assert_allclose(measured(rows, allowed)["entropy"], [0, 0, np.log(4)], atol=1e-15)
    assert_allclose(measured(rows, allowed)["sink_mass"], [1, 0.25, 0.25])
    assert_allclose(attention_variance(rows, allowed, "total"), [0.75, 0.75, 0], atol=1e-15)
    assert_allclose(attention_variance(rows, allowed, "queries"), [0, 0.75, 0])


def test_variance_under_a_causal_mask():
    # Query 1 departs from uniform by (-1/2, 1/2); column 0 shares -1/4 and column 1 all of its 1/2.
    assert attention_variance(np.eye(2), np.tri(2), "total") == pytest.approx(1 / 4)
    assert attention_variance(np.eye(2), np.tri(2), "queries") == pytest.approx(1 / 16)


def test_the_tables_agree_with_each_other():
    report = cg.profile(tiny.model("bert"), save_edges=True, **tiny.data("bert"))
    per_input = report.edges.groupby(["input", "layer", "head"]).curvature
    assert_allclose(report.samples["mean"], per_input.mean())
    assert_allclose(report.samples.n_edges, per_input.size())
    averaged = [
        "mean",
        "frac_negative",
        "entropy",
        "variance_total",
        "variance_queries",
        "sink_mass",
    ]
    assert_allclose(
        report.heads[averaged], report.samples.groupby(["layer", "head"])[averaged].mean()
    )
    assert_allclose(report.layers[averaged], report.heads.groupby("layer")[averaged].mean())
    assert (report.heads.ci_low < report.heads["mean"]).all()
    assert (report.heads["mean"] < report.heads.ci_high).all()
