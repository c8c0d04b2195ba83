"""The two classes of GraphRicciCurvature."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, Literal

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.grc.modularity_drops import checked_cutoff_options, cutoffs_at_drops
from curvgraph.networks.flow import CURVATURE, FIRST_CURVATURE, flow_graph
from curvgraph.networks.forman import set_forman, undirected
from curvgraph.networks.network import AttachedNetwork, without_loops
from curvgraph.networks.ollivier import CurvatureMethod, ollivier_curvature
from curvgraph.networks.options import FlowOptions, Forman, Walk
from curvgraph.options.declaring import checked

Transport = Literal["OTD", "ATD", "Sinkhorn", "OTDSinkhornMix"]
Clustering = tuple[float, dict[Hashable, int]]


def _default_to_one(attribute_dicts: Collection[dict[str, Any]], weight: str) -> None:
    """Give all these edges or nodes the weight 1, unless one of them has a weight."""
    if not any(weight in attributes for attributes in attribute_dicts):
        for attributes in attribute_dicts:
            attributes[weight] = 1.0


def _with_default_weights(graph: nx.Graph, weight: str) -> nx.Graph:
    _default_to_one([attributes for _, _, attributes in graph.edges(data=True)], weight)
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
        nbr_topk: At most this many of a node's neighbours get mass, the nearest first.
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
        self.G = _with_default_weights(without_loops(G), weight)
        self.weight = weight
        self.alpha = alpha
        self.method = method
        self.base = base
        self.exp_power = exp_power
        self.proc = proc
        self.nbr_topk = nbr_topk
        self.chunksize = chunksize
        self.shortest_path = shortest_path
        self.cache_maxsize = cache_maxsize
        self.lengths: dict[Any, Any] = {}
        self.densities: dict[Any, Any] = {}
        self._nodes_of_smaller_components: set[Hashable] = set()
        self._current_method()  # This refuses invalid arguments at once.

    def set_verbose(self, verbose: str) -> None:
        """Do nothing, since nothing is logged. It exists for the scripts that call it."""

    def _current_method(self) -> CurvatureMethod:
        """Build the method from the current attributes, since scripts change them between calls."""
        is_average = checked("method", self.method, Transport) == "ATD"
        return CurvatureMethod(
            Walk(alpha=self.alpha, base=self.base, exp_power=self.exp_power),
            threads=None if self.proc is None else checked("proc", self.proc, int, 1),
            is_average=is_average,
            most_neighbours=None if is_average else checked("nbr_topk", self.nbr_topk, int, 1),
            evens_out=True,
        )

    def compute_ricci_curvature(self) -> nx.Graph:
        """Set `ricciCurvature` on the edges and nodes of `G`, and return it."""
        attached = AttachedNetwork(self.G, self.weight)
        attached.set_curvature(
            CURVATURE, ollivier_curvature(attached.network, self._current_method())
        )
        return self.G

    def compute_ricci_curvature_edges(
        self, edge_list: Iterable[tuple[Hashable, Hashable]] | None = None
    ) -> dict[tuple[Hashable, Hashable], float]:
        """Return the curvature of these pairs of nodes, or if there are none, of every edge."""
        attached = AttachedNetwork(self.G, self.weight)
        pairs = [] if edge_list is None else [(source, target) for source, target in edge_list]
        if not pairs:
            pairs = list(self.G.edges)
        for pair in pairs:
            source, target = pair
            if source == target or not all(end in attached.node_numbers for end in pair):
                raise CurvgraphError(f"{pair!r} is not two nodes of the graph: leave it out.")
        ends = np.array([attached.node_numbers[end] for pair in pairs for end in pair], int)
        curvature = ollivier_curvature(
            attached.network, self._current_method(), ends.reshape(-1, 2)
        )
        return dict(zip(pairs, curvature.tolist(), strict=True))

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
        flow_options = FlowOptions(iterations=iterations, step=step, delta=delta)
        if surgery is None:
            surgery = (lambda graph, _: graph), flow_options.iterations + 1
        if not (isinstance(surgery, tuple | list) and len(surgery) == 2 and callable(surgery[0])):
            raise OptionError("surgery", surgery, "give a function and a number of steps")
        operate, interval = surgery
        interval = checked("surgery's number of steps", interval, int, 1)
        attached = AttachedNetwork(self.G, self.weight)
        self.weight = self.weight or "weight"
        components = attached.network.components()
        is_smaller = components != np.bincount(components, minlength=1).argmax()
        self._nodes_of_smaller_components = {
            attached.network.nodes[k] for k in np.flatnonzero(is_smaller)
        }
        self.G = flow_graph(
            attached,
            self.weight,
            self._current_method(),
            flow_options,
            surgery=lambda graph: operate(graph, self.weight),
            surgery_steps=range(interval + 1, flow_options.iterations + 1, interval),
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
            drop_threshold: A cutoff is kept if the one before it has less modularity by this share.
        """
        spacing, threshold = checked_cutoff_options(cutoff_step, drop_threshold)
        if not nx.get_edge_attributes(self.G, FIRST_CURVATURE):
            self.compute_ricci_flow()
        network = AttachedNetwork(self.G, self.weight).network
        is_main = np.array(
            [node not in self._nodes_of_smaller_components for node in network.nodes], bool
        )
        cutoffs = cutoffs_at_drops(network, is_main[network.edges[:, 0]], spacing, threshold)
        if not cutoffs:
            raise CurvgraphError(
                "Modularity has no drop to cut at: flow for more iterations, lower drop_threshold, "
                "or use curvgraph.ricci_communities."
            )
        clusterings: list[Clustering] = []
        for cutoff in cutoffs:
            components = network.components(network.lengths <= cutoff).tolist()
            clusterings.append((cutoff, dict(zip(network.nodes, components, strict=True))))
        return clusterings


class FormanRicci:
    """Forman-Ricci curvature of an undirected copy of a graph, kept as `G`.

    Args:
        G: A networkx `Graph` or `DiGraph`. Self-loops are removed from the copy.
        weight: The attribute that holds the weights of edges and of nodes. If no edge has it, it is
            set to 1 on every edge, and likewise for the nodes.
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
        self.G = _with_default_weights(undirected(G), weight)
        self.weight = weight
        self.method: Forman = checked("method", method, Forman)
        _default_to_one(self.G.nodes.values(), weight)

    def compute_ricci_curvature(self) -> nx.Graph:
        """Set `formanCurvature` on the edges and nodes of `G`, and return it."""
        method = checked("method", self.method, Forman)
        weight = None if method == "balanced" else self.weight
        set_forman(AttachedNetwork(self.G, weight), weight, method)
        return self.G
