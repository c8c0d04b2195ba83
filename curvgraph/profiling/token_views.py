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
    solve_near_and_far,
    strongest_pairs,
)
from curvgraph.geometry.flows import Transports, main_flows
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.profiling.head_results import HeadResult, Nodes
from curvgraph.reporting.drawings import Drawing

_MOST_WORDS = 256
_EDGES_LISTED = 5
# The mean over all of a token's edges would cost a hundred times a sampled profile.
_EDGES_PER_TOKEN = 2
# A short input draws more of each token's edges, about so many in all.
_EDGES_OF_A_SHORT_INPUT = 128
_MOST_TOKENS_FROM_AFAR = 32
_MOST_TOKENS_IN_A_MAP = 1536
_MOST_EDGES_OF_THE_PACKAGE = 512
_FLOWS = 5
# A plan's time grows about as the square of the tokens. Up to some 400, every edge gets one.
_PLANS_TIMES_SQUARED_TOKENS, _FEWEST_PLANS = 1 << 26, 16


class View(NamedTuple):
    """What is kept of one window."""

    edges: EdgeCurvatures  # those solved for it
    token_curvature: np.ndarray  # of every node
    drawing: Drawing


def shown_windows(nodes: Nodes) -> int:
    """All that can be put back into their image. Of others, such as its tiles, the first."""
    return 1 if nodes.cells is None else len(nodes.allowed)


def shown_tokens(nodes: Nodes) -> slice:
    """The tokens of each window that are shown: the first, or those around a later segment."""
    n = len(nodes.labels)
    count = n if nodes.cells is not None else min(n, _MOST_WORDS)
    wanted = np.flatnonzero(nodes.segments["answer"] if nodes.ends.all() else nodes.ends[0])
    start = (
        min(max(wanted[-1] + 1 - count, 0), max(wanted[0] - count // 4, 0)) if len(wanted) else 0
    )
    return slice(int(start), int(start) + count)


def window_view(
    graph: TokenGraph, attention: np.ndarray, nodes: Nodes, computed: EdgeCurvatures
) -> View:
    """Solve the shown tokens' strongest edges, and explain them and the lowest `computed` ones."""
    shown = shown_tokens(nodes)
    strongest, chose = strongest_pairs(graph, _EDGES_PER_TOKEN, shown)
    per_token = _EDGES_OF_A_SHORT_INPUT // max(graph.n * shown_windows(nodes), 1)
    more = strongest_pairs(graph, per_token)[0] if per_token > _EDGES_PER_TOKEN else strongest[:0]
    lowest = computed.pairs[np.argsort(computed.curvature, kind="stable")[:_EDGES_LISTED]]
    pairs, places = distinct_pairs(np.concatenate([strongest, more, lowest]), graph.n)
    weights = graph.weights(*pairs.T)
    ranks = weights.copy()
    ranks[places[len(places) - len(lowest) :]] += 1  # before any other
    drawn = _drawn_tokens(graph.n, shown, pairs, ranks)
    is_drawn = np.asarray(np.isin(pairs, drawn).all(1))

    curvature, has_plan, transports = _explained(graph, pairs, weights, is_drawn, shown.stop)
    edges = EdgeCurvatures(pairs, curvature, weights, graph.lengths(pairs, weights))

    at_tokens = mean_at_nodes(_at(edges, places[: len(strongest)]), graph.n, chose)
    order = np.concatenate([np.flatnonzero(has_plan), np.flatnonzero(is_drawn & ~has_plan)])
    drawing = _drawing(attention, drawn, at_tokens, _at(edges, order))
    drawing = replace(drawing, moved=transports.moved, **transports.flows._asdict())
    if replace(graph.spec, length="inverse", drop_special=False) != DEFAULT_SPEC:
        drawing = replace(drawing, measures=_among(graph.measures(drawn)[0], drawn))
    return View(edges, at_tokens, drawing)


def package_view(attention: np.ndarray, nodes: Nodes, computed: EdgeCurvatures) -> View:
    """From GraphRicciCurvature's edges alone, which come without plans."""
    ranks, n = computed.weight.copy(), len(attention)
    ranks[np.argsort(computed.curvature, kind="stable")[:_EDGES_LISTED]] += 1
    drawn = _drawn_tokens(n, shown_tokens(nodes), computed.pairs, ranks)
    order = np.argsort(-ranks, kind="stable")
    order = order[np.isin(computed.pairs[order], drawn).all(1)][:_MOST_EDGES_OF_THE_PACKAGE]
    at_tokens = mean_at_nodes(computed, n)
    return View(computed, at_tokens, _drawing(attention, drawn, at_tokens, _at(computed, order)))


def head_view(result: HeadResult, views: Sequence[View]) -> dict[str, Any]:
    """A head's entry in examples.json."""
    nodes, shown = result.nodes, shown_tokens(result.nodes)
    curvature = np.concatenate([own.token_curvature[shown] for own in views]).round(3).tolist()
    edges = [*enumerate(own.edges for own in views), *enumerate(result.windows)]
    return {
        "curvature": [None if math.isnan(value) else value for value in curvature],
        **_lowest(edges, nodes, shown),
        "drawing": _joined([own.drawing for own in views], len(nodes.labels)).packed(),
    }


def _explained(
    graph: TokenGraph, pairs: np.ndarray, weights: np.ndarray, is_drawn: np.ndarray, last: int
) -> tuple[np.ndarray, np.ndarray, Transports]:
    """Every pair's curvature, a mask of those that got a plan, and their transports.

    If plans cost too much for all, half go to the least curved and half to the strongest.
    """
    most = max(_PLANS_TIMES_SQUARED_TOKENS // max(graph.n, 1) ** 2, _FEWEST_PLANS)
    # A plan that does not converge must not end the profile.
    if len(pairs) <= most and is_drawn.all():
        with suppress(CurvgraphError):
            transports = main_flows(graph, pairs, _FLOWS)
            return transports.curvature, is_drawn, transports
    curvature = solve_near_and_far(graph, pairs, last).curvature
    drawn, has_plan = np.flatnonzero(is_drawn), np.zeros(len(pairs), bool)
    has_plan[drawn[np.argsort(curvature[drawn], kind="stable")[: most // 2]]] = True
    left = drawn[~has_plan[drawn]]
    has_plan[left[np.argsort(-weights[left], kind="stable")[: most - most // 2]]] = True
    with suppress(CurvgraphError):
        return curvature, has_plan, main_flows(graph, pairs[has_plan], _FLOWS)
    return curvature, np.zeros_like(has_plan), main_flows(graph, pairs[:0], _FLOWS)


def _at(edges: EdgeCurvatures, places: np.ndarray) -> EdgeCurvatures:
    return EdgeCurvatures(*(own[places] for own in edges))


def _drawn_tokens(n: int, shown: slice, pairs: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The shown tokens, and the others that have most of their edges, such as a sink."""
    pull = np.bincount(pairs.ravel(), ranks.repeat(2), n)
    pull[shown] = 0
    others = np.argsort(-pull, kind="stable")[:_MOST_TOKENS_FROM_AFAR]
    return np.union1d(np.arange(n)[shown], others[pull[others] > 0])


def _among(rows: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    if len(drawn) > _MOST_TOKENS_IN_A_MAP:
        return Drawing().attention
    rows = rows / rows.sum(1, keepdims=True).clip(1e-30)
    return np.column_stack([rows[:, drawn], np.delete(rows, drawn, 1).sum(1)])[None]


def _drawing(
    attention: np.ndarray, drawn: np.ndarray, at_tokens: np.ndarray, edges: EdgeCurvatures
) -> Drawing:
    return Drawing(
        nodes=drawn[None],
        token_curvature=at_tokens[None, drawn],
        attention=_among(attention[drawn], drawn),
        source=edges.pairs[:, 0],
        target=edges.pairs[:, 1],
        curvature=edges.curvature,
        weight=edges.weight,
    )


def _joined(windows: Sequence[Drawing], n: int) -> Drawing:
    """One drawing of all windows, whose explained edges come first."""
    if len(windows) == 1:
        return windows[0]
    arrays = {}
    for name in (own.name for own in fields(Drawing)):
        step = n * (name in ("nodes", "source", "target", "giver", "taker"))
        parts = [getattr(own, name) + k * step for k, own in enumerate(windows)]
        arrays[name] = np.concatenate(parts)
    lacks_plan = np.concatenate([np.arange(len(own.source)) >= len(own.moved) for own in windows])
    for name in ("source", "target", "curvature", "weight"):
        arrays[name] = arrays[name][np.argsort(lacks_plan, kind="stable")]
    return Drawing(**arrays)


def _lowest(edges: list[tuple[int, EdgeCurvatures]], nodes: Nodes, shown: slice) -> dict[str, Any]:
    shape = (len(edges), len(nodes.labels), len(nodes.labels))
    identities = np.concatenate(
        [np.ravel_multi_index((window, *part.pairs.T), shape) for window, part in edges]
    )
    identities, first_seen = np.unique(identities, return_index=True)
    curvature = np.concatenate([part.curvature for _, part in edges])[first_seen]
    (starts, goes), (_, first, second) = nodes.ends, np.unravel_index(identities, shape)
    is_chosen = (starts[first] & goes[second]) | (starts[second] & goes[first])
    identities, curvature = identities[is_chosen], curvature[is_chosen]
    lowest, span = [], range(shown.start, shown.stop)
    for k in np.argsort(curvature, kind="stable")[:_EDGES_LISTED]:
        window, *ends = map(int, np.unravel_index(identities[k], shape))
        is_shown = window < shown_windows(nodes)
        places = [
            window * len(span) + span.index(end) if is_shown and end in span else -1 for end in ends
        ]
        names = [nodes.name(window, end) for end in ends]
        lowest.append([*places, *names, round(float(curvature[k]), 3)])
    return {"n_edges": len(identities), "lowest": lowest}
