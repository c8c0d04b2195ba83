"""Ricci flow: edges of positive curvature shrink, and those of negative curvature grow."""

from collections.abc import Callable, Container
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.solver.sparse.pairs import OnSolved
from curvgraph.networks.network import Attached, Network
from curvgraph.networks.ollivier import Method, Ollivier
from curvgraph.networks.options import FlowOptions

CURVATURE, FIRST_CURVATURE = "ricciCurvature", "original_RC"
# The graph attribute that names the edge attribute in which a flow has left its lengths.
FLOWED_LENGTHS = "flowed_lengths"
# The mean length is 1. An edge whose ends are closer than this is left as it is.
_COLLAPSED = 1e-7
# No length falls below the first, nor below the second times the longest.
_SHORTEST, _SHORTEST_SHARE = 1e-9, 1e-11


class Flow:
    """Each part of the graph flows on its own, and keeps a mean length of 1."""

    def __init__(
        self,
        network: Network,
        method: Method,
        schedule: FlowOptions,
        parts: np.ndarray | None = None,
    ) -> None:
        """`parts` numbers each node's part. By default, the parts are the components."""
        self.ollivier = Ollivier(network, method, is_repeated=schedule.iterations > 0)
        self.parts = network.components() if parts is None else parts
        self.lengths = self._distances = network.lengths
        self.curvature = np.full(len(self.lengths), np.nan)
        self._schedule = schedule
        self._part = np.unique(self.parts[network.edges[:, 0]], return_inverse=True)[1]
        self._is_moving = np.ones(len(self.lengths), bool)

    @property
    def has_ended(self) -> bool:
        return not self._is_moving.any()

    def measure(self, on_solved: OnSolved) -> None:
        self.curvature, self._distances = self.ollivier.solve(self.lengths, on_solved)

    def advance(self, on_solved: OnSolved) -> None:
        part, step = self._part, self._schedule.step
        factors = 1 - step * self._rates()
        sizes = np.bincount(part)
        if (factors[self._is_moving & (sizes[part] > 1)] < -_SHORTEST).any():
            raise OptionError("step", step, "a length would fall below 0, so give 1 or less")
        lengths = self.lengths * factors.clip(_SHORTEST)
        lengths *= (sizes / np.bincount(part, lengths))[part]
        lengths = np.where(self._is_moving, lengths, self.lengths)
        self.lengths = lengths.clip(max(_SHORTEST, _SHORTEST_SHARE * lengths.max()))
        self.measure(on_solved)
        least, most = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
        np.minimum.at(least, part, rates := self._rates())
        np.maximum.at(most, part, rates)
        self._is_moving &= (most - least >= self._schedule.delta)[part]

    def _rates(self) -> np.ndarray:
        means = np.bincount(self._part, self.lengths) / np.bincount(self._part)
        return np.where(self._distances < _COLLAPSED * means[self._part], 0.0, self.curvature)


def run_flow(network: Network, method: Method, schedule: FlowOptions) -> tuple[np.ndarray, Flow]:
    """The curvature at the start, and the flow at its end."""
    flow = Flow(network, method, schedule)
    title = "Ricci flow" if schedule.iterations else "Curvature"
    with flow.ollivier.progress(title, schedule.iterations + 1) as on_solved:
        flow.measure(on_solved)
        first = flow.curvature
        for _ in range(schedule.iterations):
            if not flow.has_ended:
                flow.advance(on_solved)
    return first, flow


def flow_graph(
    attached: Attached,
    weight: str,
    method: Method,
    schedule: FlowOptions,
    surgery: Callable[[nx.Graph], Any],
    surgery_steps: Container[int],
) -> nx.Graph:
    """Flow a graph in place. Surgery follows the given steps, counted from 1, and may replace it.

    The step after a surgery goes by the curvatures from before it, and the parts stay what they
    were, so that the pieces of one keep their relative sizes.
    """
    flow = Flow(attached.network, method, schedule)
    part_of = dict(zip(attached.network.nodes, flow.parts.tolist(), strict=True))

    def write() -> None:
        attached.graph.graph[FLOWED_LENGTHS] = weight
        attached.set_on_edges(weight, flow.lengths)
        attached.set_curvature(CURVATURE, flow.curvature)

    with flow.ollivier.progress("Ricci flow", schedule.iterations + 1) as on_solved:
        flow.measure(on_solved)
        if not all(FIRST_CURVATURE in own for own in attached.attributes):
            attached.set_on_edges(FIRST_CURVATURE, flow.curvature)
        for step in range(1, schedule.iterations + 1):
            if not flow.has_ended:
                flow.advance(on_solved)
            if step in surgery_steps and not flow.has_ended:
                write()
                if not isinstance(graph := surgery(attached.graph), nx.Graph):
                    raise CurvgraphError(
                        f"The surgery returned a {type(graph).__name__}: return the graph."
                    )
                if step == schedule.iterations:
                    return graph
                attached = Attached(graph, weight)
                parts = np.array([part_of.get(node, 0) for node in graph], int)
                flow = Flow(attached.network, method, schedule, parts)
                flow.curvature[:] = [own.get(CURVATURE, np.nan) for own in attached.attributes]
                if np.isnan(flow.curvature).any():
                    flow.measure(lambda _: None)
    write()
    return attached.graph


def cut_longest(graph: nx.Graph, weight: str, share: float) -> nx.Graph:
    """Remove up to this share of the edges, the longest first. Equal lengths share their fate."""
    edges = list(graph.edges(data=weight))
    lengths = np.sort([length for *_, length in edges])
    longest_kept = lengths[max(len(edges) - 1 - int(share * len(edges)), 0)] * (1 + 1e-9)
    graph.remove_edges_from([(u, v) for u, v, length in edges if length > longest_kept])
    return graph
