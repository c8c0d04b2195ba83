"""GraphRicciCurvature's interface on curvgraph's solver. A script need only change its imports.

    from curvgraph.grc import FormanRicci, OllivierRicci
    from curvgraph.grc.util import cut_graph_by_cutoff, get_rf_metric_cutoff

docs/graphs.md lists where the results differ.
"""

from curvgraph.grc import util
from curvgraph.grc.classes import FormanRicci, OllivierRicci

__all__ = ["FormanRicci", "OllivierRicci", "util"]
