import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import shortest_path

import curvgraph as cg
from curvgraph.geometry.curvature import map_curvature
from curvgraph.geometry.graph import build_graph, length_of
from curvgraph.geometry.neighbourhoods import NearAndFar, strongest_curvatures
from curvgraph.geometry.solver import transport
from maps import hard_maps, plain_maps, random_map, specs
from oracle import graph_and_measures


def solve_all(attention, spec, **options):
    graph = build_graph(attention, spec)
    pairs = np.argwhere(np.triu(graph.is_edge))
    graph.prepare(pairs, **options)
    return pairs, graph.solve(pairs, **options)


def lengths_and_measures(attention, spec):
    graph, measures = graph_and_measures(attention, spec)
    return nx.to_numpy_array(graph, nonedge=np.inf), measures


@given(plain_maps() | hard_maps(), specs)
def test_flows_and_potentials_prove_the_cost(attention, spec):
    lengths, measures = lengths_and_measures(attention, spec)
    pairs, plans = solve_all(attention, spec, plans=True)
    for (i, j), cost, distance, potential, parent, flow in zip(pairs, *plans, strict=True):
        supply = measures[i] - measures[j]
        child = np.flatnonzero(parent >= 0)
        received = np.bincount(parent[child], flow[child], len(supply))
        assert_allclose(flow - received, supply, atol=1e-14)
        assert (
            abs(potential[:, None] - potential) <= lengths * (1 + 1e-10) + 1e-14 * abs(potential)
        ).all()
        primal = abs(flow[child]) @ lengths[child, parent[child]]
        assert_allclose([primal, supply @ potential], cost, atol=1e-9 * distance)


def test_an_unfinished_solve_is_redone_by_pot_or_refused(monkeypatch):
    attention = random_map(10)
    expected = cg.ollivier_ricci(attention)
    monkeypatch.setattr(transport, "ROUGH_PIVOTS_PER_NODE", 0)
    assert_allclose(cg.ollivier_ricci(attention), expected, atol=1e-10)
    monkeypatch.setattr(transport, "PIVOTS_PER_NODE", 0)
    assert_allclose(cg.ollivier_ricci(attention), expected, atol=1e-10)
    with pytest.raises(cg.CurvgraphError, match="did not converge"):
        solve_all(attention, cg.GraphSpec(), plans=True)


@pytest.mark.parametrize("n", [12, 70])
def test_the_number_of_threads_changes_no_bit(n):
    maps = random_map(n, batch=(3,))
    assert_array_equal(cg.ollivier_ricci(maps, threads=1), cg.ollivier_ricci(maps, threads=5))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("workers", ["threads", *multiprocessing.get_all_start_methods()[:2]])
def test_callers_may_use_threads_and_processes(workers):
    maps = random_map(30, batch=(6,))
    serial = [cg.ollivier_ricci(attention) for attention in maps]
    if workers == "threads":
        pool = ThreadPoolExecutor(4)
    else:
        pool = ProcessPoolExecutor(2, multiprocessing.get_context(workers))
    with pool:
        assert_array_equal(list(pool.map(cg.ollivier_ricci, maps, timeout=300)), serial)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "spec",
    [
        cg.GraphSpec(),
        cg.GraphSpec(length="log", laziness=0.3),
        cg.GraphSpec(length="hop", top_k=2),
        cg.GraphSpec(measure="symmetric", min_weight=0.05),
        cg.GraphSpec(drop_special=True),
    ],
)
def test_gradients_match_finite_differences(spec, causal):
    logits = torch.tensor(np.log(random_map(6, batch=(2,), sharpness=1)), requires_grad=True)
    mask = torch.ones(6, 6).tril() if causal else 1

    def curvature(logits):
        special = [True] + [False] * 5
        return cg.ollivier_ricci(
            logits.exp() * mask, spec, special=special if spec.drop_special else None, threads=1
        ).nan_to_num()

    assert torch.autograd.gradcheck(curvature, logits, atol=1e-6)


@given(hard_maps())
def test_gradients_are_finite_on_sharp_heads(attention):
    tensor = torch.tensor(attention, requires_grad=True)
    cg.ollivier_ricci(tensor).nansum().backward()
    assert tensor.grad.isfinite().all()


def larger_maps():
    """Draw maps so large that the solver takes their tokens and sources in several groups."""
    sizes = st.integers(15, 60)
    seeds = st.integers(0, 10**6)
    return st.builds(random_map, sizes, seeds, st.sampled_from([0.1, 2, 6]))


@given(plain_maps() | hard_maps() | larger_maps(), specs, st.randoms())
def test_distances_are_those_of_scipy_whichever_nodes_come_first(attention, spec, random):
    graph = build_graph(attention, spec)
    lengths, measures = lengths_and_measures(attention, spec)
    n = len(attention)
    expected = shortest_path(lengths)
    assert_array_equal(graph.is_edge, lengths < np.inf)
    for nodes in (np.array(random.sample(range(n), n // 2)), np.arange(n)):
        ends = graph.ends(nodes)
        assert_allclose(ends.distances[ends.row[nodes], :n], expected[nodes], rtol=1e-13)
        assert_allclose(ends.measures[ends.row[nodes], :n], measures[nodes], atol=1e-15)
    is_geodesic = graph.geodesic_edges()
    assert is_geodesic[graph.is_edge & (lengths <= expected * (1 + 1e-14))].all()
    assert not is_geodesic[~graph.is_edge | (lengths > expected * (1 + 1e-12))].any()


@given(larger_maps(), specs, st.sampled_from(["f4", "f8"]))
def test_a_few_edges_have_the_curvature_that_they_have_among_all(attention, spec, dtype):
    attention = attention.astype(dtype)
    few, _ = map_curvature(build_graph(attention, spec), 3, (0,))
    assert_allclose(few.curvature, cg.ollivier_ricci(attention, spec)[*few.pairs.T], atol=1e-9)


@pytest.mark.parametrize(
    ("n", "spec", "sharpness"),
    [
        (70, cg.GraphSpec(), 2),
        (70, cg.GraphSpec(length="log"), 2),
        (70, cg.GraphSpec(length="hop", min_weight=0.004), 2),
        (90, cg.GraphSpec(), 8),
        (300, cg.GraphSpec(top_k=20), 3),
    ],
)
def test_larger_maps_with_every_kind_of_warm_start(n, spec, sharpness):
    attention = random_map(n, sharpness=sharpness)
    graph = build_graph(attention, spec)
    curvature = cg.ollivier_ricci(attention, spec)
    nodes = np.arange(n)
    weights = graph.weights_from(nodes)
    measures = graph.measures(nodes)[0][:, :n].copy()
    distances = shortest_path(np.where(graph.is_edge, length_of(weights, spec.length), np.inf))
    for i, j in np.random.default_rng(0).permutation(np.argwhere(graph.is_edge))[:60]:
        cost = transport.solve_with_pot(measures[i], measures[j], distances)
        assert curvature[i, j] == pytest.approx(1 - cost / distances[i, j], abs=1e-7)


@given(larger_maps(), specs, st.floats(0, 9), st.integers(2, 9))
def test_the_first_tokens_of_a_causal_map_are_solved_without_most_others(attention, spec, pull, k):
    attention[-2, :k] += pull  # A later token is a shortcut between them.
    attention = np.tril(attention)
    expected = cg.ollivier_ricci(attention, spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("curvgraph.geometry.neighbourhoods._FEWEST_TOKENS", 0)
        patch.setattr("curvgraph.geometry.graph.solve_with_pot", None)
        strongest, _ = strongest_curvatures(build_graph(attention, spec), 4, slice(k))
    assert_array_equal(strongest.pairs, np.unique(strongest.pairs, axis=0))
    assert_allclose(strongest.curvature, expected[*strongest.pairs.T], atol=1e-9)


def test_flows_among_the_first_tokens_name_the_tokens_of_the_whole_graph(monkeypatch):
    monkeypatch.setattr("curvgraph.geometry.neighbourhoods._FEWEST_TOKENS", 0)
    attention, spec = np.tril(random_map(60)), cg.GraphSpec()
    # A later token is a shortcut between the first ones.
    attention[-2, [1, 4]] += 1e3 * attention[-2].sum()
    pairs = np.array([[1, 4], [2, 7], [3, 50]])
    solver = NearAndFar(build_graph(attention, spec), pairs, 8)
    assert 58 in solver._near.nodes
    assert len(solver._near.nodes) < 30
    curvature, _, flows = solver.transports(pairs, 200)
    lengths, measures = lengths_and_measures(attention, spec)
    distances = shortest_path(lengths)
    assert_allclose(curvature, cg.ollivier_ricci(attention, spec)[*pairs.T], atol=1e-9)
    assert_allclose((flows.mass * flows.distance).sum(1), 1 - curvature, atol=1e-9)
    for (i, j), givers, takers, masses, spans in zip(pairs, *flows, strict=True):
        moved = np.bincount(givers, masses, 60) - np.bincount(takers, masses, 60)
        assert_allclose(moved, measures[i] - measures[j], atol=1e-9)
        assert_allclose(masses * spans, masses * distances[givers, takers] / distances[i, j])


@pytest.mark.parametrize("length", ["inverse", "log"])
def test_the_rough_simplex_leaves_the_exact_one_hardly_a_pivot(length, monkeypatch):
    monkeypatch.setattr(transport, "PIVOTS_PER_NODE", 0)
    graph = build_graph(random_map(60), cg.GraphSpec(length=length))
    pairs = np.argwhere(np.triu(graph.is_edge))
    graph.prepare(pairs)
    costs = transport.solve(graph._network, graph.ends(pairs), pairs).cost
    assert np.isnan(costs).mean() < 0.05
