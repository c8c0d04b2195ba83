import networkx as nx
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

import curvgraph as cg
from maps import random_map

HOP = cg.GraphSpec(length="hop")


def edge_values(curvature):
    """Return the curvature of each edge once, from the upper triangle of the matrix."""
    upper = curvature[np.triu_indices(len(curvature), 1)]
    return upper[~np.isnan(upper)]


@pytest.mark.parametrize(
    ("attention", "expected"),
    [
        (np.full((6, 6), 1 / 6), [1] * 15),
        (np.eye(6)[[0] * 6], [1] * 5),
        (np.eye(6), []),
        (np.ones((1, 1)), []),
        (block_diag(np.ones((3, 3)), np.ones((3, 3))) / 3, [1] * 6),
        (np.tri(3) / [[1], [2], [3]], [1 / 2, 4 / 9, 2 / 3]),
        (np.eye(6)[[0, 0, 1, 2, 3, 4]], [1, 0, 0, 0, 0]),
    ],
    ids=["uniform", "sink", "identity", "one token", "blocks", "causal", "previous token"],
)
def test_simple_heads(attention, expected):
    assert edge_values(cg.ollivier_ricci(attention)).tolist() == pytest.approx(expected, abs=1e-12)


def test_uniform_causal_with_hops():
    assert_allclose(edge_values(cg.ollivier_ricci(np.tri(3), HOP)), [1 / 2, 1 / 3, 2 / 3])


def test_a_bridge_between_cliques_is_negative():
    curvature = cg.ollivier_ricci(nx.to_numpy_array(nx.barbell_graph(4, 0), range(8)), HOP)
    assert_allclose([curvature[3, 4], curvature[0, 1]], [-1, 2 / 3])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_the_result_of_the_same_numbers_in_float64(dtype):
    attention = torch.tensor(random_map(9, batch=(2,))).to(dtype)
    curvature = cg.ollivier_ricci(attention)
    assert (curvature.dtype, curvature.shape) == (torch.float64, attention.shape)
    assert_array_equal(curvature, cg.ollivier_ricci(attention.double().numpy()))


@pytest.mark.parametrize(
    ("attention", "message"),
    [
        ([[1, np.nan], [1, 1]], r"NaN at \[0, 1\]"),
        ([[1, 1], [np.inf, 1]], "infinite"),
        ([[1, 1], [-0.1, 1]], r"negative entry at \[1, 0\]"),
        ([[1, 1], [0, 0]], r"row of zeros at \[1\]"),
        (np.ones((2, 3)), "not square"),
        (np.ones(3), "not square"),
        ("attention", "not an array"),
        (np.broadcast_to(1.0, (8193, 8193)), "limit of 8,192"),
    ],
)
def test_bad_maps_say_what_is_wrong(attention, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.ollivier_ricci(attention)


@pytest.mark.parametrize(
    "option",
    [{"length": "far"}, {"measure": "x"}, {"laziness": 2}, {"min_weight": np.nan}, {"top_k": 0}],
)
def test_bad_specs_name_the_option(option):
    with pytest.raises(cg.CurvgraphError, match=next(iter(option))):
        cg.GraphSpec(**option)


@pytest.mark.parametrize("option", [{"edges": "some"}, {"edges": 0}, {"seed": -1}, {"threads": 0}])
def test_bad_arguments_name_the_argument(option):
    with pytest.raises(cg.CurvgraphError, match=next(iter(option))):
        cg.ollivier_ricci(np.eye(2), **option)


def test_lengths_beyond_float64_are_refused():
    attention = [[0.5, 0.5, 1e-20], [0.5, 0.5, 0], [0, 0, 1]]
    with pytest.raises(cg.CurvgraphError, match="raise min_weight"):
        cg.ollivier_ricci(attention, cg.GraphSpec(min_weight=0))


def test_drop_special_is_the_curvature_of_the_other_tokens():
    attention = random_map(7)
    spec = cg.GraphSpec(drop_special=True)
    curvature = cg.ollivier_ricci(attention, spec, special=[True, *[False] * 5, True])
    assert_allclose(curvature[1:6, 1:6], cg.ollivier_ricci(attention[1:6, 1:6]), atol=1e-12)
    assert np.isnan(curvature[[0, 6]]).all()
    for special in (None, [0, 6]):
        with pytest.raises(cg.CurvgraphError, match="special="):
            cg.ollivier_ricci(attention, spec, special=special)


def test_a_token_that_saw_only_special_tokens_keeps_its_mass():
    attention = [[1, 0, 0], [1, 0, 0], [0, 1, 0]]
    curvature = cg.ollivier_ricci(attention, cg.GraphSpec(drop_special=True), special=[1, 0, 0])
    assert edge_values(curvature).tolist() == [1]
