import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import curvgraph as cg
import tiny
from curvgraph.statistics.permutation import p_values

TEXTS = [
    " ".join(np.random.default_rng(k).choice(tiny.WORDS.split(), 8).tolist()) for k in range(24)
]


def run(model=None, data=TEXTS[:12], **options):
    options = {"processor": tiny.tokenizer(), "edges": "all", "examples": 0} | options
    return cg.profile(model or tiny.model("bert"), data, **options)


@pytest.fixture(scope="module")
def plain():
    return run(save_edges=True)


@pytest.fixture(scope="module")
def altered():
    """The last layer's first head attends uniformly, and nothing else changes."""
    model = tiny.model("bert")
    for parameter in model.encoder.layer[1].attention.self.query.parameters():
        parameter.data[:8] = 0
    return run(model, save_edges=True)


def test_a_run_against_itself_finds_nothing(plain):
    comparison = cg.compare(plain, plain)
    for table in (comparison.heads, comparison.layers):
        assert table[["difference", "ci_low", "ci_high", "wasserstein"]].eq(0).all(axis=None)
        assert table.p_adjusted.eq(1).all()
        assert not table.significant.any()


def test_inputs_are_paired_by_content_and_rounding_is_no_finding(plain):
    comparison = cg.compare(plain, run(data=TEXTS[:12][::-1], batch_size=1))
    assert comparison.run["paired"]
    assert_allclose(comparison.heads[["ci_low", "ci_high"]], 0, atol=1e-5)
    assert not comparison.heads.significant.any()


def test_the_changed_head_and_no_other_is_found(plain, altered):
    comparison = cg.compare(plain, altered)
    assert comparison.heads.significant.tolist() == [False, False, True, False]
    assert comparison.layers.significant.tolist() == [False, True]
    assert_allclose(
        comparison.heads.difference, altered.heads["mean"] - plain.heads["mean"], atol=1e-12
    )
    assert_allclose(comparison.layers.mean_a, plain.layers["mean"])
    changed_head = comparison.heads.iloc[2]
    assert 0 < changed_head.ci_low < changed_head.difference < changed_head.ci_high


def test_the_wasserstein_distance_is_that_of_the_edges(plain):
    other = run(data=TEXTS[12:], save_edges=True)
    comparison = cg.compare(plain, other)
    edges = [report.edges.groupby(["layer", "head"]).curvature for report in (plain, other)]
    expected = [
        stats.wasserstein_distance(edges_a, edges_b)
        for (_, edges_a), (_, edges_b) in zip(*edges, strict=True)
    ]
    assert_allclose(comparison.heads.wasserstein, expected, atol=1e-3)
    assert not comparison.run["paired"]
    assert "not paired" in comparison.run["notes"][0]


def test_models_of_different_shape_meet_by_relative_depth(plain):
    deep = run(tiny.model("bert", num_hidden_layers=4, num_attention_heads=4), layers=[0, 2, 3])
    comparison = cg.compare(plain, deep)
    assert comparison.heads.empty
    assert comparison.layers[["depth", "layer_a", "layer_b"]].to_numpy().tolist() == [
        [0.125, 0, 0],
        [0.625, 1, 2],
        [0.875, 1, 3],
    ]
    assert_allclose(comparison.layers.mean_b, deep.layers["mean"])
    assert cg.compare(plain, run(tiny.model("gpt2"))).layers["stack"][0] == "encoder and decoder"


def test_a_layer_is_compared_on_the_heads_that_both_runs_have(plain):
    comparison = cg.compare(plain, run(heads=1))
    assert comparison.heads["head"].tolist() == [1, 1]
    assert_allclose(comparison.layers.difference, 0, atol=1e-12)
    with pytest.raises(cg.CurvgraphError, match="in common"):
        cg.compare(run(heads=0), run(heads=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": cg.GraphSpec(length="hop", top_k=2)}, "length inverse against hop; top_k None"),
        ({"spec": cg.GraphSpec(drop_special=True)}, "drop_special False against True"),
        ({"edges": "geodesic"}, "edges all against geodesic"),
    ],
)
def test_different_specs_are_refused_by_name(plain, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.compare(plain, run(data=TEXTS[:1], **options))


def test_too_little_data_gives_no_finding(tmp_path):
    one_input = run(data=TEXTS[:1])
    edgeless = run(data={"input_ids": tiny.batch("bert")["input_ids"][:, :1]})
    for other in (one_input, edgeless):
        comparison = cg.compare(one_input, other)
        assert comparison.heads[["ci_low", "p_value"]].isna().all(axis=None)
        assert not comparison.heads.significant.any()
        assert any("too few" in note for note in comparison.run["notes"])
    assert (comparison.save(tmp_path) / "figures/heads.png").exists()


def test_a_comparison_comes_back_unchanged(plain, altered, tmp_path):
    comparison = cg.compare(plain, altered)
    loaded = cg.Comparison.load(comparison.save(tmp_path, figures="none"))
    assert loaded.run == comparison.run
    assert_frame_equal(loaded.heads, comparison.heads, check_exact=True)
    assert_frame_equal(loaded.layers, comparison.layers, check_exact=True)


@pytest.mark.parametrize("paired", [True, False])
def test_p_values_are_those_of_scipys_permutation_test(paired):
    a, b = np.random.default_rng(1).normal([[0], [0.8]], [[1], [1.5]], (2, 7))

    def absolute_t(first, second, axis):
        if paired:
            return np.abs(stats.ttest_rel(first, second, axis=axis).statistic)
        return np.abs(stats.ttest_ind(first, second, axis=axis, equal_var=False).statistic)

    expected = stats.permutation_test(
        (a, b),
        absolute_t,
        permutation_type="samples" if paired else "independent",
        alternative="greater",
    )
    sources = (np.arange(7),) * 2
    assert_allclose(
        p_values(a[:, None], b[:, None], sources, paired, 0), expected.pvalue, atol=0.015
    )


@pytest.mark.parametrize("paired", [True, False])
def test_the_correction_holds_the_chance_of_any_false_finding(paired, monkeypatch):
    monkeypatch.setattr("curvgraph.statistics.permutation.RESAMPLES", 199)
    rng = np.random.default_rng(0)
    sources = (np.arange(10),) * 2
    trials = [
        p_values(*rng.exponential(size=(2, 10, 40)), sources, paired, seed) for seed in range(1500)
    ]
    plain_rate, adjusted_rate = (np.array(trials).min(2) <= 0.05).mean(0)
    assert plain_rate > 0.7
    assert 0.03 < adjusted_rate < 0.07
