"""From one attention map to edge lengths and measures."""

from dataclasses import dataclass

import numpy as np

from curvgraph.geometry.distances import geodesic_edges, shortest_distances
from curvgraph.geometry.maps import normalise_rows
from curvgraph.geometry.spec import GraphSpec, Length


@dataclass(frozen=True)
class TokenGraph:
    """Dense (n, n) arrays. A length is infinite where there is no edge."""

    weights: np.ndarray
    lengths: np.ndarray
    measures: np.ndarray
    distances: np.ndarray
    is_edge: np.ndarray
    is_geodesic: np.ndarray


def build_graph(rows: np.ndarray, spec: GraphSpec) -> TokenGraph:
    """`rows` is an attention map whose rows sum to 1."""
    weights = np.add(rows, rows.T, order="C") / 2
    is_edge = _select_edges(weights, spec)
    lengths = np.where(is_edge, length_of(weights, spec.length), np.inf)
    distances = shortest_distances(lengths)

    measures = normalise_rows(supported_mass(rows, weights, is_edge, spec))
    if spec.laziness:
        measures = spec.laziness * np.eye(len(rows)) + (1 - spec.laziness) * measures
    return TokenGraph(
        weights, lengths, measures, distances, is_edge, geodesic_edges(lengths, distances)
    )


def supported_mass(
    rows: np.ndarray, weights: np.ndarray, is_edge: np.ndarray, spec: GraphSpec
) -> np.ndarray:
    """Each token's mass on itself and its neighbours, before it is renormalised."""
    mass = rows if spec.measure == "rows" else weights
    return np.where(is_edge | np.eye(len(rows), dtype=bool), mass, 0.0)


def _select_edges(weights: np.ndarray, spec: GraphSpec) -> np.ndarray:
    is_edge = weights > spec.min_weight
    np.fill_diagonal(is_edge, False)
    if spec.top_k is not None and spec.top_k < len(weights) - 1:
        kth_heaviest = np.partition(weights * is_edge, -spec.top_k, axis=1)[:, -spec.top_k, None]
        # Renormalising splits ties by a rounding error, and the token order must not decide.
        among_heaviest = weights >= kth_heaviest * (1 - 1e-12)
        is_edge &= among_heaviest | among_heaviest.T
    return np.asarray(is_edge)


def length_of(weights: np.ndarray, length: Length) -> np.ndarray:
    if length == "inverse":
        return np.asarray(1 / np.maximum(weights, 1e-300))  # An overflow would read as "no edge".
    with np.errstate(divide="ignore"):
        return 1 - np.log(weights) if length == "log" else np.ones_like(weights)
