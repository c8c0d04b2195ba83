"""Reading a file of any format as a simple graph with lengths."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError, OptionError, reraise_as_user_error
from curvgraph.inputs.cells import normalised_name, quoted_list
from curvgraph.inputs.numbers import decimal_mark_of, read_number
from curvgraph.inputs.tables.workbooks import read_sheet
from curvgraph.inputs.text_files import TextFile, is_larger_than, open_unpacked, suffix_of
from curvgraph.networks.lengths import as_lengths
from curvgraph.networks.network import Network
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_lists import read_edge_list
from curvgraph.networks.reading.edge_rows import read_edges
from curvgraph.networks.reading.edge_table import MAX_BYTES, WEIGHT_NAMES, EdgeTable, require_size
from curvgraph.networks.reading.formats import READERS, read_format
from curvgraph.networks.reading.matrices import read_arrays, read_matrix_market
from curvgraph.notes import Note
from curvgraph.reporting.phrases import counted

_FORMAT_BY_SUFFIX = {
    ".graphml": "GraphML",
    ".gexf": "GEXF",
    ".gml": "GML",
    ".xlsx": "workbook",
    ".npy": "NumPy",
    ".npz": "NumPy",
}
# .net and .mtx are also used for plain edge lists.
_CONTENT_PATTERNS = {
    "NumPy": rb"\A\x93NUMPY|\APK\x03\x04.{26}\w+\.npy",
    "workbook": rb"\APK\x03\x04",
    "Matrix Market": rb"\A%%MatrixMarket",
    "GraphML": rb"\A\W*<.*<graphml|\A\W*<graphml",
    "GEXF": rb"\A\W*<.*<gexf|\A\W*<gexf",
    "GML": rb"(?m)^\W*graph\s*\[",
    "Pajek": rb"(?im)^\W*\*vertices\s+\d",
    # JSON, other XML, Graphviz, a pickle or Parquet
    "other": rb'\A\W*[\[{]\s*"\w+"\s*:|\A\s*(\[\s*\[|<[?!]|(strict )?(di)?graph\b[^\n]*\{)'
    rb"|\A\x80[\x02-\x05]|\APAR1\x15",
}
# The start of a Matrix Market file: comments, and then the sizes of a square matrix.
_MATRIX_MARKET_SIZES = rb"\A(?:%[^\n]*+|\s)*+(\d+)[ \t]+\1[ \t]+\d+\s*\n"
_WEIGHT_CHOICES = (
    "pass --invert for strengths, --no-invert for lengths, or --weight none to ignore them"
)


class GraphFile(NamedTuple):
    network: Network
    weight: str | None  # the column or attribute that gave the lengths, as messages name it
    attributes: list[dict[str, Any]]  # each node's attributes, or an empty list
    notes: list[Note]
    description: str  # what the file was read as


def read_graph(path: Path, options: FileOptions) -> GraphFile:
    if not path.is_file():
        raise CurvgraphError(f"{path} is not a file: check the path.")
    with reraise_as_user_error(f"{path} cannot be read", "check its permissions", OSError):
        require_size(path, is_too_large=is_larger_than(path, MAX_BYTES))
        table = _read_edge_table(path, options)
    return _simple_graph(path, table, options)


def _format_of(path: Path) -> str | None:
    """Name the file's format by its extension, or else by its start. None means a text table."""
    with open_unpacked(path) as file:
        start = file.read(4096)
    by_content = [
        name for name, pattern in _CONTENT_PATTERNS.items() if re.search(pattern, start, re.DOTALL)
    ]
    suffix = suffix_of(path)
    format_name = _FORMAT_BY_SUFFIX.get(suffix) or next(iter(by_content), None)
    # Under another extension, the banner may be left over in an edge list without a line of sizes.
    lacks_sizes = not re.search(_MATRIX_MARKET_SIZES, start)
    if format_name == "Matrix Market" and suffix != ".mtx" and lacks_sizes:
        return None
    return format_name


def _read_edge_table(path: Path, options: FileOptions) -> EdgeTable:
    format_name = _format_of(path)
    if format_name is None:
        return read_edge_list(TextFile.at(path, options.encoding), options)
    if format_name == "workbook":
        return read_edges(read_sheet(path, options.sheet), options)
    if format_name == "other":
        raise CurvgraphError(
            f"{path} is in a format that curvgraph does not read: save it as an edge list, an "
            f"adjacency matrix, {', '.join(READERS)} or Matrix Market."
        )
    if options.columns or options.header is not None:
        raise CurvgraphError(
            f"--columns and --header are for tables, and {path} is {format_name}: leave them out."
        )
    if format_name == "NumPy":
        return read_arrays(path, options)
    if format_name == "Matrix Market":
        return read_matrix_market(path, options)
    table = read_format(path, format_name, options)
    if options.directed and not table.is_directed:
        raise CurvgraphError(f"{path} says that its edges are undirected: leave out --directed.")
    return table


def _weight_name(path: Path, table: EdgeTable, requested: str | None) -> str | None:
    """Return the column or attribute with the weights, if there is one."""
    if requested == "none":
        return None
    names = [name for name, values in table.values.items() if any(cell != "" for cell in values)]
    candidates = WEIGHT_NAMES if requested is None else [requested]
    for candidate in candidates:
        if matches := [
            name for name in names if normalised_name(name) == normalised_name(candidate)
        ]:
            return candidate if candidate in matches else matches[0]
    if requested is not None:
        remedy = f"no edge of {path} has it, so give one of {quoted_list([*names, 'none'])}"
        raise OptionError("weight", requested, remedy)
    if names:
        table.notes.append(
            Note(
                "weights-not-read",
                f"All lengths are 1. --weight takes them from one of {quoted_list(names)}.",
            )
        )
    return None


def _simple_graph(path: Path, table: EdgeTable, options: FileOptions) -> GraphFile:
    """Leave out self-loops and repeated edges, and read the weights as lengths."""
    edges = table.ends
    weight = _weight_name(path, table, options.weight)
    rows = np.flatnonzero(edges[:, 0] != edges[:, 1])
    if not len(rows):
        raise CurvgraphError(f"{path} has no edges between two nodes: give a graph with some.")
    if loop_count := len(edges) - len(rows):
        table.notes.append(Note("self-loops", f"Left out: {counted(loop_count, 'self-loop')}."))
    weights = np.ones(len(rows))
    if weight is not None:
        cells = [table.values[weight][row] for row in rows.tolist()]
        weights = _read_weights(
            cells, lambda k: _describe_edge(path, table, rows[k]), path, options.decimal
        )
    kept = _without_repeats(path, table, rows, weights, options)
    if options.invert and weight is None:
        raise CurvgraphError(
            f"--invert needs weights, and none are read from {path}: leave it out."
        )
    weight_origin = None if weight is None else _describe_weight(table, weight)
    weighted = Network(table.nodes, edges[rows[kept]], weights[kept], table.is_directed)
    network = as_lengths(weighted, weight_origin or "", options.invert, _WEIGHT_CHOICES)
    return GraphFile(network, weight_origin, table.node_attributes, table.notes, table.description)


def _without_repeats(
    path: Path, table: EdgeTable, rows: np.ndarray, weights: np.ndarray, options: FileOptions
) -> np.ndarray:
    """Return where in `rows` each edge is first listed, and add a note on any repeats.

    Two weights for one edge are an error.
    """
    edges = table.ends
    ends = edges[rows] if table.is_directed else np.sort(edges[rows])
    _, first_places, edge_numbers = np.unique(
        ends @ [len(table.nodes), 1], return_index=True, return_inverse=True
    )
    first_listing = first_places[edge_numbers]  # for each of the rows
    is_reversed = edges[rows, 0] != edges[rows[first_listing], 0]
    may_be_directed = table.description not in READERS or options.directed is False
    conflicts = np.flatnonzero(weights != weights[first_listing])
    if len(conflicts):
        k = conflicts[0]
        remedy = "pass --directed" if is_reversed[k] and may_be_directed else "merge the two"
        raise CurvgraphError(
            f"The {_describe_edge(path, table, rows[k])} has the weight {weights[k]:g}, and before "
            f"that {weights[first_listing[k]]:g}: {remedy}, or pass --weight none."
        )
    if repeat_count := len(rows) - len(first_places):
        text = f"Left out: {counted(repeat_count, 'repeat')} of an edge."
        if is_reversed.any() and may_be_directed:
            text += " --directed tells an edge from its reverse."
        table.notes.append(Note("repeated-edges", text))
    return np.sort(first_places)


def _describe_edge(path: Path, table: EdgeTable, row: int) -> str:
    source, target = (table.nodes[end] for end in table.ends[row])
    line = f" in line {table.lines[row]}" if table.lines else ""
    return f"edge from {source!r} to {target!r}{line} of {path}"


def _describe_weight(table: EdgeTable, weight: str) -> str:
    if weight == "weight" and table.unnamed_weights:
        return table.unnamed_weights
    return f"column {weight}" if weight.isdecimal() else repr(weight)


def _read_weights(
    cells: Sequence[Any], describe_edge: Callable[[int], str], path: Path, decimal: str | None
) -> np.ndarray:
    """Read the cells as numbers, which must be positive and finite."""
    texts = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
    mark = decimal_mark_of(texts, f"in {path}", decimal)
    weights = np.array(
        [cell if isinstance(cell, float) else read_number(str(cell), mark) for cell in cells], float
    )
    invalid = np.flatnonzero(~((weights > 0) & (weights < np.inf)))
    if len(invalid):
        k = int(invalid[0])
        fault = "no weight" if cells[k] == "" else f"the weight {str(cells[k])[:40]!r}"
        raise CurvgraphError(
            f"The {describe_edge(k)} has {fault}: give each edge a positive number, or pass "
            "--weight none."
        )
    return weights
