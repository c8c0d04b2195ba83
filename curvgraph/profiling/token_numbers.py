"""What `--save-tokens` measures of each token, on one head's map or on a layer's mean map."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from curvgraph.attention.maps import AttentionMap
from curvgraph.geometry.curvature import mean_at_nodes
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.neighbourhoods import strongest_curvatures
from curvgraph.geometry.spec import GraphSpec
from curvgraph.geometry.tiled_graph import in_tiles
from curvgraph.profiling.head_results import Nodes, TokenNumbers, TokenResult
from curvgraph.profiling.mean_maps import mean_graphs
from curvgraph.profiling.node_masks import NodeMask

# A token's curvature is the mean over this many of its strongest edges. The mean over all of its
# edges would cost a hundred times as much as a sampled profile.
EDGES_PER_TOKEN = 2


def token_curvature(graph: TokenGraph) -> np.ndarray:
    edges, chosen_by_end = strongest_curvatures(graph, EDGES_PER_TOKEN)
    return mean_at_nodes(edges, graph.n, chosen_by_end)


def mean_over_queries(received: np.ndarray, nodes: Nodes) -> np.ndarray:
    """Divide the attention (windows, n) that the nodes receive by each window's queries."""
    query_counts = (nodes.ends[0] & nodes.is_real).sum(1, keepdims=True)
    return np.asarray(received / query_counts.clip(1))


def measure_mean_map(
    attention: AttentionMap, mask: NodeMask, heads: Sequence[int], position: int, spec: GraphSpec
) -> TokenResult:
    """Measure the tokens of one input on the mean of these heads' maps."""
    nodes = mask.nodes
    received, entropy, curvature = np.zeros((3, *nodes.is_real.shape))
    for window, graph in enumerate(mean_graphs(attention, mask, heads, position, spec)):
        for queries in in_tiles(np.arange(graph.n)):
            rows = graph.normalised_rows(queries)
            entropy[window, queries] = entr(rows).sum(1)
            received[window] += rows[nodes.ends[0, queries]].sum(0)
        curvature[window] = token_curvature(graph)
    numbers = TokenNumbers(mean_over_queries(received, nodes), entropy, curvature)
    return TokenResult(position, attention.stack, attention.layer, None, nodes, numbers)
