"""Communities from the lengths that a Ricci flow leaves.

Cutting ever shorter edges splits a graph into a tree of ever smaller groups. Modularity is a sum
over the groups, so the best place to stop can be found for each branch of that tree.
"""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from curvgraph.networks.network import Network

# Lengths within this ratio are cut together, since edges that are symmetric differ by rounding.
_TIE_RATIO = 1 + 1e-9


def communities(network: Network, lengths: np.ndarray) -> np.ndarray:
    """Return each node's community. The communities are numbered from the largest."""
    n = len(network.nodes)
    if not len(lengths):
        return np.arange(n)
    children, merge_ranks, edges_between = _merge_tree(network, lengths)
    is_whole = _groups_kept_whole(network, children, merge_ranks, edges_between)
    # From the top of the tree down, a group that is kept whole passes its label on to its nodes.
    labels = [group if is_kept else -1 for group, is_kept in enumerate(is_whole)]
    for group in range(len(labels) - 1, n - 1, -1):
        if labels[group] >= 0:
            first, second = children[group - n]
            labels[first] = labels[second] = labels[group]
    _, first_nodes, community_of, sizes = np.unique(
        labels[:n], return_index=True, return_inverse=True, return_counts=True
    )
    return np.asarray(np.lexsort((first_nodes, -sizes)).argsort()[community_of])


def _groups_kept_whole(
    network: Network,
    children: list[tuple[int, int]],
    merge_ranks: list[int],
    edges_between: list[int],
) -> list[bool]:
    """Decide for each group of the merge tree whether it adds most to modularity uncut.

    A group is a single node, or else the two groups that a merge joins. The nodes come first, and
    each merged group comes after its two children.
    """
    n, m = len(network.nodes), len(network.edges)
    source_share, target_share = (shares.tolist() for shares in _end_shares(network))
    # A group's score is what it adds to modularity, either whole or split in the best way.
    whole_score = [-source_share[node] * target_share[node] for node in range(n)]
    split_score = whole_score.copy()
    inside_share = [0.0] * n  # the share of all edges that lie inside each group
    rank = [0] * n + merge_ranks
    is_whole = [True] * n + [False] * len(children)
    for group, (first, second) in enumerate(children, n):
        for child in (first, second):
            # A child of its parent's rank is cut along with its parent, so it cannot stay whole.
            is_whole[child] = rank[child] < rank[group] and whole_score[child] >= split_score[child]
        split_score.append(
            sum(
                whole_score[child] if is_whole[child] else split_score[child]
                for child in (first, second)
            )
        )
        source_share.append(source_share[first] + source_share[second])
        target_share.append(target_share[first] + target_share[second])
        inside_share.append(
            inside_share[first] + inside_share[second] + edges_between[group - n] / m
        )
        whole_score.append(inside_share[group] - source_share[group] * target_share[group])
        is_whole[group] = whole_score[group] >= split_score[group]
    return is_whole


def _end_shares(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's share of the edges' sources, and its share of their targets."""
    n, m = len(network.nodes), len(network.edges)
    if not network.is_directed:
        return network.degrees / (2 * m), network.degrees / (2 * m)
    sources, targets = (np.bincount(ends, minlength=n) / m for ends in network.edges.T)
    return sources, targets


def _merge_tree(
    network: Network, lengths: np.ndarray
) -> tuple[list[tuple[int, int]], list[int], list[int]]:
    """Join groups by the shortest edges first.

    Returns each merge's two groups, the rank of its length, and how many edges lie between the two.
    """
    n = len(network.nodes)
    ascending = np.sort(lengths)
    distinct_lengths = ascending[np.append(True, ascending[1:] > ascending[:-1] * _TIE_RATIO)]
    ranks = distinct_lengths.searchsorted(lengths, "right")
    tree = minimum_spanning_tree(network.matrix(ranks)).tocoo()
    order = tree.data.argsort(kind="stable")
    # These lists are a union-find forest over the nodes, in which a root is its own leader.
    leader = list(range(n))
    size = [1] * n
    group_of_root = list(range(n))
    joined_at = [n] * n  # the merge at which each node got its leader
    children = []
    for merge, ends in enumerate(np.column_stack([tree.row, tree.col])[order].tolist()):
        for side in (0, 1):
            while leader[ends[side]] != ends[side]:
                ends[side] = leader[ends[side]]
        small, large = sorted(ends, key=size.__getitem__)
        children.append((group_of_root[small], group_of_root[large]))
        leader[small] = large
        joined_at[small] = merge
        group_of_root[large] = n + merge
        size[large] += size[small]
    edge_counts = _count_edges_by_merge(
        network.edges, np.array(leader), np.array(joined_at), len(children)
    )
    return children, tree.data[order].astype(int).tolist(), edge_counts.tolist()


def _count_edges_by_merge(
    edges: np.ndarray, leader: np.ndarray, joined_at: np.ndarray, merge_count: int
) -> np.ndarray:
    """Count the edges whose two ends each merge brings into one group.

    Of an edge's ends, the one that joined earlier climbs to its leader, until the two meet.
    """
    one, other = edges.T
    counts = np.zeros(merge_count, int)
    while len(one):
        is_earlier = joined_at[one] < joined_at[other]
        one, other = np.where(is_earlier, one, other), np.where(is_earlier, other, one)
        have_met = leader[one] == other
        counts += np.bincount(joined_at[one[have_met]], minlength=merge_count)
        one, other = leader[one[~have_met]], other[~have_met]
    return counts


def modularity(network: Network, labels: np.ndarray) -> float:
    """Return Newman's modularity, in which every edge counts once, whatever its length."""
    source_shares, target_shares = (np.bincount(labels, shares) for shares in _end_shares(network))
    return float(np.equal(*labels[network.edges.T]).mean() - source_shares @ target_shares)
