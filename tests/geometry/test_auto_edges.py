import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import curvgraph as cg
from curvgraph.geometry import strata
from curvgraph.geometry.curvature import map_curvature
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.sampling import MaskedEdges, choose_pairs, edges_between, priorities
from maps import hard_maps, plain_maps, random_map, specs

N = 64
DRAWS = 300


def head(kind):
    """Return a map with the structure of a trained head, and the head's value vectors."""
    rng = np.random.default_rng(0)
    places = np.arange(N)
    logits = rng.normal(size=(N, 4)) @ rng.normal(size=(4, N)) / 2 + rng.normal(size=(N, N)) / 2
    if kind != "diffuse":
        logits -= np.minimum(abs(places[:, None] - places), 12) / 3
    if kind == "causal sink":
        logits[:, 0] += rng.normal(5, 1, N)
        logits[places[:, None] < places] = -np.inf
    return softmax(logits, axis=1).astype("f4"), rng.normal(size=(N, 8)) * rng.gamma(4, size=(N, 1))


@given(plain_maps() | hard_maps(), specs)
def test_the_bounds_hold(attention, spec):
    graph = build_graph(attention, spec)
    pairs = choose_pairs(graph.is_edge, "all", (0,))
    if len(pairs) > 0:
        lower, upper, _ = graph.bounds(pairs).T
        cost = 1 - cg.ollivier_ricci(attention, spec)[*pairs.T]
        assert (lower <= cost * (1 + 1e-6) + 1e-3).all()  # Lengths of 1e12 leave three digits.
        assert (cost <= upper * (1 + 1e-6) + 1e-3).all()


@given(plain_maps(), st.integers(1, 12))
def test_the_bounds_hold_in_value_space(attention, size):
    values = np.random.default_rng(0).normal(size=(len(attention), size))
    spec = cg.GraphSpec(length="values")
    graph = build_graph(attention, spec, values)
    pairs = choose_pairs(graph.is_edge, "all", (0,))
    lower, upper = graph.bounds(pairs).T
    cost = 1 - cg.ollivier_ricci(attention, spec, values=values)[*pairs.T]
    assert (lower <= cost + 1e-9).all()
    assert (cost <= upper + 1e-9).all()


@pytest.mark.parametrize("segment", [False, True])
@pytest.mark.parametrize("bounds", ["paths", "landmarks", "values"])
@pytest.mark.parametrize("kind", ["diffuse", "local", "causal sink"])
def test_the_mean_beats_128_uniform_edges_and_the_edges_are_a_fair_sample(
    kind, bounds, segment, monkeypatch
):
    if bounds == "landmarks":
        monkeypatch.setattr("curvgraph.geometry.graph._MOST_TOKENS_WITHOUT_LANDMARKS", 0)
    length = "values" if bounds == "values" else "inverse"
    attention, values = head(kind)
    spec = cg.GraphSpec(length=length)
    kappa = cg.ollivier_ricci(attention, spec, values=values if length == "values" else None)
    graph = build_graph(attention, spec, values)
    is_late = np.arange(N) >= 48
    ends = np.array([is_late, ~is_late]) if segment else np.ones((2, N), bool)
    candidates = edges_between(graph.is_edge, ends)

    def mean(pairs):
        lengths = graph.distances[*pairs.T] if length == "values" else None
        return np.average(kappa[*pairs.T], weights=lengths)

    all_pairs = choose_pairs(candidates, "all", (0,))
    truth = mean(all_pairs)
    samples = [strata.stratify(graph, MaskedEdges(candidates, (seed,))) for seed in range(DRAWS)]
    errors = np.array([sample.mean(kappa[*sample.pairs.T]) for sample in samples]) - truth
    uniform_errors = (
        np.array([mean(choose_pairs(candidates, 128, (seed,))) for seed in range(DRAWS)]) - truth
    )
    assert (errors**2).mean() < (uniform_errors**2).mean()
    assert abs(errors.mean()) < 0.003
    solved = np.concatenate([kappa[*sample.pairs.T] for sample in samples])
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    shares_below = (solved[:, None] <= np.quantile(kappa[*all_pairs.T], levels)).mean(0)
    assert_allclose(shares_below, levels, atol=0.015)


@pytest.mark.parametrize("length", ["inverse", "log", "hop", "values"])
def test_every_chosen_edge_is_exact(length):
    attention, values = head("local")
    spec = cg.GraphSpec(length=length)
    options = {"values": values if length == "values" else None}
    few = cg.ollivier_ricci(attention, spec, edges="auto", **options)
    assert (~np.isnan(few)).sum() == 2 * strata.STRATA[length]
    whole = cg.ollivier_ricci(attention, spec, **options)
    assert_allclose(few[~np.isnan(few)], whole[~np.isnan(few)], atol=1e-9)


def test_a_small_map_has_all_its_edges_solved():
    attention = random_map(23)
    assert_array_equal(cg.ollivier_ricci(attention, edges="auto"), cg.ollivier_ricci(attention))


@pytest.mark.parametrize(
    "attention", [np.ones((40, 40)), np.kron(np.eye(4), np.ones((15, 15))), np.eye(300)[[0] * 300]]
)
def test_bounds_without_any_spread_give_the_plain_mean(attention):
    edges, mean = map_curvature(build_graph(attention, cg.GraphSpec()), "auto", (0,))
    assert_allclose([*edges.curvature, mean], 1, atol=1e-12)


@given(st.integers(0, 10**6))
def test_the_regression_is_ridge_regression(seed):
    rng = np.random.default_rng(seed)
    predictors = rng.random((16, 3))
    costs = rng.random(16)
    expected, mix = rng.random((2, 3))
    centred = predictors - predictors.mean(0)
    ridge = np.sqrt(strata._RIDGE * ((centred @ mix) ** 2).sum()) * np.eye(3)
    targets = np.r_[costs - costs.mean(), ridge @ mix]
    slopes = np.linalg.lstsq(np.vstack([centred, ridge]), targets, rcond=None)[0]
    mean_curvature = strata.Strata(None, np.ones(16), predictors, expected, mix).mean(1 - costs)
    assert 1 - mean_curvature == pytest.approx(
        costs.mean() + slopes @ (expected - predictors.mean(0))
    )


@given(st.integers(0, 70), st.integers(1, 3000), st.floats(0, 1), st.booleans())
def test_a_draw_takes_the_pairs_of_lowest_priority(n, count, density, is_directed):
    upper = np.triu(np.random.default_rng(n).random((n, n)) < density, 1)
    mask = upper.T.copy() if is_directed else upper | upper.T
    pairs = np.argwhere(mask if is_directed else upper)
    lowest = np.argsort(priorities((pairs[:, 0] << 32) + pairs[:, 1], (5, 1)))[:count]
    assert_array_equal(choose_pairs(mask, count, (5, 1), is_directed), pairs[np.sort(lowest)])
