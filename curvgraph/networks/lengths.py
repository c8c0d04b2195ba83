"""Turning the weights that a graph has into the lengths that curvature needs."""

import re
from dataclasses import replace

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.networks.network import Network

_WORDS_FOR_LENGTH = {"length", "distance", "dist", "cost", "km", "metre", "meter", "mile"}


def names_a_length(name: str) -> bool:
    """Whether a name says that the weights are lengths, as `distance_km` and `travelCost` do."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    return any(word.lower().removesuffix("s") in _WORDS_FOR_LENGTH for word in words)


def as_lengths(network: Network, name: str, invert: bool | None, choices: str) -> Network:
    """Read the network's weights as lengths or as strengths, unless it is unclear which they are.

    `name` is the column or attribute that the weights come from. `choices` is the error's remedy,
    which tells the user how to say what they are.
    """
    weights = network.lengths
    if invert:
        return replace(network, lengths=_mean_of_each_graph(network) / weights)
    if invert is None and has_unequal_lengths(network) and not names_a_length(name):
        raise CurvgraphError(
            f"The weights in {name}, from {weights.min():.10g} to {weights.max():.10g}, may be "
            f"strengths (larger is closer) or lengths (larger is further): {choices}."
        )
    return network


def has_unequal_lengths(network: Network) -> bool:
    return bool((network.lengths != network.lengths[:1]).any())


def mean_length(network: Network) -> float:
    lengths = network.lengths
    if not len(lengths):
        return 1.0
    return float((lengths / lengths.max()).mean() * lengths.max())  # A plain sum could overflow.


def _mean_of_each_graph(network: Network) -> float | np.ndarray:
    """Return the mean length, or if there are several graphs, that of each edge's graph."""
    graphs = network.graph_of_edge
    if graphs is None or not len(graphs):
        return mean_length(network)
    longest = np.zeros(graphs.max() + 1)
    np.maximum.at(longest, graphs, network.lengths)
    totals = np.bincount(graphs, network.lengths / longest[graphs])
    return np.asarray((totals / np.bincount(graphs).clip(1) * longest)[graphs])


def in_units(network: Network, unit: float | None) -> Network:
    """Divide the lengths by `unit`, by default their mean, so that metres and kilometres agree."""
    with np.errstate(over="ignore"):
        lengths = network.lengths / (unit or _mean_of_each_graph(network))
    if not ((lengths > 0) & (lengths < np.inf)).all():
        raise CurvgraphError(
            f"Edge lengths from {network.lengths.min():.3g} to {network.lengths.max():.3g} are too "
            "far apart, or too far from their unit: drop the longest or the shortest edges."
        )
    return replace(network, lengths=lengths)
