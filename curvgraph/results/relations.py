"""The sources of a stored run's inputs."""

import numpy as np
import pandas as pd

from curvgraph.stats import joined_sources
from curvgraph.storage.schema import INPUT_RELATIONS


def links_by(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a value, and a key for each, as `joined_sources` takes them."""
    keys, _ = pd.factorize(column)
    return np.flatnonzero(keys >= 0), keys[keys >= 0]


def sources_of(*tables: pd.DataFrame) -> np.ndarray:
    """A number for the source of each row, in tables of inputs that line up with each other."""
    columns = [table[name] for table in tables for name in ("checksum", *INPUT_RELATIONS)]
    return joined_sources(len(tables[0]), map(links_by, columns))
