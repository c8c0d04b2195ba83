"""`edge_curvature`, on graphs as arrays, sparse matrices and tensors."""

import subprocess
import sys
from types import SimpleNamespace

import networkx as nx
import numpy as np
import ot
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import curvgraph as cg
from graphs import COST_SOURCES, graphs, karate, take_costs_from, weighted

KARATE = nx.to_numpy_array(weighted(karate()), nodelist=range(34))
PATH = np.array([[0, 1], [1, 2]])


def expected_matrix(matrix, directed=False, **options):
    graph = nx.from_numpy_array(matrix, create_using=nx.DiGraph if directed else nx.Graph)
    curved = cg.graph_curvature(graph, **options)
    return nx.to_numpy_array(curved, weight="ricciCurvature", nonedge=np.nan)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-12)


@settings(max_examples=40)
@given(graphs(15, spreads=(0, 1)), st.booleans(), st.sampled_from([None, 2.0]), st.integers(0, 99))
def test_every_form_agrees_with_graph_curvature(graph, invert, unit, seed):
    matrix = nx.to_numpy_array(graph)
    options = {"invert": invert, "directed": graph.is_directed(), "unit": unit}
    expected = expected_matrix(matrix, **options)
    options["batch"] = np.zeros(len(graph))
    assert_close(cg.edge_curvature(matrix, **options), expected)
    ends = tuple(np.random.default_rng(seed).permutation(np.argwhere(matrix)).T)
    assert_close(cg.edge_curvature(np.stack(ends), matrix[ends], **options), expected[ends])
    sparse = scipy.sparse.coo_array((matrix[ends], ends), matrix.shape)
    assert_close(cg.edge_curvature(sparse, **options).data, expected[ends])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "lil", "dok"])
def test_a_sparse_matrix_comes_back_in_its_class_and_is_unchanged(layout, kind):
    matrix = getattr(scipy.sparse, f"{layout}_{kind}")(KARATE)
    curvature = cg.edge_curvature(matrix, invert=True)
    assert type(curvature) is type(matrix)
    assert_close(curvature.toarray(), np.nan_to_num(expected_matrix(KARATE, invert=True)))
    assert_array_equal(matrix.toarray(), KARATE)


def test_a_sparse_matrix_keeps_its_unsorted_entries_and_a_curvature_of_0():
    ring = np.arange(8)
    columns = np.column_stack([ring + 1, ring - 1]).ravel() % 8
    matrix = scipy.sparse.csr_array((np.ones(16, bool), columns, 2 * np.arange(9)))
    curvature = cg.edge_curvature(matrix)
    assert_array_equal(curvature.indices, columns)
    assert_close(curvature.data, np.zeros(16))


def test_entries_in_one_place_add_up_as_they_do_in_scipy():
    matrix = scipy.sparse.coo_array(([1.0, 1, 1, 1], ([0, 0, 1, 0], [1, 1, 2, 2])), (3, 3))
    expected = np.nan_to_num(cg.edge_curvature(matrix.toarray(), invert=False))
    assert_close(cg.edge_curvature(matrix, invert=False).toarray(), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_tensors_come_back_as_tensors(dtype):
    matrix = torch.tensor(KARATE, dtype=dtype, requires_grad=True)
    expected = torch.tensor(expected_matrix(matrix.detach().double().numpy(), invert=True))
    is_edge = matrix != 0
    for actual, wanted in (
        (cg.edge_curvature(matrix, invert=True), expected),
        (cg.edge_curvature(matrix.expand(2, -1, -1), invert=True), expected.expand(2, -1, -1)),
        (cg.edge_curvature(is_edge.nonzero().T, matrix[is_edge, None], True), expected[is_edge]),
    ):
        torch.testing.assert_close(actual, wanted, rtol=0, atol=1e-12, equal_nan=True)


def test_an_edge_may_be_listed_one_way_or_twice_and_nodes_may_have_any_numbers():
    edges = np.array(karate().edges).T
    expected = cg.edge_curvature(edges)
    listed = np.hstack([edges, edges[::-1, :9], edges[:, :3], [[5], [5]]]) * 10**15
    assert_close(cg.edge_curvature(listed), [*expected, *expected[:9], *expected[:3], np.nan])
    assert_array_equal(cg.edge_curvature(edges.astype(np.uint8)), expected)
    assert_array_equal(cg.edge_curvature(edges.tolist()), expected)


@pytest.mark.parametrize("graph", [np.zeros((2, 0), int), np.zeros((0, 0)), np.eye(3), [[4], [4]]])
def test_a_graph_without_edges(graph):
    curvature, plans = cg.edge_curvature(graph, plans=True, leave_out_ends=True)
    assert np.isnan(curvature).all()
    assert plans == {}


@pytest.mark.parametrize("options", [{"invert": False}, {"invert": True, "unit": 2}])
def test_each_graph_of_a_stack_or_a_batch_gets_what_it_gets_alone(options):
    matrices = [
        scale * nx.to_numpy_array(weighted(nx.gnm_random_graph(12, edges, seed=edges)))
        for scale, edges in ((1, 9), (1, 0), (1000, 30), (0.01, 20))
    ]
    expected = np.stack([expected_matrix(matrix, **options) for matrix in matrices])
    assert_close(cg.edge_curvature(np.stack(matrices), **options), expected)
    indices = [np.argwhere(matrix).T for matrix in matrices]
    weights = [matrix[matrix != 0] for matrix in matrices]
    on_edges = expected[~np.isnan(expected)]
    assert_close(np.concatenate(cg.edge_curvature(indices, weights, **options)), on_edges)
    joined = np.hstack([index + 12 * k for k, index in enumerate(indices)]), np.hstack(weights)
    assert_close(cg.edge_curvature(*joined, batch=np.arange(48) // 12, **options), on_edges)
    with pytest.warns(cg.CurvgraphWarning, match="Pass batch"):
        cg.edge_curvature(*joined, **options)


def test_the_remedies_for_negative_correlations_work():
    correlations = np.corrcoef(np.random.default_rng(0).normal(size=(9, 20)))
    with pytest.raises(cg.CurvgraphError, match=r"of graph 1 is -0.*clip\(0\).*abs.*1 - r"):
        cg.edge_curvature(np.stack([abs(correlations), correlations]))
    for matrix, invert in (
        (correlations.clip(0), True),
        (abs(correlations), True),
        (1 - correlations, False),
    ):
        symmetric = np.triu(matrix, 1) + np.triu(matrix, 1).T
        curvature = cg.edge_curvature(matrix, invert=invert)
        assert_close(curvature, expected_matrix(symmetric, invert=invert))
        assert_array_equal(curvature, curvature.T)


def measures_by_definition(weights, source, target, alpha, leave_out_ends):
    """Return the two ends' measures over all nodes. `weights[u, v]` belongs to the edge (u, v)."""
    for node, other_end, shares in ((source, target, weights[0]), (target, source, weights[1])):
        shares, at_node = shares[node].copy(), np.eye(len(shares))[node]
        shares[other_end] *= not leave_out_ends
        yield alpha * at_node + (1 - alpha) * shares / shares.sum() if shares.any() else at_node


@settings(max_examples=40)
@given(
    graphs(12, spreads=(0, 1, 3)),
    st.sampled_from([0, 0.5, 1]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(COST_SOURCES),
)
def test_plans_and_measures_agree_with_pot(graph, alpha, has_measure, leave_out_ends, source):
    lengths, distances = nx.to_numpy_array(graph), nx.floyd_warshall_numpy(graph)
    weights = np.exp(-(lengths**2)) * (lengths > 0)
    if has_measure:
        weights = np.random.default_rng(0).choice([0, 1e-20, 1, 3], lengths.shape) * (lengths > 0)
    with pytest.MonkeyPatch.context() as patch:
        take_costs_from(patch, source)
        curvature, plans = cg.edge_curvature(
            lengths,
            invert=False,
            directed=graph.is_directed(),
            plans=True,
            alpha=alpha,
            measure=weights if has_measure else None,
            leave_out_ends=leave_out_ends,
            unit=1,
        )
    assert list(plans) == list(map(tuple, np.argwhere(lengths)))
    for (u, v), plan in plans.items():
        sides = (weights.T if graph.is_directed() else weights), weights
        supply, demand = measures_by_definition(sides, u, v, alpha, leave_out_ends)
        assert plan.sources.tolist() == [u, *np.flatnonzero(lengths[:, u])]
        assert plan.targets.tolist() == [v, *np.flatnonzero(lengths[v])]
        assert plan.masses.min() >= 0
        assert_close(plan.masses.sum(1), supply[plan.sources])
        assert_close(plan.masses.sum(0), demand[plan.targets])
        assert_close(plan.distances, distances[np.ix_(plan.sources, plan.targets)])
        least_cost = ot.emd2(supply[plan.sources], demand[plan.targets], plan.distances)
        assert (plan.masses * plan.distances).sum() == pytest.approx(least_cost, abs=1e-10)
        assert (1 - curvature[u, v]) * distances[u, v] == pytest.approx(least_cost, abs=1e-10)


@pytest.mark.parametrize("lengths", [(1, 1), (0.1, 2)])
def test_a_large_plan_is_optimal(lengths):
    matrix = nx.to_numpy_array(weighted(nx.gnp_random_graph(110, 0.5, seed=0), *lengths))
    chosen = np.argwhere(matrix)[::400]
    curvature, plans = cg.edge_curvature(matrix, invert=False, plans=chosen)
    assert len(plans) == len(chosen)
    for edge, (_, _, masses, distances) in plans.items():
        assert_close([masses.sum(), masses[0].sum(), masses[:, 0].sum()], [1, 0.5, 0.5])
        cost = (masses * distances).sum()
        assert cost == pytest.approx(ot.emd2(masses.sum(1), masses.sum(0), distances), abs=1e-10)
        assert 1 - cost / distances[0, 0] == pytest.approx(curvature[edge], abs=1e-10)


def test_the_plans_of_a_stack_use_each_graphs_own_node_numbers():
    _, plans = cg.edge_curvature([PATH, 1000 * PATH], plans=[(1, 2000, 1000), (0, 0, 1)])
    assert list(plans) == [(1, 2000, 1000), (0, 0, 1)]
    assert plans[1, 2000, 1000].targets.tolist() == [1000, 0, 2000]


@pytest.mark.parametrize("source", COST_SOURCES)
def test_leaving_out_a_near_end_gives_its_mass_to_the_nearest_of_the_far_ones(source, monkeypatch):
    take_costs_from(monkeypatch, source)
    edges, lengths = np.array([[0, 0, 0], [1, 2, 3]]), [1, 40, 50]  # exp(-40 ** 2) underflows.
    curvature = cg.edge_curvature(edges, lengths, False, alpha=0, leave_out_ends=True, unit=1)
    assert curvature[0] == pytest.approx(1 - 41)


def test_a_measure_for_an_edge_index_has_one_weight_for_each_listed_direction():
    weights = np.random.default_rng(0).random(KARATE.shape) * (KARATE > 0)
    for matrix, ends in (
        (weights, np.nonzero(KARATE)),
        (np.triu(weights) + np.triu(weights).T, np.nonzero(np.triu(KARATE))),
    ):
        expected = cg.edge_curvature(KARATE > 0, measure=scipy.sparse.csr_array(matrix))[ends]
        assert_close(cg.edge_curvature(np.stack(ends), measure=matrix[ends]), expected)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (karate(), {}, "use graph_curvature"),
        (SimpleNamespace(edge_index=PATH), {}, "give its edge_index"),
        (np.zeros((5, 2), int), {}, "transpose it"),
        (np.zeros((2, 5)), {}, "convert it to integers"),
        (np.zeros(4), {}, "no square matrix"),
        ([[0, 1], [1]], {}, "no array"),
        ("edges.csv", {}, "real numbers"),
        ([], {}, "stack is empty"),
        (torch.eye(3).to_sparse(), {}, "sparse tensor"),
        (-PATH, {}, "number the nodes from 0"),
        (KARATE, {}, "pass invert=True for strengths"),
        (KARATE, {"weights": [1]}, "leave out weights"),
        (PATH, {"weights": [1, 2, 3]}, "each of the 2 edges"),
        (PATH, {"weights": [1, np.nan]}, r"\(1, 2\) is nan"),
        (PATH, {"weights": [1, 0], "invert": False}, r"length of \(1, 2\) is 0"),
        ([[0, 1], [1, 0]], {"weights": [1, 2], "invert": True}, "pass directed=True"),
        ([[0, 0], [1, 1]], {"weights": [1, 2], "directed": True}, "list it once"),
        ([PATH, PATH], {"weights": [[1, 1]]}, "stack has 2 graphs"),
        (PATH, {"batch": [0, 0]}, "batch does not fit"),
        (PATH, {"batch": [0, 0, 1]}, r"\(1, 2\) joins two graphs"),
        (PATH, {"measure": [1, -1]}, "weights of 0 or more"),
        (KARATE > 0, {"measure": np.ones((34, 34))}, "not neighbours"),
        (KARATE > 0, {"measure": np.ones((3, 3))}, "measure has the shape"),
        (PATH, {"plans": [0]}, r"list of \(source, target\)"),
        (PATH, {"plans": [(0, 2)]}, r"\(0, 2\) is not an edge"),
        (PATH, {"plans": [(-1, 5)]}, "is not an edge"),
        (PATH, {"plans": [(1, 0)], "directed": True}, "is not an edge"),
        ([PATH], {"plans": [(1, 0, 1)]}, "is not an edge"),
        (PATH, {"alpha": 2}, "from 0 to 1"),
    ],
)
def test_mistakes(graph, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.edge_curvature(graph, **options)


def test_it_neither_imports_torch_nor_builds_a_networkx_graph():
    script = (
        "import sys, networkx, curvgraph as cg; networkx.Graph.__init__ = None; "
        "cg.edge_curvature([[0, 1, 2], [1, 2, 3]], plans=True); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
