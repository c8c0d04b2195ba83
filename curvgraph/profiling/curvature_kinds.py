"""The three kinds of curvature that a profile can measure. Each class holds what sets one apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from curvgraph.geometry.curvature import EdgeCurvatures, map_curvature, mean_at_nodes
from curvgraph.geometry.graph import TokenGraph, length_of, normalise_rows
from curvgraph.geometry.grc import grc_curvature, require_grc
from curvgraph.geometry.spec import EdgeChoice, GraphSpec
from curvgraph.profiling.head_results import Nodes
from curvgraph.profiling.token_numbers import token_curvature
from curvgraph.profiling.token_views import View, ViewScope, package_view, window_view


class MapProblem(NamedTuple):
    """One attention map, and which of its edges to solve."""

    attention: np.ndarray
    graph: TokenGraph
    ends: np.ndarray  # (2, n): masks of two sets of tokens; only edges between them are solved
    edges: EdgeChoice
    key: tuple[int, ...]  # seeds the draw of the edges


@dataclass(frozen=True)
class AttentionCurvature:
    """Curvature on the graph whose edge lengths follow from the attention weights.

    The other kinds are subclasses of this one.
    """

    spec: GraphSpec

    name: ClassVar[str] = "curvature"  # as it is written within a sentence
    meaning: ClassVar[str] = (
        "The Ollivier-Ricci curvature κ of an edge is 1 if its two tokens attend alike, 0 if what "
        "they attend to is as far apart as they are, and negative if it is further apart."
    )
    graph_name: ClassVar[str | None] = None  # set only if another package builds the graph
    caution: ClassVar[str | None] = None
    typical_column: ClassVar[str] = "mean"  # the column that best summarises a head
    is_raised_by_sinks: ClassVar[bool] = True
    is_directed: ClassVar[bool] = False
    needs_values: ClassVar[bool] = False
    # Whether statistics weigh an edge by its length, which then does not follow from its weight.
    weighs_by_length: ClassVar[bool] = False
    has_only_geodesic_edges: ClassVar[bool] = False
    forks_processes: ClassVar[bool] = False  # If so, no other thread may run while it solves.
    libraries: ClassVar[tuple[str, ...]] = ()  # further libraries whose versions are recorded

    def usable_edges(self, edges: EdgeChoice) -> EdgeChoice:
        """Resolve the option `edges`. Raises if this curvature cannot be computed here."""
        return edges

    def edge_lengths(self, weights: np.ndarray) -> np.ndarray:
        return length_of(weights, self.spec.length)

    def solve(
        self, problem: MapProblem, threads: int, on_solved: Callable[[float], None]
    ) -> tuple[EdgeCurvatures, float | None]:
        """Solve the chosen edges. Also estimate the map's mean, if that beats their plain mean."""
        return map_curvature(
            problem.graph, problem.edges, problem.key, problem.ends, threads, on_solved
        )

    def view(
        self, problem: MapProblem, nodes: Nodes, solved: EdgeCurvatures, scope: ViewScope
    ) -> View:
        """What a page shows of this map."""
        return window_view(problem.graph, nodes, solved, scope)

    def of_tokens(self, graph: TokenGraph, solved: EdgeCurvatures) -> np.ndarray:
        """Each token's curvature."""
        return token_curvature(graph)


class ValueSpaceCurvature(AttentionCurvature):
    """Curvature with the distances between the head's value vectors as edge lengths."""

    name = "curvature in value space"
    meaning = (
        "The Ollivier-Ricci curvature κ of an edge, with distances between the head's value "
        "vectors, is 1 if its two tokens draw on the same values, 0 if those values are as far "
        "apart as their own, and negative if they are further apart."
    )
    is_raised_by_sinks = False
    needs_values = True
    weighs_by_length = True
    has_only_geodesic_edges = True  # Distances are Euclidean, so no detour is shorter.


class PackageCurvature(AttentionCurvature):
    """Curvature as the package GraphRicciCurvature computes it, on the raw directed attention."""

    name = "curvature by GraphRicciCurvature"
    meaning = (
        "The Ollivier-Ricci curvature κ of an edge, from GraphRicciCurvature, takes attention as a "
        "length, so tokens that attend strongly are far apart: it is positive if its ends' "
        "neighbours are closer than the ends, and can be hugely negative on a faint edge."
    )
    graph_name = "GraphRicciCurvature's"
    caution = "on this graph a few faint edges can move a mean by hundreds"
    typical_column = "median"
    is_raised_by_sinks = False
    is_directed = True
    forks_processes = True
    libraries = ("GraphRicciCurvature",)

    def usable_edges(self, edges: EdgeChoice) -> EdgeChoice:
        require_grc()
        return 128 if edges == "auto" else edges  # The package gives no bounds to choose edges by.

    def edge_lengths(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def solve(
        self, problem: MapProblem, threads: int, on_solved: Callable[[float], None]
    ) -> tuple[EdgeCurvatures, None]:
        rows = normalise_rows(problem.attention.astype(float))
        solved = grc_curvature(rows, problem.edges, problem.key, threads, problem.ends)
        on_solved(1)
        return solved, None

    def view(
        self, problem: MapProblem, nodes: Nodes, solved: EdgeCurvatures, scope: ViewScope
    ) -> View:
        return package_view(problem.attention, nodes, solved)

    def of_tokens(self, graph: TokenGraph, solved: EdgeCurvatures) -> np.ndarray:
        return mean_at_nodes(solved, graph.n)


def curvature_kind(spec: GraphSpec, graph: str = "attention") -> AttentionCurvature:
    """The curvature that the options `spec` and `graph` of a profile ask for."""
    if graph == "grc":
        return PackageCurvature(spec)
    return ValueSpaceCurvature(spec) if spec.is_in_value_space else AttentionCurvature(spec)
