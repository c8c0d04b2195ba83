"""The triangles and squares on each edge of an undirected graph, for Forman's curvature.

Both kernels take the graph in CSR form, and its edges sorted by their end of higher degree, which
is called `large`. That end's neighbours are marked once for all its edges.
"""

import numpy as np

from curvgraph.geometry.solver.jit import routine


@routine
def triangles(
    starts: np.ndarray, nodes: np.ndarray, values: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return three columns for each edge.

    The first counts the edge's triangles. The others sum the `values` of those triangles' sides at
    the edge's first end and at its second.
    """
    n, sums = len(starts) - 1, np.zeros((len(edges), 3))
    marked_by, marked_values = np.zeros(n, np.int64), np.zeros(n)
    for row in range(len(edges)):
        large, small = edges[row, 0], edges[row, 1]
        if row == 0 or large != edges[row - 1, 0]:
            for entry in range(starts[large], starts[large + 1]):
                marked_by[nodes[entry]], marked_values[nodes[entry]] = large + 1, values[entry]
        for entry in range(starts[small], starts[small + 1]):
            if marked_by[nodes[entry]] == large + 1:
                sums[row, 0] += 1
                sums[row, 1] += marked_values[nodes[entry]]
                sums[row, 2] += values[entry]
    return sums


@routine
def squares(starts: np.ndarray, nodes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return a ratio for each edge, from the squares on it that have no diagonal.

    The ratio is the number of other nodes in such squares, divided by the most such squares that
    one of those nodes is in.
    """
    n, ratios = len(starts) - 1, np.zeros(len(edges))
    large_marks, small_marks = np.zeros(n, np.int64), np.zeros(n, np.int64)
    counted_for, far_squares = np.zeros(n, np.int64), np.zeros(n, np.int64)
    for row in range(len(edges)):
        large, small = edges[row, 0], edges[row, 1]
        if row == 0 or large != edges[row - 1, 0]:
            for entry in range(starts[large], starts[large + 1]):
                large_marks[nodes[entry]] = large + 1
        for entry in range(starts[small], starts[small + 1]):
            small_marks[nodes[entry]] = row + 1
        corners, most_squares = 0, 1
        for entry in range(starts[small], starts[small + 1]):
            near, near_squares = nodes[entry], 0
            if near == large or large_marks[near] == large + 1:
                continue
            for onward in range(starts[near], starts[near + 1]):
                far = nodes[onward]
                if far != small and large_marks[far] == large + 1 and small_marks[far] != row + 1:
                    is_first = counted_for[far] != row + 1
                    counted_for[far], far_squares[far] = (
                        row + 1,
                        1 if is_first else far_squares[far] + 1,
                    )
                    corners, near_squares, most_squares = (
                        corners + is_first,
                        near_squares + 1,
                        max(most_squares, far_squares[far]),
                    )
            corners, most_squares = corners + (near_squares > 0), max(most_squares, near_squares)
        ratios[row] = corners / most_squares
    return ratios
