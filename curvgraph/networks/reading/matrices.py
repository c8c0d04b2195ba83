"""Adjacency matrices: in a table, in Matrix Market's format, or as NumPy and SciPy save them."""

import io
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.numbers import decimal_mark_of, is_number, read_number
from curvgraph.inputs.parts import choose_part
from curvgraph.inputs.tables.grid import Grid
from curvgraph.inputs.text_files import unpacked
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import MAX_BYTES, EdgeTable, require_size
from curvgraph.notes import Note

_SAMPLED_ROWS = 12


def matrix_in(grid: Grid, options: FileOptions) -> EdgeTable | None:
    """The adjacency matrix that a table is, with or without names above and beside it."""
    sample = [[field.strip() for field in record.fields] for record in grid.sample[:_SAMPLED_ROWS]]
    if options.columns is not None or len(sample) < 3:
        return None
    width = max(map(len, sample))
    if all(row[width - 1 :] == [""] for row in sample):
        width -= 1  # Each line ends in a delimiter.
    row_count = sum(1 for _ in islice(grid.records(), width + 2))
    for top, left in product((1, 0), repeat=2):
        size = width - left
        cells = (cell for row in sample[top:] for cell in row[left:width])
        is_square = size == row_count - top > 2 and all(map(is_number, filter(None, cells)))
        has_corner = top and left and len(sample[0]) >= width and is_number(sample[0][0])
        if (
            is_square
            and not has_corner
            and (table := _square_table(grid, top, left, size, options))
        ):
            return table
    return None


def _square_table(
    grid: Grid, top: int, left: int, size: int, options: FileOptions
) -> EdgeTable | None:
    """None if the numbers are more likely a short list of edges."""
    rows, columns, cells, beside = [], [], [], []
    for row, record in enumerate(islice(grid.records(), top, None)):
        beside.append(record.fields[0].strip())
        for column, cell in enumerate(record.fields[left:]):
            if cell != "0" and cell.strip():
                rows.append(row)
                columns.append(column)
                cells.append(cell.strip())
    mark = decimal_mark_of(set(cells), f"in {grid.path}", options.decimal)
    numbers = [read_number(cell, mark) for cell in cells]
    if None in numbers or max(columns, default=0) >= size:
        row = rows[numbers.index(None) if None in numbers else columns.index(max(columns))]
        raise CurvgraphError(
            f"Row {row + 1} of the matrix in {grid.path} does not hold {size} numbers: correct it."
        )
    matrix = sparse.csr_array((numbers, (rows, columns)), shape=(size, size), dtype=float)
    above = [name.strip() for name in grid.sample[0].fields if name.strip()][-size:]
    names = above if top else beside if left else [str(k) for k in range(size)]
    is_labelled = bool(top and left) and sorted(above) == sorted(beside)
    is_bare_and_large = not (top or left) and size > 5
    may_be_edges = size == 3 and not (matrix.toarray()[:, :2] % 1).any()
    has_its_shape = not any(matrix.diagonal()) or (_is_symmetric(matrix) and not may_be_edges)
    counts_up = names in ([str(k + first) for k in range(size)] for first in (0, 1))
    are_names = counts_up or not all(map(is_number, names))
    if not (is_labelled or is_bare_and_large or (has_its_shape and are_names)):
        return None
    if len(set(names)) != size or (top and left and not is_labelled and set(above) & set(beside)):
        raise CurvgraphError(
            f"The matrix in {grid.path} does not give each node one name for its row and its "
            "column: correct the names."
        )
    if is_labelled:  # Its rows may be in another order than its columns.
        row_of = {name: k for k, name in enumerate(beside)}
        matrix = matrix[[row_of[name] for name in above]]
    table = _from_matrix(matrix, names, f"an adjacency matrix in {grid.description}", options)
    text = f"{grid.path.name} is read as an adjacency matrix; --columns reads a list of edges."
    table.notes += [*grid.notes, Note("adjacency-matrix", text)]
    return table


def read_matrix_market(path: Path, options: FileOptions) -> EdgeTable:
    with reraise_as_user_error(
        f"{path} is not a valid Matrix Market file", "correct it, or save it again"
    ):
        with unpacked(path) as file:
            content = file.read()  # SciPy ends the process if a file that it has read is closed.
        rows, columns, entries, *_ = mminfo(io.BytesIO(content))
        require_size(path, max(rows, columns), entries)
        matrix = mmread(io.BytesIO(content + b"\n"))
    _require_square(path, matrix)
    return _from_matrix(matrix, [str(k + 1) for k in range(rows)], "Matrix Market", options)


def read_arrays(path: Path, options: FileOptions) -> EdgeTable:
    """A matrix, or edges as rows or columns of numbers. Nothing is ever unpickled."""
    remedy = "save an array of numbers with numpy.save, or a matrix with scipy.sparse.save_npz"
    notes: list[Note] = []
    with reraise_as_user_error(f"{path} holds no array that can be read", remedy):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(array, np.lib.npyio.NpzFile):
            with array as arrays:
                size = sum(part.file_size for part in arrays.zip.infolist())
                require_size(path, is_too_large=size > MAX_BYTES)
                if {"format", "shape", "data"} <= set(arrays):
                    require_size(path, max(arrays["shape"]))
                    array = sparse.load_npz(path)
                    if hasattr(array, "check_format"):
                        array.check_format(full_check=True)
                else:
                    name, notes = choose_part(path, "sheet", list(arrays), options.sheet, [])
                    array = arrays[name]
    if not sparse.issparse(array) and array.ndim == 2 and array.shape[0] != array.shape[1]:
        rows = array.T if len(array) == 2 and array.dtype.kind in "iu" else array
        if rows.shape[1] in (2, 3) and rows.dtype.kind in "iuf" and not (rows[:, :2] % 1).any():
            nodes, ends = np.unique(rows[:, :2].astype(np.int64), return_inverse=True)
            values = {"weight": rows[:, 2].tolist()} if rows.shape[1] == 3 else {}
            names, is_directed = list(map(str, nodes)), bool(options.directed)
            return EdgeTable(
                "an array of edges", names, ends.reshape(-1, 2), is_directed, values, notes=notes
            )
    _require_square(path, array)
    names = [str(k) for k in range(array.shape[0])]
    table = _from_matrix(array, names, "an adjacency matrix", options)
    table.notes += notes
    return table


def _require_square(path: Path, matrix: Any) -> None:
    if len(matrix.shape) != 2 or len(set(matrix.shape)) > 1 or matrix.dtype.kind not in "biuf":
        raise CurvgraphError(
            f"{path} holds {matrix.dtype} values in the shape {matrix.shape}: give a square "
            "adjacency matrix of real numbers, or a list of edges."
        )


def _is_symmetric(matrix: Any) -> bool:
    """Up to rounding, which leaves the two halves of a matrix of correlations unequal."""
    excess = abs(matrix - matrix.T) - 1e-6 * abs(matrix)
    return not (excess.data > 0).any()


def _from_matrix(
    matrix: Any, names: Sequence[str], description: str, options: FileOptions
) -> EdgeTable:
    matrix = sparse.csr_array(matrix.astype(float))
    matrix.eliminate_zeros()
    is_symmetric = _is_symmetric(matrix)
    is_half = not (sparse.tril(matrix, -1).nnz and sparse.triu(matrix, 1).nnz)
    is_directed = not (is_symmetric or is_half) if options.directed is None else options.directed
    notes = []
    if is_half and options.directed is None:
        text = (
            "Half of the matrix is empty, so it is read as undirected; --directed overrules that."
        )
        notes.append(Note("half-matrix", text))
    entries = sparse.coo_array(sparse.triu(matrix) if is_symmetric and not is_directed else matrix)
    ends = np.column_stack([entries.row, entries.col]).astype(np.int64)
    values = {} if (entries.data == 1).all() else {"weight": entries.data.tolist()}
    return EdgeTable(
        description,
        list(names),
        ends,
        is_directed,
        values,
        notes=notes,
        unnamed_weights="the matrix",
    )
