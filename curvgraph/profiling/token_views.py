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
from curvgraph.geometry.heavy_edges import HeavyEdges
from curvgraph.geometry.neighbourhoods import NearAndFar
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.profiling.head_results import HeadResult, Nodes
from curvgraph.profiling.token_numbers import EDGES_PER_TOKEN
from curvgraph.reporting.drawings import Drawing, is_in_segment

# An input of up to so many tokens is solved whole. Of a longer one, only a stretch is by default.
_MOST_TOKENS_SOLVED_WHOLE, _TOKENS_IN_A_STRETCH = 512, 256
_MOST_UNSOLVED_EDGES = 1024
_EDGES_OUT_OF_A_SEGMENT = 3  # for each of its tokens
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
    """The tokens of each window whose map is kept: all, the first, or those around a segment."""
    n = len(nodes.labels)
    count = n if nodes.cells is not None or n <= _MOST_TOKENS_SOLVED_WHOLE else _TOKENS_IN_A_STRETCH
    # The segment of interest is the one that the run chose, or else the answer.
    segment = np.flatnonzero(nodes.segments["answer"] if nodes.ends.all() else nodes.ends[0])
    if not len(segment):
        return slice(0, count)
    start_to_reach_its_end = max(segment[-1] + 1 - count, 0)
    start_just_before_it = max(segment[0] - count // 4, 0)
    start = int(min(start_to_reach_its_end, start_just_before_it))
    return slice(start, start + count)


class ViewScope(NamedTuple):
    """What a view covers beyond the `shown_tokens` of a long input."""

    solves_all: bool = False  # whether every token's strongest edges are solved
    heavy_edges: HeavyEdges | None = None  # of a map that was read in tiles


def window_view(
    graph: TokenGraph, nodes: Nodes, computed: EdgeCurvatures, scope: ViewScope
) -> View:
    """Solve the tokens' strongest edges, and explain them and the lowest `computed` ones."""
    shown_span = shown_tokens(nodes)
    is_long = shown_span.stop - shown_span.start < graph.n
    solved_span = slice(0, graph.n) if scope.solves_all else shown_span
    strongest, chosen_by_end = strongest_pairs(graph, EDGES_PER_TOKEN, solved_span)
    edges_per_token = _EDGES_OF_A_SHORT_INPUT // max(graph.n * shown_windows(nodes), 1)
    if edges_per_token > EDGES_PER_TOKEN:
        further, _ = strongest_pairs(graph, edges_per_token)
    else:
        further = strongest[:0]
    of_segment = _pairs_out_of_segment(graph, nodes, solved_span)
    lowest = computed.pairs[np.argsort(computed.curvature, kind="stable")[:_LOWEST_EDGES_LISTED]]
    pairs, rows = distinct_pairs(np.concatenate([strongest, further, of_segment, lowest]), graph.n)
    rows_of_strongest = rows[: len(strongest)]

    weights = graph.weights(*pairs.T)
    is_shown = (pairs >= shown_span.start) & (pairs < shown_span.stop)
    priorities = weights * is_shown.any(1)
    # The segment's edges go before the others, and the lowest edges before all.
    priorities[rows[len(strongest) + len(further) :]] += 1
    priorities[rows[len(rows) - len(lowest) :]] += len(pairs)
    drawn_tokens = _drawn_tokens(graph.n, shown_span, pairs, priorities)

    curvature, has_plan, transports = _solve_with_plans(
        graph, pairs, priorities, is_in_segment(pairs, nodes.ends), shown_span.stop
    )
    edges = EdgeCurvatures(pairs, curvature, weights, graph.lengths(pairs, weights))

    token_curvature = mean_at_nodes(_edges_at(edges, rows_of_strongest), graph.n, chosen_by_end)
    drawn_edges = _edges_at(edges, np.argsort(~has_plan, kind="stable"))
    if is_long and not scope.solves_all:
        drawn_edges = _with_unsolved_edges(drawn_edges, graph, scope.heavy_edges)
    rows_of_drawn = graph.attention_from(drawn_tokens)
    drawing = _drawing(rows_of_drawn, drawn_tokens, token_curvature, drawn_edges)
    drawing = replace(drawing, moved=transports.moved, **transports.flows._asdict())
    if is_long and scope.solves_all:
        drawing = replace(drawing, all_token_curvature=token_curvature)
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
        "is_solved_whole": any(len(view.drawing.all_token_curvature) for view in views),
        "drawing": _join_drawings([view.drawing for view in views], len(nodes.labels)).packed(),
    }


def _pairs_out_of_segment(graph: TokenGraph, nodes: Nodes, span: slice) -> np.ndarray:
    """The strongest edges from the run's segment to what it reads, apart from the sink.

    A token's very strongest edges mostly lead to the sink and to its own neighbours.
    """
    may_start, may_end = nodes.ends
    choosers = np.flatnonzero(may_start[span]) + span.start
    if nodes.ends.all() or not len(choosers):
        return np.empty((0, 2), int)
    targets = may_end & ~may_start if (may_end & ~may_start).any() else may_end.copy()
    targets[graph.most_attended] = False
    return strongest_pairs(graph, _EDGES_OUT_OF_A_SEGMENT, choosers, targets)[0]


def _with_unsolved_edges(
    solved: EdgeCurvatures, graph: TokenGraph, heavy_edges: HeavyEdges | None
) -> EdgeCurvatures:
    """Add the heaviest edges of the whole input, with NaN for their curvature."""
    if heavy_edges is None:
        heavy_edges = HeavyEdges()
        heavy_edges.add(graph.tile, graph.is_edge)
    pairs = heavy_edges.heaviest(_MOST_UNSOLVED_EDGES, graph.most_attended, graph.n)
    pairs = pairs[~np.isin(pairs @ [graph.n, 1], solved.pairs @ [graph.n, 1])]
    pairs, _ = distinct_pairs(pairs, graph.n)  # In order, they compress better.
    unknown = np.full(len(pairs), np.nan)
    unsolved = EdgeCurvatures(pairs, unknown, graph.weights(*pairs.T), unknown)
    return EdgeCurvatures(*map(np.concatenate, zip(solved, unsolved, strict=True)))


def _solve_with_plans(
    graph: TokenGraph,
    pairs: np.ndarray,
    priorities: np.ndarray,
    is_segment_pair: np.ndarray,
    last_token: int,
) -> tuple[np.ndarray, np.ndarray, Transports]:
    """Every pair's curvature, a mask of the pairs that got a transport plan, and those plans.

    If plans cost too much for all pairs, half go to the least curved and half by priority. The
    pairs of the run's segment come first.
    """
    most_plans = max(_PLAN_BUDGET // max(graph.n, 1) ** 2, _FEWEST_PLANS)
    solver = NearAndFar(graph, pairs, last_token)
    # A plan that does not converge must not end the profile.
    if len(pairs) <= most_plans:
        with suppress(CurvgraphError):
            transports = solver.transports(pairs, _FLOWS_PER_EDGE)
            return transports.curvature, np.ones(len(pairs), bool), transports
    curvature = solver.curvatures(pairs)
    has_plan = np.zeros(len(pairs), bool)
    half = most_plans // 2
    has_plan[np.lexsort((curvature, ~is_segment_pair))[:half]] = True
    by_priority = np.lexsort((-priorities, ~is_segment_pair))
    has_plan[by_priority[~has_plan[by_priority]][: most_plans - half]] = True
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

    is_chosen = is_in_segment(np.column_stack(np.unravel_index(edge_ids, shape)[1:]), nodes.ends)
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
