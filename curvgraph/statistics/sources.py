"""Joining inputs that are not independent into sources."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def joined_sources(count: int, links: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return, for each of `count` inputs, the first input of its source.

    Each link is a list of inputs and a list of keys. Inputs with the same key in one link have one
    source, and so have those that are tied through others.
    """
    ends = [np.tile(np.arange(count), (2, 1))]  # Every input is tied to itself.
    for inputs, keys in links:
        _, first_with_key, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        ends.append(np.stack([inputs, inputs[first_with_key][key_indices]]))
    pairs = np.hstack(ends)
    ties = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    _, components = connected_components(ties, directed=False)
    _, first_inputs = np.unique(components, return_index=True)
    return np.asarray(first_inputs[components])


def links_by(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have a value, and a key for each, as `joined_sources` takes them."""
    keys, _ = pd.factorize(column)
    return np.flatnonzero(keys >= 0), keys[keys >= 0]


def sources_of(*tables: pd.DataFrame) -> np.ndarray:
    """Number the source of each row, in tables of inputs that line up with each other."""
    columns = [table[name] for table in tables for name in ("checksum", "copy_of", "source_input")]
    return joined_sources(len(tables[0]), map(links_by, columns))
