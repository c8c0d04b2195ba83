import networkx as nx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import chisquare

import curvgraph as cg
from maps import hard_maps, plain_maps, random_map, specs
from oracle import graph_and_measures, integer_curvature, pot_curvature


@given(plain_maps(), specs)
def test_agrees_with_pot(attention, spec):
    assert_allclose(cg.ollivier_ricci(attention, spec), pot_curvature(attention, spec), atol=1e-8)


@settings(max_examples=300)
@given(hard_maps(), specs)
def test_hard_maps_agree_with_integer_arithmetic(attention, spec):
    curvature = cg.ollivier_ricci(attention, spec)
    assert_allclose(curvature, integer_curvature(attention, spec), atol=1e-9, rtol=1e-10)
    assert not (curvature > 1).any()


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 3e-9, 1e-11]), st.integers(1, 4))
def test_a_close_pair_that_hangs_from_a_long_edge_keeps_its_precision(seed, leak, others):
    attention = np.full((2 + others, 2 + others), leak)
    attention[:2, :2] = random_map(2, seed, 0.5)
    attention[2:, 2:] = random_map(others, seed, 0.5)
    attention *= np.random.default_rng(seed).uniform(1, 2, attention.shape)
    spec = cg.GraphSpec(min_weight=1e-12)
    curvature = cg.ollivier_ricci(attention, spec)
    assert_allclose(curvature, integer_curvature(attention, spec), atol=1e-10, rtol=1e-10)


def test_long_runs_of_warm_starts_agree_with_pot():
    places = np.arange(70)
    attention = random_map(70) * softmax(-abs(places[:, None] - places) / 3, axis=1)
    assert_allclose(cg.ollivier_ricci(attention), pot_curvature(attention), atol=1e-8)


@given(plain_maps(causal=False))
def test_equal_rows_give_one(attention):
    attention[1] = attention[0]
    assert abs(cg.ollivier_ricci(attention)[0, 1] - 1) < 1e-6


@given(plain_maps(), specs, st.randoms())
def test_permuting_tokens_permutes_curvature(attention, spec, random):
    order = random.sample(range(len(attention)), len(attention))
    rows_and_columns = np.ix_(order, order)
    permuted = cg.ollivier_ricci(attention[rows_and_columns], spec)
    assert_allclose(permuted, cg.ollivier_ricci(attention, spec)[rows_and_columns], atol=1e-9)


@given(plain_maps(causal=False))
def test_hops_on_a_complete_graph_give_one_minus_total_variation(attention):
    expected = 1 - abs(attention[:, None] - attention).sum(-1) / 2
    np.fill_diagonal(expected, np.nan)
    curvature = cg.ollivier_ricci(attention, cg.GraphSpec(length="hop", min_weight=0))
    assert_allclose(curvature, expected, atol=1e-10)


@given(plain_maps())
def test_geodesic_edges_are_shortest_paths_and_hold_the_minimum(attention):
    everything, geodesic = (
        cg.ollivier_ricci(attention, edges=edges) for edges in ("all", "geodesic")
    )
    graph, _ = graph_and_measures(attention, cg.GraphSpec())
    lengths = nx.to_numpy_array(graph, nonedge=np.nan)
    assert_array_equal(~np.isnan(geodesic), lengths <= nx.floyd_warshall_numpy(graph))
    assert_allclose(np.nanmin(geodesic), np.nanmin(everything), atol=1e-9)


@given(plain_maps(causal=False))
def test_the_minimum_bounds_the_second_eigenvalue(attention):
    _, measures = graph_and_measures(attention, cg.GraphSpec())
    second_eigenvalue = np.sort(abs(np.linalg.eigvals(measures)))[-2]
    assert second_eigenvalue <= 1 - np.nanmin(cg.ollivier_ricci(attention)) + 1e-9


@given(plain_maps(), st.integers(1, 40), st.integers(0, 2**70))
def test_drawn_edges_have_their_exact_values(attention, count, seed):
    everything = cg.ollivier_ricci(attention)
    drawn = cg.ollivier_ricci(attention, edges=count, seed=seed)
    is_drawn = ~np.isnan(drawn)
    assert is_drawn.sum() == min(2 * count, (~np.isnan(everything)).sum())
    assert_allclose(drawn[is_drawn], everything[is_drawn], atol=1e-9)


def test_edges_are_drawn_uniformly_and_anew_for_each_map_and_seed():
    stack = np.broadcast_to(random_map(8), (1000, 8, 8))
    drawn = ~np.isnan(cg.ollivier_ricci(stack, edges=3))
    assert chisquare(drawn.sum(0)[np.triu_indices(8, 1)]).pvalue > 0.001
    assert (drawn[0] != ~np.isnan(cg.ollivier_ricci(stack[0], edges=3, seed=1))).any()


def test_losing_an_edge_that_was_not_drawn_leaves_the_draw_alone():
    attention = random_map(20)
    before = np.isnan(cg.ollivier_ricci(attention, edges=10))
    i, j = np.argwhere(np.triu(before, 1))[0]
    attention[i, j] = attention[j, i] = 0
    assert_array_equal(np.isnan(cg.ollivier_ricci(attention, edges=10)), before)
