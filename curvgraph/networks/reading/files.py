"""Reading a graph from a file of any format, and making it a simple one with lengths."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curvgraph.errors import CurvgraphError, OptionError, reraise_as_user_error
from curvgraph.inputs.cells import plain, quoted_list
from curvgraph.inputs.numbers import decimal_mark_of, read_number
from curvgraph.inputs.tables.workbooks import read_sheet
from curvgraph.inputs.text_files import TextFile, is_larger, suffix_of, unpacked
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

_BY_SUFFIX = {
    ".graphml": "GraphML",
    ".gexf": "GEXF",
    ".gml": "GML",
    ".xlsx": "workbook",
    ".npy": "NumPy",
    ".npz": "NumPy",
}
# .net and .mtx are also used for plain edge lists.
_BY_CONTENT = {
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
_CHOICES = "pass --invert for strengths, --no-invert for lengths, or --weight none to ignore them"


class GraphFile(NamedTuple):
    network: Network
    weight: str | None  # where its lengths are from
    attributes: list[dict[str, Any]]  # of each node, or none
    notes: list[Note]
    description: str  # of the file, as it was read


def read_graph(path: Path, options: FileOptions) -> GraphFile:
    if not path.is_file():
        raise CurvgraphError(f"{path} is not a file: check the path.")
    with reraise_as_user_error(f"{path} cannot be read", "check its permissions", OSError):
        require_size(path, is_too_large=is_larger(path, MAX_BYTES))
        table = _read_edge_table(path, options)
    return _simplified(path, table, options)


def _format_of(path: Path) -> str | None:
    with unpacked(path) as file:
        start = file.read(4096)
    by_content = [name for name, mark in _BY_CONTENT.items() if re.search(mark, start, re.DOTALL)]
    name = _BY_SUFFIX.get(suffix_of(path)) or next(iter(by_content), None)
    # Under another extension, this banner may be left over in a list that lacks the line of sizes.
    lacks_sizes = not re.search(rb"\A(?:%[^\n]*+|\s)*+(\d+)[ \t]+\1[ \t]+\d+\s*\n", start)
    return None if name == "Matrix Market" and suffix_of(path) != ".mtx" and lacks_sizes else name


def _read_edge_table(path: Path, options: FileOptions) -> EdgeTable:
    if (name := _format_of(path)) is None:
        return read_edge_list(TextFile.at(path, options.encoding), options)
    if name == "workbook":
        return read_edges(read_sheet(path, options.sheet), options)
    if name == "other":
        raise CurvgraphError(
            f"{path} is in a format that curvgraph does not read: save it as an edge list, an "
            f"adjacency matrix, {', '.join(READERS)} or Matrix Market."
        )
    if options.columns or options.header is not None:
        raise CurvgraphError(
            f"--columns and --header are for tables, and {path} is {name}: leave them out."
        )
    if name not in READERS:
        return (read_arrays if name == "NumPy" else read_matrix_market)(path, options)
    table = read_format(path, name, options)
    if options.directed and not table.is_directed:
        raise CurvgraphError(f"{path} says that its edges are undirected: leave out --directed.")
    return table


def _weight_name(path: Path, table: EdgeTable, wanted: str | None) -> str | None:
    """The column or attribute with the weights, if there is one."""
    if wanted == "none":
        return None
    names = [name for name, values in table.values.items() if any(cell != "" for cell in values)]
    for candidate in WEIGHT_NAMES if wanted is None else [wanted]:
        if matches := [name for name in names if plain(name) == plain(candidate)]:
            return candidate if candidate in matches else matches[0]
    if wanted is not None:
        remedy = f"no edge of {path} has it, so give one of {quoted_list([*names, 'none'])}"
        raise OptionError("weight", wanted, remedy)
    if names:
        table.notes.append(
            Note(
                "weights-not-read",
                f"All lengths are 1. --weight takes them from one of {quoted_list(names)}.",
            )
        )
    return None


def _simplified(path: Path, table: EdgeTable, options: FileOptions) -> GraphFile:
    """Leave out self-loops and repeats. Two lengths for one edge are an error."""
    edges, names, notes = table.ends, table.nodes, table.notes
    weight = _weight_name(path, table, options.weight)

    def place(row: int) -> str:
        source, target = (names[end] for end in edges[row])
        line = f" in line {table.lines[row]}" if table.lines else ""
        return f"edge from {source!r} to {target!r}{line} of {path}"

    rows = np.flatnonzero(edges[:, 0] != edges[:, 1])
    if not len(rows):
        raise CurvgraphError(f"{path} has no edges between two nodes: give a graph with some.")
    if loops := len(edges) - len(rows):
        notes.append(Note("self-loops", f"Left out: {counted(loops, 'self-loop')}."))
    weights = np.ones(len(rows))
    if weight is not None:
        cells = [table.values[weight][row] for row in rows.tolist()]
        weights = _weights(cells, lambda k: place(rows[k]), path, options.decimal)
    ends = edges[rows] if table.is_directed else np.sort(edges[rows])
    _, firsts, same = np.unique(ends @ [len(names), 1], return_index=True, return_inverse=True)
    is_reversed = edges[rows, 0] != edges[rows[firsts[same]], 0]
    may_be_directed = table.description not in READERS or options.directed is False
    for row in np.flatnonzero(weights != weights[firsts[same]])[:1]:
        remedy = "pass --directed" if is_reversed[row] and may_be_directed else "merge the two"
        raise CurvgraphError(
            f"The {place(rows[row])} has the weight {weights[row]:g}, and before that "
            f"{weights[firsts[same[row]]]:g}: {remedy}, or pass --weight none."
        )
    if repeats := len(rows) - len(firsts):
        text = f"Left out: {counted(repeats, 'repeat')} of an edge."
        if is_reversed.any() and may_be_directed:
            text += " --directed tells an edge from its reverse."
        notes.append(Note("repeated-edges", text))
    if options.invert and weight is None:
        raise CurvgraphError(
            f"--invert needs weights, and none are read from {path}: leave it out."
        )
    firsts, shown = np.sort(firsts), None
    if weight is not None:
        named = f"column {weight}" if weight.isdecimal() else repr(weight)
        shown = (weight == "weight" and table.unnamed_weights) or named
    weighted = Network(names, edges[rows[firsts]], weights[firsts], table.is_directed)
    network = as_lengths(weighted, shown or "", options.invert, _CHOICES)
    return GraphFile(network, shown, table.node_attributes, notes, table.description)


def _weights(
    cells: Sequence[Any], place: Callable[[int], str], path: Path, decimal: str | None
) -> np.ndarray:
    texts = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
    mark = decimal_mark_of(texts, f"in {path}", decimal)
    weights = np.array(
        [cell if isinstance(cell, float) else read_number(str(cell), mark) for cell in cells], float
    )
    for k in np.flatnonzero(~((weights > 0) & (weights < np.inf)))[:1]:
        has = "no weight" if cells[k] == "" else f"the weight {str(cells[k])[:40]!r}"
        raise CurvgraphError(
            f"The {place(k)} has {has}: give each edge a positive number, or pass --weight none."
        )
    return weights
