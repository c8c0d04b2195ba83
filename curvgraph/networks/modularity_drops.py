"""GraphRicciCurvature's rule for where to cut a flowed graph, for the scripts that rely on it."""

import numpy as np

from curvgraph.networks.network import Network

# Below this, the graph counts as not yet split.
_SOME_MODULARITY = 1e-4


def cutoffs_at_drops(
    network: Network, is_counted: np.ndarray, spacing: float, threshold: float
) -> list[float]:
    """The cutoffs, from long to short, whose modularity falls by over a share at the next longer.

    It is the modularity of what is left of the counted edges, with their lengths as weights.
    """
    rows = np.flatnonzero(is_counted)
    rows = rows[network.lengths[rows].argsort()]
    lengths = network.lengths[rows]
    cutoffs = np.arange(lengths.max(initial=0), 1, -spacing)
    counts, places = np.unique(lengths.searchsorted(cutoffs, "right"), return_inverse=True)
    scores = np.array([_modularity_of_pieces(network, rows[:count]) for count in counts])[places]
    longer, shorter = scores[:-1], scores[1:]
    is_drop = (longer > _SOME_MODULARITY) & (shorter - longer > max(threshold, 0) * shorter)
    return list(cutoffs[1:][is_drop].tolist())


def _modularity_of_pieces(network: Network, rows: np.ndarray) -> float:
    """No edge joins two pieces, so only their shares of the total length matter."""
    shares = np.bincount(network.components(rows)[network.edges[rows, 0]], network.lengths[rows])
    return float(1 - (shares @ shares) / shares.sum() ** 2) if len(rows) else 0.0
