"""The methods paragraph of `curvgraph graph`."""

from pathlib import Path

from curvgraph.networks.record import NetworkRecord
from curvgraph.reporting.phrases import counted


def methods(record: NetworkRecord, node_count: int, edge_count: int) -> list[str]:
    kind = "directed" if record.directed else "undirected"
    lengths = "All edges had the length 1."
    if record.weight:
        origin = "the mean weight divided by its own" if record.reading["invert"] else "its weight"
        lengths = f"An edge's length was {origin} ({record.weight}), in units of {record.unit:.4g}."
    neighbours = "predecessors for x, and successors for y" if record.directed else "neighbours"
    sentences = [
        f"The {kind} graph {Path(record.file).name} had {counted(node_count, 'node')} and "
        f"{counted(edge_count, 'edge')}. {lengths}",
        "An edge's Ollivier-Ricci curvature (Ollivier, 2009) was κ(x, y) = 1 − W₁(μₓ, μᵧ)/d(x, y), "
        "where d is the shortest-path distance, and the Wasserstein distance W₁ was computed "
        f"exactly. A node's measure μ kept a share of {record.alpha:g} on the node, and gave the "
        f"rest to its {neighbours}, in proportion to {record.base:.4g} ^ −(length ^ "
        f"{record.exp_power:g}).",
    ]
    if record.iterations:
        sentences.append(
            f"We ran up to {counted(record.iterations, 'step')} of Ricci flow (Ni et al., 2019), "
            f"each of which multiplied a length by 1 − {record.step:g} κ and rescaled each "
            "component to a mean length of 1. We then cut edges from the longest down, and in each "
            "branch kept the communities of highest modularity."
        )
    return sentences
