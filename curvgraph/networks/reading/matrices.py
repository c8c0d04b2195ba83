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
from curvgraph.inputs.text_files import open_unpacked
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import MAX_BYTES, EdgeTable, require_size
from curvgraph.notes import Note

_SAMPLED_ROWS = 12


def matrix_in(grid: Grid, options: FileOptions) -> EdgeTable | None:
    """Read a table as an adjacency matrix, or return None if it is not one.

    The matrix may have a row of names above it, and a column of names beside it.
    """
    sample = [[field.strip() for field in record.fields] for record in grid.sample[:_SAMPLED_ROWS]]
    if options.columns is not None or len(sample) < 3:
        return None
    width = max(map(len, sample))
    if all(row[width - 1 :] == [""] for row in sample):
        width -= 1  # Each line ends in a delimiter.
    row_count = sum(1 for _ in islice(grid.records(), width + 2))
    # `top` and `left` are the first row and column of numbers: 1 after names, and otherwise 0.
    for top, left in product((1, 0), repeat=2):
        size = width - left
        cells = (cell for row in sample[top:] for cell in row[left:width])
        is_square = (
            size > 2 and size == row_count - top and all(map(is_number, filter(None, cells)))
        )
        has_number_in_corner = (
            top == left == 1 and len(sample[0]) >= width and is_number(sample[0][0])
        )
        if is_square and not has_number_in_corner:
            table = _read_square_table(grid, top, left, size, options)
            if table is not None:
                return table
    return None


def _read_square_table(
    grid: Grid, top: int, left: int, size: int, options: FileOptions
) -> EdgeTable | None:
    """Read a square of numbers as a matrix. Return None if it is more likely a short edge list."""
    matrix, row_names = _read_cells(grid, top, left, size, options.decimal)
    column_names = [name.strip() for name in grid.sample[0].fields if name.strip()][-size:]
    if top:
        names = column_names
    elif left:
        names = row_names
    else:
        names = [str(k) for k in range(size)]
    has_names_on_both_sides = top == left == 1
    names_agree = has_names_on_both_sides and sorted(column_names) == sorted(row_names)
    is_unnamed_and_large = top == left == 0 and size > 5
    may_be_edges = size == 3 and not (matrix.toarray()[:, :2] % 1).any()
    looks_like_adjacency = not any(matrix.diagonal()) or (
        _is_symmetric(matrix) and not may_be_edges
    )
    names_count_up = names in ([str(k + first) for k in range(size)] for first in (0, 1))
    names_are_plausible = names_count_up or not all(map(is_number, names))
    if not (names_agree or is_unnamed_and_large or (looks_like_adjacency and names_are_plausible)):
        return None
    names_agree_in_part = (
        has_names_on_both_sides and not names_agree and not set(column_names).isdisjoint(row_names)
    )
    if len(set(names)) != size or names_agree_in_part:
        raise CurvgraphError(
            f"The matrix in {grid.path} does not give each node one name for its row and its "
            "column: correct the names."
        )
    if names_agree:  # The rows may be in another order than the columns.
        row_of = {name: k for k, name in enumerate(row_names)}
        matrix = matrix[[row_of[name] for name in column_names]]
    table = _from_matrix(matrix, names, f"an adjacency matrix in {grid.description}", options)
    text = f"{grid.path.name} is read as an adjacency matrix; --columns reads a list of edges."
    table.notes += [*grid.notes, Note("adjacency-matrix", text)]
    return table


def _read_cells(
    grid: Grid, top: int, left: int, size: int, decimal: str | None
) -> tuple[sparse.csr_array, list[str]]:
    """Return a table's numbers as a sparse matrix, and the first cell of each of its rows."""
    rows, columns, cells = [], [], []
    row_names = []
    for row, record in enumerate(islice(grid.records(), top, None)):
        row_names.append(record.fields[0].strip())
        for column, cell in enumerate(record.fields[left:]):
            if cell != "0" and cell.strip():
                rows.append(row)
                columns.append(column)
                cells.append(cell.strip())
    mark = decimal_mark_of(set(cells), f"in {grid.path}", decimal)
    numbers = [read_number(cell, mark) for cell in cells]
    if None in numbers or max(columns, default=0) >= size:
        bad_cell = numbers.index(None) if None in numbers else columns.index(max(columns))
        raise CurvgraphError(
            f"Row {rows[bad_cell] + 1} of the matrix in {grid.path} does not hold {size} numbers: "
            "correct it."
        )
    return sparse.csr_array((numbers, (rows, columns)), shape=(size, size), dtype=float), row_names


def read_matrix_market(path: Path, options: FileOptions) -> EdgeTable:
    with reraise_as_user_error(
        f"{path} is not a valid Matrix Market file", "correct it, or save it again"
    ):
        with open_unpacked(path) as file:
            content = file.read()  # SciPy ends the process if a file that it has read is closed.
        rows, columns, entries, *_ = mminfo(io.BytesIO(content))
        require_size(path, max(rows, columns), entries)
        matrix = mmread(io.BytesIO(content + b"\n"))
    _require_square(path, matrix)
    return _from_matrix(matrix, [str(k + 1) for k in range(rows)], "Matrix Market", options)


def read_arrays(path: Path, options: FileOptions) -> EdgeTable:
    """Read a NumPy file with a matrix, or with edges as rows or columns. Nothing is unpickled."""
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
            names = list(map(str, nodes))
            is_directed = bool(options.directed)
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
    """Whether a matrix is symmetric up to rounding, which leaves correlations slightly unequal."""
    excess = abs(matrix - matrix.T) - 1e-6 * abs(matrix)
    return not (excess.data > 0).any()


def _from_matrix(
    matrix: Any, names: Sequence[str], description: str, options: FileOptions
) -> EdgeTable:
    """List the entries of an adjacency matrix that are not 0 as edges."""
    matrix = sparse.csr_array(matrix.astype(float))
    matrix.eliminate_zeros()
    is_symmetric = _is_symmetric(matrix)
    is_triangular = not (sparse.tril(matrix, -1).nnz and sparse.triu(matrix, 1).nnz)
    is_directed = (
        not (is_symmetric or is_triangular) if options.directed is None else options.directed
    )
    notes = []
    if is_triangular and options.directed is None:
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
