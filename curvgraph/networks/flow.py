"""Ricci flow: edges of positive curvature shrink, and those of negative curvature grow."""

from collections.abc import Callable, Container
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.solver.sparse.pairs import OnSolved
from curvgraph.networks.network import AttachedNetwork, Network
from curvgraph.networks.ollivier import CurvatureMethod, Ollivier
from curvgraph.networks.options import FlowOptions

CURVATURE = "ricciCurvature"
FIRST_CURVATURE = "original_RC"
# This graph attribute names the edge attribute in which a flow has left its lengths.
FLOWED_LENGTHS = "flowed_lengths"
# An edge is left as it is if its ends are closer than this share of the mean length.
_COLLAPSED_SHARE = 1e-7
# No length falls below this floor, nor below this share of the longest length.
_MIN_LENGTH = 1e-9
_MIN_SHARE_OF_LONGEST = 1e-11


class Flow:
    """A Ricci flow. Each part of the graph flows on its own, and keeps a mean length of 1."""

    def __init__(
        self,
        network: Network,
        method: CurvatureMethod,
        flow_options: FlowOptions,
        parts: np.ndarray | None = None,
    ) -> None:
        """`parts` numbers each node's part. By default, the parts are the components."""
        self.ollivier = Ollivier(network, method, is_repeated=flow_options.iterations > 0)
        self.parts = network.components() if parts is None else parts
        self.lengths = self._distances = network.lengths
        self.curvature = np.full(len(self.lengths), np.nan)
        self._options = flow_options
        _, self._edge_parts = np.unique(self.parts[network.edges[:, 0]], return_inverse=True)
        self._is_moving = np.ones(len(self.lengths), bool)

    @property
    def has_ended(self) -> bool:
        return not self._is_moving.any()

    def measure(self, on_solved: OnSolved) -> None:
        """Compute the curvature under the current lengths."""
        self.curvature, self._distances = self.ollivier.solve(self.lengths, on_solved)

    def advance(self, on_solved: OnSolved) -> None:
        """Take one step, measure again, and stop the parts whose curvatures have evened out."""
        edge_parts = self._edge_parts
        step = self._options.step
        factors = 1 - step * self._shrink_rates()
        part_sizes = np.bincount(edge_parts)
        if (factors[self._is_moving & (part_sizes[edge_parts] > 1)] < -_MIN_LENGTH).any():
            raise OptionError("step", step, "a length would fall below 0, so give 1 or less")
        lengths = self.lengths * factors.clip(_MIN_LENGTH)
        lengths *= (part_sizes / np.bincount(edge_parts, lengths))[edge_parts]
        lengths = np.where(self._is_moving, lengths, self.lengths)
        self.lengths = lengths.clip(max(_MIN_LENGTH, _MIN_SHARE_OF_LONGEST * lengths.max()))
        self.measure(on_solved)
        rates = self._shrink_rates()
        lowest, highest = np.full(len(part_sizes), np.inf), np.full(len(part_sizes), -np.inf)
        np.minimum.at(lowest, edge_parts, rates)
        np.maximum.at(highest, edge_parts, rates)
        self._is_moving &= (highest - lowest >= self._options.delta)[edge_parts]

    def _shrink_rates(self) -> np.ndarray:
        """Return each edge's curvature, or 0 if the edge has collapsed."""
        mean_lengths = np.bincount(self._edge_parts, self.lengths) / np.bincount(self._edge_parts)
        has_collapsed = self._distances < _COLLAPSED_SHARE * mean_lengths[self._edge_parts]
        return np.where(has_collapsed, 0.0, self.curvature)


def run_flow(
    network: Network, method: CurvatureMethod, flow_options: FlowOptions
) -> tuple[np.ndarray, Flow]:
    """Return the curvature at the start, and the flow at its end."""
    flow = Flow(network, method, flow_options)
    title = "Ricci flow" if flow_options.iterations else "Curvature"
    with flow.ollivier.progress(title, flow_options.iterations + 1) as on_solved:
        flow.measure(on_solved)
        first_curvature = flow.curvature
        for _ in range(flow_options.iterations):
            if not flow.has_ended:
                flow.advance(on_solved)
    return first_curvature, flow


def flow_graph(
    attached: AttachedNetwork,
    weight: str,
    method: CurvatureMethod,
    flow_options: FlowOptions,
    surgery: Callable[[nx.Graph], Any],
    surgery_steps: Container[int],
) -> nx.Graph:
    """Flow a graph in place, and return it or the graph that a surgery has replaced it by.

    A surgery follows each of the `surgery_steps`, which are counted from 1. The step after it uses
    the curvatures from before it. The parts stay what they were, so that the pieces of a part that
    was cut keep their relative sizes.
    """
    flow = Flow(attached.network, method, flow_options)
    part_of = dict(zip(attached.network.nodes, flow.parts.tolist(), strict=True))

    def write_to_graph() -> None:
        attached.graph.graph[FLOWED_LENGTHS] = weight
        attached.set_on_edges(weight, flow.lengths)
        attached.set_curvature(CURVATURE, flow.curvature)

    with flow.ollivier.progress("Ricci flow", flow_options.iterations + 1) as on_solved:
        flow.measure(on_solved)
        if not all(FIRST_CURVATURE in attributes for attributes in attached.edge_attributes):
            attached.set_on_edges(FIRST_CURVATURE, flow.curvature)
        for step in range(1, flow_options.iterations + 1):
            if not flow.has_ended:
                flow.advance(on_solved)
            if step in surgery_steps and not flow.has_ended:
                write_to_graph()
                graph = surgery(attached.graph)
                if not isinstance(graph, nx.Graph):
                    raise CurvgraphError(
                        f"The surgery returned a {type(graph).__name__}: return the graph."
                    )
                if step == flow_options.iterations:
                    return graph
                attached = AttachedNetwork(graph, weight)
                parts = np.array([part_of.get(node, 0) for node in graph], int)
                flow = Flow(attached.network, method, flow_options, parts)
                flow.curvature[:] = [
                    attributes.get(CURVATURE, np.nan) for attributes in attached.edge_attributes
                ]
                if np.isnan(flow.curvature).any():
                    flow.measure(lambda _: None)
    write_to_graph()
    return attached.graph


def cut_longest(graph: nx.Graph, weight: str, share: float) -> nx.Graph:
    """Remove up to this share of the edges, the longest first. Equal lengths go or stay as one."""
    edges = list(graph.edges(data=weight))
    lengths = np.sort([length for *_, length in edges])
    longest_kept = lengths[max(len(edges) - 1 - int(share * len(edges)), 0)] * (1 + 1e-9)
    graph.remove_edges_from(
        [(source, target) for source, target, length in edges if length > longest_kept]
    )
    return graph
