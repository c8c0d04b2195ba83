"""The classes of GraphRicciCurvature on curvgraph's solver, so that a script changes its import.

    from curvgraph.grc import FormanRicci, OllivierRicci

docs/graphs.md lists where the results differ.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, Literal

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.networks.flow import CURVATURE, FIRST_CURVATURE, flow_graph
from curvgraph.networks.forman import set_forman, undirected
from curvgraph.networks.modularity_drops import cutoffs_at_drops
from curvgraph.networks.network import Attached, without_loops
from curvgraph.networks.ollivier import Method, ollivier_curvature
from curvgraph.networks.options import FlowOptions, Forman, Walk
from curvgraph.options.declaring import checked

__all__ = ["FormanRicci", "OllivierRicci"]

Transport = Literal["OTD", "ATD", "Sinkhorn", "OTDSinkhornMix"]
Clustering = tuple[float, dict[Hashable, int]]


def _default_to_one(attributes: Collection[dict[str, Any]], weight: str) -> None:
    if not any(weight in own for own in attributes):
        for own in attributes:
            own[weight] = 1.0


def _weighted(graph: nx.Graph, weight: str) -> nx.Graph:
    _default_to_one([own for _, _, own in graph.edges(data=True)], weight)
    return graph


class OllivierRicci:
    """Ollivier-Ricci curvature, Ricci flow and communities of a copy of a graph, kept as `G`.

    Args:
        G: A networkx `Graph` or `DiGraph`. Self-loops are removed from the copy.
        weight: The edge attribute that holds a length. If no edge has it, it is set to 1.
        alpha: The share of its mass that a node keeps.
        method: `"OTD"`, `"Sinkhorn"` and `"OTDSinkhornMix"` all give the exact transport cost.
            `"ATD"` takes the mean distance between the two ends' neighbours in its place.
        base: A neighbour's share is in proportion to base ** -(length ** exp_power).
        exp_power: With 0, all neighbours get equal shares.
        proc: How many threads to use. By default, one for each core.
        chunksize: Not needed.
        shortest_path: Not needed: the faster way is chosen for each graph.
        cache_maxsize: Not needed.
        nbr_topk: Only so many of a node's nearest neighbours get mass.
        verbose: Not needed: long work has a progress bar, and nothing is logged.

    Example:
        >>> ricci = OllivierRicci(nx.Graph(nx.karate_club_graph().edges))
        >>> round(ricci.compute_ricci_curvature()[0][1]["ricciCurvature"], 3)
        0.111
    """

    def __init__(
        self,
        G: nx.Graph,
        weight: str = "weight",
        alpha: float = 0.5,
        method: Transport = "OTDSinkhornMix",
        base: float = math.e,
        exp_power: float = 2,
        proc: int | None = None,
        chunksize: int | None = None,
        shortest_path: str = "all_pairs",
        cache_maxsize: int | None = 1_000_000,
        nbr_topk: int = 3000,
        verbose: str = "ERROR",
    ) -> None:
        self.G = _weighted(without_loops(G), weight)
        self.weight, self.alpha, self.method = weight, alpha, method
        self.base, self.exp_power, self.proc, self.nbr_topk = base, exp_power, proc, nbr_topk
        self.chunksize, self.shortest_path = chunksize, shortest_path
        self.cache_maxsize = cache_maxsize
        self.lengths: dict[Any, Any] = {}
        self.densities: dict[Any, Any] = {}
        self._smaller_components: set[Hashable] = set()
        self._method()

    def set_verbose(self, verbose: str) -> None:
        """Accepted for the scripts that call it. Nothing is logged."""

    def _method(self) -> Method:
        """From the attributes as they now are, since scripts change them between calls."""
        is_average = checked("method", self.method, Transport) == "ATD"
        return Method(
            Walk(alpha=self.alpha, base=self.base, exp_power=self.exp_power),
            threads=None if self.proc is None else checked("proc", self.proc, int, 1),
            is_average=is_average,
            most_neighbours=None if is_average else checked("nbr_topk", self.nbr_topk, int, 1),
            evens_out=True,
        )

    def compute_ricci_curvature(self) -> nx.Graph:
        """Set `ricciCurvature` on the edges and nodes of `G`, and return it."""
        attached = Attached(self.G, self.weight)
        attached.set_curvature(CURVATURE, ollivier_curvature(attached.network, self._method()))
        return self.G

    def compute_ricci_curvature_edges(
        self, edge_list: Iterable[tuple[Hashable, Hashable]] | None = None
    ) -> dict[tuple[Hashable, Hashable], float]:
        """Return the curvature of these pairs of nodes, or if there are none, of every edge."""
        attached = Attached(self.G, self.weight)
        wanted = [] if edge_list is None else [(source, target) for source, target in edge_list]
        wanted = wanted or list(self.G.edges)
        for pair in wanted:
            if pair[0] == pair[1] or not all(end in attached.number for end in pair):
                raise CurvgraphError(f"{pair!r} is not two nodes of the graph: leave it out.")
        pairs = np.array([attached.number[end] for pair in wanted for end in pair], int)
        found = ollivier_curvature(attached.network, self._method(), pairs.reshape(-1, 2))
        return dict(zip(wanted, found.tolist(), strict=True))

    def compute_ricci_flow(
        self,
        iterations: int = 10,
        step: float = 1,
        delta: float = 1e-4,
        surgery: tuple[Callable[[nx.Graph, str], nx.Graph], int] | None = None,
    ) -> nx.Graph:
        """Flow the lengths of `G`, from where any earlier call left them, and return it.

        Args:
            iterations: The most steps to take.
            step: A step multiplies each length by 1 - step × κ.
            delta: A component stops early once its curvatures are this close together.
            surgery: A function and a number k. After the steps k + 1, 2k + 1 and so on, the
                function gets the graph and `weight`, and returns the graph to go on with.
        """
        schedule = FlowOptions(iterations=iterations, step=step, delta=delta)
        if surgery is None:
            surgery = (lambda graph, _: graph), schedule.iterations + 1
        if not (isinstance(surgery, tuple | list) and len(surgery) == 2 and callable(surgery[0])):
            raise OptionError("surgery", surgery, "give a function and a number of steps")
        function, every = surgery[0], checked("surgery's number of steps", surgery[1], int, 1)
        attached = Attached(self.G, self.weight)
        self.weight = self.weight or "weight"
        parts = attached.network.components()
        is_smaller = parts != np.bincount(parts, minlength=1).argmax()
        self._smaller_components = {attached.network.nodes[k] for k in np.flatnonzero(is_smaller)}
        self.G = flow_graph(
            attached,
            self.weight,
            self._method(),
            schedule,
            lambda graph: function(graph, self.weight),
            range(every + 1, schedule.iterations + 1, every),
        )
        return self.G

    def ricci_community(
        self, cutoff_step: float = 0.025, drop_threshold: float = 0.01
    ) -> Clustering:
        """Return the last of `ricci_community_all_possible_clusterings`, which is the finest."""
        return self.ricci_community_all_possible_clusterings(cutoff_step, drop_threshold)[-1]

    def ricci_community_all_possible_clusterings(
        self, cutoff_step: float = 0.025, drop_threshold: float = 0.01
    ) -> list[Clustering]:
        """Return cutoffs from long to short, each with every node's component under it.

        If `G` has not been flowed, that is done first.

        Args:
            cutoff_step: The spacing of the cutoffs that are tried, from the longest edge down to 1.
            drop_threshold: One is kept if the cutoff before it has less modularity by this share.
        """
        spacing = checked("cutoff_step", cutoff_step, float, 1e-6)
        threshold = checked("drop_threshold", drop_threshold, float)
        if not nx.get_edge_attributes(self.G, FIRST_CURVATURE):
            self.compute_ricci_flow()
        network = Attached(self.G, self.weight).network
        is_main = np.array([node not in self._smaller_components for node in network.nodes], bool)
        cutoffs = cutoffs_at_drops(network, is_main[network.edges[:, 0]], spacing, threshold)
        if not cutoffs:
            raise CurvgraphError(
                "Modularity has no drop to cut at: flow for more iterations, lower drop_threshold, "
                "or use curvgraph.ricci_communities."
            )
        labels = (network.components(network.lengths <= cutoff).tolist() for cutoff in cutoffs)
        return [
            (cutoff, dict(zip(network.nodes, own, strict=True)))
            for cutoff, own in zip(cutoffs, labels, strict=True)
        ]


class FormanRicci:
    """Forman-Ricci curvature of an undirected copy of a graph, kept as `G`.

    Args:
        G: A networkx `Graph` or `DiGraph`. Self-loops are removed from the copy.
        weight: The attribute that holds the weights of edges and of nodes. Where none has it, it is
            set to 1.
        method: `"1d"`, `"augmented"` or `"balanced"`, as in `curvgraph.forman_curvature`.
        verbose: Not needed: nothing is logged.

    Example:
        >>> forman = FormanRicci(nx.Graph(nx.karate_club_graph().edges))
        >>> forman.compute_ricci_curvature()[0][2]["formanCurvature"]
        -7.0
    """

    def __init__(
        self,
        G: nx.Graph,
        weight: str = "weight",
        method: Forman = "augmented",
        verbose: str = "ERROR",
    ) -> None:
        self.G, self.weight = _weighted(undirected(G), weight), weight
        self.method: Forman = checked("method", method, Forman)
        _default_to_one(self.G.nodes.values(), weight)

    def compute_ricci_curvature(self) -> nx.Graph:
        """Set `formanCurvature` on the edges and nodes of `G`, and return it."""
        method = checked("method", self.method, Forman)
        weight = None if method == "balanced" else self.weight
        set_forman(Attached(self.G, weight), weight, method)
        return self.G
