"""GraphRicciCurvature's rule for where to cut a flowed graph, for the scripts that rely on it."""

import numpy as np

from curvgraph.networks.network import Network
from curvgraph.options.declaring import checked

# Below this modularity, the graph counts as not yet split.
_MIN_MODULARITY = 1e-4


def checked_cutoff_options(cutoff_step: float, drop_threshold: float) -> tuple[float, float]:
    spacing = checked("cutoff_step", cutoff_step, float, 1e-6)
    return spacing, checked("drop_threshold", drop_threshold, float)


def cutoffs_at_drops(
    network: Network, is_counted: np.ndarray, spacing: float, threshold: float
) -> list[float]:
    """Return the cutoffs, from long to short, above which modularity drops.

    It drops if the next longer cutoff has less by over the share `threshold`. A cutoff's modularity
    is that of the counted edges that are no longer than it, with their lengths as weights.
    """
    rows = np.flatnonzero(is_counted)
    rows = rows[network.lengths[rows].argsort()]
    lengths = network.lengths[rows]
    cutoffs = np.arange(lengths.max(initial=0), 1, -spacing)
    # Cutoffs that keep the same edges are scored once.
    kept_counts, count_index = np.unique(
        lengths.searchsorted(cutoffs, "right"), return_inverse=True
    )
    scores = np.array([_modularity_of_pieces(network, rows[:count]) for count in kept_counts])
    modularities = scores[count_index]
    at_longer, at_shorter = modularities[:-1], modularities[1:]
    is_drop = (at_longer > _MIN_MODULARITY) & (
        at_shorter - at_longer > max(threshold, 0) * at_shorter
    )
    return list(cutoffs[1:][is_drop].tolist())


def _modularity_of_pieces(network: Network, rows: np.ndarray) -> float:
    """Return the modularity of the components that these edges form.

    No edge joins two components, so only their shares of the total length matter.
    """
    totals = np.bincount(network.components(rows)[network.edges[rows, 0]], network.lengths[rows])
    return float(1 - (totals @ totals) / totals.sum() ** 2) if len(rows) else 0.0
