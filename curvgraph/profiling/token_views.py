"""One head on one example: each token's curvature, the lowest edges, and the graph to draw."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.curvature import (
    EdgeCurvatures,
    distinct_pairs,
    mean_at_nodes,
    strongest_pairs,
)
from curvgraph.geometry.flows import Transports
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.neighbourhoods import NearAndFar
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.profiling.head_results import HeadResult, Nodes
from curvgraph.profiling.token_numbers import EDGES_PER_TOKEN
from curvgraph.reporting.drawings import Drawing

_MOST_TOKENS_SHOWN = 256
_LOWEST_EDGES_LISTED = 5
# A short input draws more of each token's edges, about this many in all.
_EDGES_OF_A_SHORT_INPUT = 128
_MOST_DISTANT_TOKENS = 32
_MOST_TOKENS_IN_A_MAP = 1536
_MOST_EDGES_OF_THE_PACKAGE = 512
_FLOWS_PER_EDGE = 5
# The time for a transport plan grows about as the square of the number of tokens. Up to some 400
# tokens, every edge gets a plan.
_PLAN_BUDGET = 1 << 26
_FEWEST_PLANS = 16
# The fields of a `Drawing` that hold the numbers of nodes.
_FIELDS_WITH_NODES = ("nodes", "source", "target", "giver", "taker")


class View(NamedTuple):
    """What is kept of one window."""

    edges: EdgeCurvatures  # the edges that were solved for the view
    token_curvature: np.ndarray  # of every node
    drawing: Drawing


def shown_windows(nodes: Nodes) -> int:
    """How many windows are shown.

    All are, if they can be put back into their image. Of others, such as an image's tiles, only
    the first is.
    """
    return 1 if nodes.cells is None else len(nodes.is_real)


def shown_tokens(nodes: Nodes) -> slice:
    """The tokens of each window that are shown: the first, or those around a later segment."""
    n = len(nodes.labels)
    count = n if nodes.cells is not None else min(n, _MOST_TOKENS_SHOWN)
    # The segment of interest is the one that the run chose, or else the answer.
    segment = np.flatnonzero(nodes.segments["answer"] if nodes.ends.all() else nodes.ends[0])
    if not len(segment):
        return slice(0, count)
    start_to_reach_its_end = max(segment[-1] + 1 - count, 0)
    start_just_before_it = max(segment[0] - count // 4, 0)
    start = int(min(start_to_reach_its_end, start_just_before_it))
    return slice(start, start + count)


def window_view(graph: TokenGraph, nodes: Nodes, computed: EdgeCurvatures) -> View:
    """Solve the shown tokens' strongest edges, and explain them and the lowest `computed` ones."""
    shown_span = shown_tokens(nodes)
    strongest, chosen_by_end = strongest_pairs(graph, EDGES_PER_TOKEN, shown_span)
    edges_per_token = _EDGES_OF_A_SHORT_INPUT // max(graph.n * shown_windows(nodes), 1)
    if edges_per_token > EDGES_PER_TOKEN:
        further, _ = strongest_pairs(graph, edges_per_token)
    else:
        further = strongest[:0]
    lowest = computed.pairs[np.argsort(computed.curvature, kind="stable")[:_LOWEST_EDGES_LISTED]]
    pairs, rows = distinct_pairs(np.concatenate([strongest, further, lowest]), graph.n)
    rows_of_strongest = rows[: len(strongest)]
    rows_of_lowest = rows[len(rows) - len(lowest) :]

    weights = graph.weights(*pairs.T)
    priorities = weights.copy()
    priorities[rows_of_lowest] += 1  # The lowest edges go before any other.
    drawn_tokens = _drawn_tokens(graph.n, shown_span, pairs, priorities)
    is_drawn = np.asarray(np.isin(pairs, drawn_tokens).all(1))

    curvature, has_plan, transports = _solve_with_plans(
        graph, pairs, weights, is_drawn, shown_span.stop
    )
    edges = EdgeCurvatures(pairs, curvature, weights, graph.lengths(pairs, weights))

    token_curvature = mean_at_nodes(_edges_at(edges, rows_of_strongest), graph.n, chosen_by_end)
    order = np.concatenate([np.flatnonzero(has_plan), np.flatnonzero(is_drawn & ~has_plan)])
    rows_of_drawn = graph.attention_from(drawn_tokens)
    drawing = _drawing(rows_of_drawn, drawn_tokens, token_curvature, _edges_at(edges, order))
    drawing = replace(drawing, moved=transports.moved, **transports.flows._asdict())
    # With other options, the tokens' measures may differ from the rows of the attention.
    if replace(graph.spec, length="inverse", drop_special=False) != DEFAULT_SPEC:
        measures = graph.measures(drawn_tokens)[0]
        drawing = replace(drawing, measures=_shares_among(measures, drawn_tokens))
    return View(edges, token_curvature, drawing)


def package_view(attention: np.ndarray, nodes: Nodes, computed: EdgeCurvatures) -> View:
    """A view of only the edges that GraphRicciCurvature computed, which come without plans."""
    n = len(attention)
    priorities = computed.weight.copy()
    priorities[np.argsort(computed.curvature, kind="stable")[:_LOWEST_EDGES_LISTED]] += 1
    drawn_tokens = _drawn_tokens(n, shown_tokens(nodes), computed.pairs, priorities)
    order = np.argsort(-priorities, kind="stable")
    order = order[np.isin(computed.pairs[order], drawn_tokens).all(1)][:_MOST_EDGES_OF_THE_PACKAGE]
    token_curvature = mean_at_nodes(computed, n)
    drawing = _drawing(
        attention[drawn_tokens], drawn_tokens, token_curvature, _edges_at(computed, order)
    )
    return View(computed, token_curvature, drawing)


def head_view(result: HeadResult, views: Sequence[View]) -> dict[str, Any]:
    """A head's entry in examples.json."""
    nodes = result.nodes
    shown_span = shown_tokens(nodes)
    curvature = np.concatenate([view.token_curvature[shown_span] for view in views])
    edges_by_window = [*enumerate(view.edges for view in views), *enumerate(result.windows)]
    return {
        "curvature": [
            None if math.isnan(kappa) else kappa for kappa in curvature.round(3).tolist()
        ],
        **_lowest_edges(edges_by_window, nodes, shown_span),
        "drawing": _join_drawings([view.drawing for view in views], len(nodes.labels)).packed(),
    }


def _solve_with_plans(
    graph: TokenGraph, pairs: np.ndarray, weights: np.ndarray, is_drawn: np.ndarray, last_token: int
) -> tuple[np.ndarray, np.ndarray, Transports]:
    """Every pair's curvature, a mask of the pairs that got a transport plan, and those plans.

    If plans cost too much for all pairs, half go to the least curved and half to the strongest.
    """
    most_plans = max(_PLAN_BUDGET // max(graph.n, 1) ** 2, _FEWEST_PLANS)
    solver = NearAndFar(graph, pairs, last_token)
    # A plan that does not converge must not end the profile.
    if len(pairs) <= most_plans and is_drawn.all():
        with suppress(CurvgraphError):
            transports = solver.transports(pairs, _FLOWS_PER_EDGE)
            return transports.curvature, is_drawn, transports
    curvature = solver.curvatures(pairs)
    drawn_edges = np.flatnonzero(is_drawn)
    has_plan = np.zeros(len(pairs), bool)
    half = most_plans // 2
    least_curved = drawn_edges[np.argsort(curvature[drawn_edges], kind="stable")[:half]]
    has_plan[least_curved] = True
    others = drawn_edges[~has_plan[drawn_edges]]
    strongest = others[np.argsort(-weights[others], kind="stable")[: most_plans - half]]
    has_plan[strongest] = True
    with suppress(CurvgraphError):
        return curvature, has_plan, solver.transports(pairs[has_plan], _FLOWS_PER_EDGE)
    no_plans = solver.transports(pairs[:0], _FLOWS_PER_EDGE)
    return curvature, np.zeros_like(has_plan), no_plans


def _edges_at(edges: EdgeCurvatures, rows: np.ndarray) -> EdgeCurvatures:
    return EdgeCurvatures(*(array[rows] for array in edges))


def _drawn_tokens(
    n: int, shown_span: slice, pairs: np.ndarray, priorities: np.ndarray
) -> np.ndarray:
    """The shown tokens, and the distant ones that most of their edges reach, such as a sink."""
    token_priorities = np.bincount(pairs.ravel(), priorities.repeat(2), n)
    token_priorities[shown_span] = 0
    distant = np.argsort(-token_priorities, kind="stable")[:_MOST_DISTANT_TOKENS]
    return np.union1d(np.arange(n)[shown_span], distant[token_priorities[distant] > 0])


def _shares_among(rows: np.ndarray, drawn_tokens: np.ndarray) -> np.ndarray:
    """Each row's share for each drawn token, and in a last column its share for all others.

    The result is empty if there are too many tokens.
    """
    if len(drawn_tokens) > _MOST_TOKENS_IN_A_MAP:
        return Drawing().attention
    is_other_token = np.ones(rows.shape[1], rows.dtype)
    is_other_token[drawn_tokens] = 0
    to_other_tokens = np.einsum("ij,j->i", rows, is_other_token)
    masses = np.column_stack([rows.take(drawn_tokens, 1), to_other_tokens])
    return np.asarray(masses / masses.sum(1, keepdims=True).clip(1e-30))[None]


def _drawing(
    rows_of_drawn: np.ndarray,
    drawn_tokens: np.ndarray,
    token_curvature: np.ndarray,
    edges: EdgeCurvatures,
) -> Drawing:
    return Drawing(
        nodes=drawn_tokens[None],
        token_curvature=token_curvature[None, drawn_tokens],
        attention=_shares_among(rows_of_drawn, drawn_tokens),
        source=edges.pairs[:, 0],
        target=edges.pairs[:, 1],
        curvature=edges.curvature,
        weight=edges.weight,
    )


def _join_drawings(drawings: Sequence[Drawing], n: int) -> Drawing:
    """One drawing of all windows, each of `n` nodes. The edges that have a plan come first."""
    if len(drawings) == 1:
        return drawings[0]
    arrays = {}
    for field in fields(Drawing):
        offset_per_window = n if field.name in _FIELDS_WITH_NODES else 0
        parts = [
            getattr(drawing, field.name) + window * offset_per_window
            for window, drawing in enumerate(drawings)
        ]
        arrays[field.name] = np.concatenate(parts)
    lacks_plan = np.concatenate(
        [np.arange(len(drawing.source)) >= len(drawing.moved) for drawing in drawings]
    )
    order = np.argsort(lacks_plan, kind="stable")
    for name in ("source", "target", "curvature", "weight"):
        arrays[name] = arrays[name][order]
    return Drawing(**arrays)


def _lowest_edges(
    edges_by_window: list[tuple[int, EdgeCurvatures]], nodes: Nodes, shown_span: slice
) -> dict[str, Any]:
    """How many distinct edges were solved between the chosen segments, and the least curved ones.

    Each of those is listed as its ends' places among the shown tokens (or -1), their names, and
    its curvature.
    """
    n = len(nodes.labels)
    shape = (len(edges_by_window), n, n)
    # One number stands for an edge's window and its two ends, so that repeats can be dropped.
    edge_ids = np.concatenate(
        [np.ravel_multi_index((window, *edges.pairs.T), shape) for window, edges in edges_by_window]
    )
    edge_ids, first_seen = np.unique(edge_ids, return_index=True)
    curvature = np.concatenate([edges.curvature for _, edges in edges_by_window])[first_seen]

    may_start, may_end = nodes.ends
    _, first, second = np.unravel_index(edge_ids, shape)
    is_chosen = (may_start[first] & may_end[second]) | (may_start[second] & may_end[first])
    edge_ids = edge_ids[is_chosen]
    curvature = curvature[is_chosen]

    shown_nodes = range(shown_span.start, shown_span.stop)
    lowest = []
    for k in np.argsort(curvature, kind="stable")[:_LOWEST_EDGES_LISTED]:
        window, *ends = map(int, np.unravel_index(edge_ids[k], shape))
        is_window_shown = window < shown_windows(nodes)
        places = [
            window * len(shown_nodes) + shown_nodes.index(end)
            if is_window_shown and end in shown_nodes
            else -1
            for end in ends
        ]
        names = [nodes.name(window, end) for end in ends]
        lowest.append([*places, *names, round(float(curvature[k]), 3)])
    return {"n_edges": len(edge_ids), "lowest": lowest}
