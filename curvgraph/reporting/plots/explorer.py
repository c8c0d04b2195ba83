"""What the page's script needs to show a head when it is clicked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from curvgraph.reporting.plots.canvas import COLOURS, MISSING
from curvgraph.reporting.plots.profile import histogram
from curvgraph.reporting.schema import HEAD


def explorer(heads: pd.DataFrame, slices: pd.DataFrame, examples: Sequence[Any]) -> dict[str, Any]:
    by_head = dict(iter(slices.groupby(HEAD).curvature))
    records = heads.round(4).astype(object).where(heads.notna(), None).to_dict("records")
    for record in records:
        if (values := by_head.get(tuple(record[key] for key in HEAD))) is not None:
            shares, bounds = histogram(values.to_numpy())
            record["histogram"] = {"shares": shares.tolist(), "low": bounds[0], "high": bounds[-1]}
    return {
        "heads": records,
        "examples": examples,
        "colours": [to_hex(colour) for colour in COLOURS(np.linspace(0, 1, 101))],
        "missing": MISSING,
    }
