"""Reading the forms that a graph can have, and giving values back in the same form."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import scipy.sparse

from curvgraph.errors import CurvgraphError, reraise_as_user_error

_FORMS = "a (2, E) array of node numbers, a square matrix, or a stack of those"


class Listing(NamedTuple):
    """The entries of one graph, in the order given. They may repeat, or be self-loops."""

    ends: np.ndarray  # (2, E)
    values: np.ndarray
    shape: tuple[int, ...] | None  # of the matrix, or None for an edge index
    in_given_form: Callable[[np.ndarray], Any]  # takes a number for each entry


def is_stack(graph: Any) -> bool:
    if isinstance(graph, list | tuple):
        return all(getattr(member, "ndim", None) == 2 for member in graph)
    return getattr(graph, "ndim", None) == 3


def stacked_like(stack: Any, members: list[Any]) -> Any:
    if isinstance(stack, list | tuple):
        return members
    return sys.modules["torch"].stack(members) if _is_tensor(stack) else np.stack(members)


def read_graph(graph: Any, weights: Any) -> Listing:
    """Read an edge index with its weights, or a matrix."""
    if isinstance(graph, nx.Graph):
        raise CurvgraphError("The graph is a networkx graph: use graph_curvature for it.")
    if hasattr(graph, "edge_index"):
        raise CurvgraphError(f"The graph is a {type(graph).__name__}: give its edge_index.")
    if not scipy.sparse.issparse(graph):
        array = as_array(graph, "The graph")
        if array.ndim == 2 and len(array) == 2 and array.dtype.kind in "iu":
            return _read_edge_index(graph, array, weights)
    listing = read_matrix(graph, "The graph")
    if weights is not None:
        raise CurvgraphError(
            "The graph is a matrix, whose entries are its weights: leave out weights. To ignore "
            "them, give graph != 0."
        )
    return listing


def _read_edge_index(graph: Any, ends: np.ndarray, weights: Any) -> Listing:
    ends = ends.astype(np.int64, copy=False)
    if ends.size and ends.min() < 0:
        raise CurvgraphError(
            f"The edges name the node {ends.min()}: number the nodes from 0, and remove the "
            "columns that only pad the array."
        )
    values = np.ones(ends.shape[1]) if weights is None else read_vector(weights, "weights", ends)
    return Listing(ends, values, None, lambda curvature: _like(graph, curvature))


def read_vector(vector: Any, name: str, ends: np.ndarray) -> np.ndarray:
    """Read an argument that has a number for each column of an edge index."""
    values, count = as_array(vector, name), ends.shape[1]
    if values.shape not in ((count,), (count, 1)):
        raise CurvgraphError(
            f"{name} has the shape {values.shape}: give one number for each of the {count:,} edges."
        )
    return values.astype(float).ravel()


def read_matrix(matrix: Any, name: str) -> Listing:
    if scipy.sparse.issparse(matrix):
        _require_square(matrix.shape, name)
        return _read_sparse(matrix, name)
    array = as_array(matrix, name)
    _require_square(array.shape, name)
    rows, columns = np.nonzero(array)

    def in_given_form(curvature: np.ndarray) -> Any:
        filled = np.full(array.shape, np.nan)
        filled[rows, columns] = curvature
        return _like(matrix, filled)

    values = array[rows, columns].astype(float)
    return Listing(np.stack([rows, columns]), values, array.shape, in_given_form)


def _read_sparse(matrix: Any, name: str) -> Listing:
    entries = matrix.tocoo()
    ends = np.stack([entries.row, entries.col]).astype(np.int64)
    if not getattr(matrix, "has_canonical_format", False):
        # To SciPy, entries in one place are one entry with their sum.
        summed = entries.copy()
        summed.sum_duplicates()
        if summed.nnz < entries.nnz:
            return _read_sparse(summed.asformat(matrix.format), name)

    def in_given_form(curvature: np.ndarray) -> Any:
        if matrix.format in ("coo", "csr", "csc"):
            filled = matrix.copy()
            filled.data = curvature
            return filled
        return type(entries)((curvature, tuple(ends)), matrix.shape).asformat(matrix.format)

    return Listing(ends, as_array(entries.data, name).astype(float), matrix.shape, in_given_form)


def _require_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) == 2 and shape[0] == shape[1]:
        return
    remedy = f"give {_FORMS}"
    if len(shape) == 2 and shape[0] == 2:
        remedy = "if it is an edge index, convert it to integers"
    elif len(shape) == 2 and shape[1] == 2:
        remedy = "if each row is an edge, transpose it"
    raise CurvgraphError(f"{name} has the shape {tuple(shape)}, and is no square matrix: {remedy}.")


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported torch.
    return torch is not None and torch.is_tensor(value)


def as_array(value: Any, name: str) -> np.ndarray:
    """Convert a tensor, or anything that NumPy takes, to an array of real numbers."""
    if _is_tensor(value):
        if value.layout != sys.modules["torch"].strided:
            raise CurvgraphError(
                f"{name} is a sparse tensor: give the indices() of its "
                "to_sparse_coo().coalesce(), and the values() as weights."
            )
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() else value).numpy()
    with reraise_as_user_error(f"{name} is no array", f"give {_FORMS}", (TypeError, ValueError)):
        array = np.asarray(value.filled(0) if np.ma.isMaskedArray(value) else value)
    if array.dtype.kind not in "biuf":
        raise CurvgraphError(
            f"{name} holds values of the type {array.dtype}: give an array of real numbers."
        )
    return array


def _like(given: Any, values: np.ndarray) -> Any:
    """Return the values as a tensor on the same device, if a tensor was given."""
    if _is_tensor(given):
        return sys.modules["torch"].from_numpy(values).to(given.device)
    return values
