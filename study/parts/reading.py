"""What several parts read from their runs."""

import numpy as np
import pandas as pd

SIMPLER_MEASURES = ["entropy", "variance_total", "variance_queries", "sink_mass"]


def similarities(summary: pd.DataFrame) -> np.ndarray:
    """Return the token similarity of each hidden state, from a probe run's summary."""
    return np.asarray(summary.query("metric == 'similarity'").sort_values("level").value)
