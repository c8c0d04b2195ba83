"""The triangles and squares on each edge of an undirected graph, for Forman's curvature.

Both kernels take the graph in CSR form, and its edges sorted by their end of higher degree. That
end's neighbours are marked once for all its edges.
"""

import numpy as np

from curvgraph.geometry.solver.jit import routine


@routine
def triangles(
    starts: np.ndarray, nodes: np.ndarray, values: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """For each edge: how many there are, and the sums of their other sides' values at each end."""
    n, found = len(starts) - 1, np.zeros((len(edges), 3))
    marked_by, marks = np.zeros(n, np.int64), np.zeros(n)
    for row in range(len(edges)):
        large, small = edges[row, 0], edges[row, 1]
        if row == 0 or large != edges[row - 1, 0]:
            for entry in range(starts[large], starts[large + 1]):
                marked_by[nodes[entry]], marks[nodes[entry]] = large + 1, values[entry]
        for entry in range(starts[small], starts[small + 1]):
            if marked_by[nodes[entry]] == large + 1:
                found[row, 0] += 1
                found[row, 1] += marks[nodes[entry]]
                found[row, 2] += values[entry]
    return found


@routine
def squares(starts: np.ndarray, nodes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each edge: how many nodes make a square without a diagonal with it, over the most such
    squares that one of them is in.
    """
    n, found = len(starts) - 1, np.zeros(len(edges))
    of_large, of_small = np.zeros(n, np.int64), np.zeros(n, np.int64)
    counted_for, counts = np.zeros(n, np.int64), np.zeros(n, np.int64)
    for row in range(len(edges)):
        large, small = edges[row, 0], edges[row, 1]
        if row == 0 or large != edges[row - 1, 0]:
            for entry in range(starts[large], starts[large + 1]):
                of_large[nodes[entry]] = large + 1
        for entry in range(starts[small], starts[small + 1]):
            of_small[nodes[entry]] = row + 1
        corners, most = 0, 1
        for entry in range(starts[small], starts[small + 1]):
            near, own = nodes[entry], 0
            if near == large or of_large[near] == large + 1:
                continue
            for onward in range(starts[near], starts[near + 1]):
                far = nodes[onward]
                if far != small and of_large[far] == large + 1 and of_small[far] != row + 1:
                    is_first = counted_for[far] != row + 1
                    counted_for[far], counts[far] = row + 1, 1 if is_first else counts[far] + 1
                    corners, own, most = corners + is_first, own + 1, max(most, counts[far])
            corners, most = corners + (own > 0), max(most, own)
        found[row] = corners / most
    return found
