"""A table's rows as edges: which columns hold their ends, their weights and their direction."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.cells import normalised_name, quoted_list
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Grid, Vocabulary
from curvgraph.inputs.tables.layouts import Layout
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import WEIGHT_NAMES, EdgeTable
from curvgraph.networks.reading.matrices import matrix_in
from curvgraph.networks.reading.names import merged_spellings, notes_on_names
from curvgraph.notes import Note

_NODE_SUFFIX = r"(node|vertex|user|name)?(id)?"
_SOURCE = re.compile(
    rf"(source|src|from|start|origin|sender|head){_NODE_SUFFIX}|(node|vertex|id)(1|a)"
)
_TARGET = re.compile(
    rf"(target|dst|dest|to|end|destination|receiver|tail){_NODE_SUFFIX}|(node|vertex|id)(2|b)"
)
_ROW_NUMBER = re.compile(r"|id|index|edge(id)?|unnamed0|column1")
_SNIFFED_LINES = 400


def _bare_name(name: str) -> str:
    """Reduce a column's name to its letters and digits, so that `Source_ID` matches `sourceid`."""
    return re.sub(r"[\W_]", "", normalised_name(name))


def vocabulary_of(options: FileOptions) -> Vocabulary:
    """Return the column names by which the header of an edge list is recognised."""

    def is_usual(name: str) -> bool:
        name = _bare_name(name)
        if name == "id" or _SOURCE.fullmatch(name) or _TARGET.fullmatch(name):
            return True
        return name in WEIGHT_NAMES

    requested = map(normalised_name, [*(options.columns or "").split(","), options.weight or ""])
    names = {name for name in requested if not name.isdecimal()} - {"", "none"}
    return Vocabulary(is_usual, names, is_edge_list=True)


def read_edges(grid: Grid, options: FileOptions) -> EdgeTable:
    """Read a table as an adjacency matrix if it is one, and otherwise as one edge per row."""
    if (matrix := matrix_in(grid, options)) is not None:
        return matrix
    if options.header is None and _starts_with_counts(grid):
        note = Note(
            "count-line", f"Left out as the counts of nodes and edges: line {grid.sample[0].line}."
        )
        records = grid.records
        grid = replace(grid, records=lambda: islice(records(), 1, None), notes=[*grid.notes, note])
    no_edges = CurvgraphError(f"{grid.path} has no edges: give two nodes on each line.")
    if all(len(record.fields) < 2 for record in grid.sample):
        raise no_edges
    layout = Layout.find(
        grid, vocabulary_of(options), options.header, may_be_ragged=bool(options.columns)
    )
    if len(layout.columns) < 2:
        raise no_edges
    names = layout.columns[: max(layout.width, 2)]
    end_columns, notes = _end_columns(layout, names, options)
    other_columns = _other_columns(layout, names, end_columns, options)
    node_numbers: dict[str, int] = {}
    ends = []
    lines = []
    values: dict[str, list[str]] = {name: [] for name in other_columns}
    for line, fields in layout.rows():
        for k in end_columns:
            node = fields[k].strip() if k < len(fields) else ""
            if not node:
                raise CurvgraphError(
                    f"Line {line} of {grid.path} lacks a node: give two, or remove the line."
                )
            ends.append(node_numbers.setdefault(node, len(node_numbers)))
        for name, k in other_columns.items():
            values[name].append(fields[k].strip())
        lines.append(line)
    nodes, merged_numbers = merged_spellings(list(node_numbers))
    is_directed = options.directed
    if is_directed is None:
        is_directed = _type_column_says_directed(values, grid)
    unnamed_weights = None
    if not layout.has_header:
        unnamed_weights = f"column {max(other_columns.values(), default=0) + 1}"
    return EdgeTable(
        f"an edge list from the columns {quoted_list([names[k] for k in end_columns])} of "
        f"{layout.describe()}",
        nodes,
        merged_numbers[np.array(ends, np.int64).reshape(-1, 2)],
        is_directed,
        values,
        lines,
        notes=[*layout.all_notes(), *notes, *notes_on_names(nodes)],
        unnamed_weights=unnamed_weights,
    )


def _starts_with_counts(grid: Grid) -> bool:
    """Whether the first row counts the nodes and the edges below it."""
    if not grid.sample:
        return False
    counts = [field.strip() for field in grid.sample[0].fields]
    if len(counts) not in (2, 3) or not all(
        re.fullmatch(r"[0-9]{1,10}", count) for count in counts
    ):
        return False
    *node_counts, edge_count = map(int, counts)
    if len(set(node_counts)) > 1 or edge_count < max(len(grid.sample) - 1, 1):
        return False
    node_count = node_counts[0]
    nodes: set[str] = set()
    row_count = 0
    for record in islice(grid.records(), 1, edge_count + 2):
        nodes.update(map(str.strip, record.fields[:2]))
        row_count += 1
    if row_count != edge_count or len(nodes) > node_count:
        return False
    if len(counts) == 3:
        return True
    node_cell, edge_cell = counts
    if len(nodes) == node_count and edge_cell not in nodes and row_count > 1:
        return True
    raise CurvgraphError(
        f"Line {grid.sample[0].line} of {grid.path} may count {node_cell} nodes and {edge_cell} "
        "edges, or be an edge: pass --header for the first, or --no-header for the second."
    )


def _end_columns(
    layout: Layout, names: list[str], options: FileOptions
) -> tuple[list[int], list[Note]]:
    """Return the columns of the sources and the targets, and a note if they had to be guessed."""
    path = layout.grid.path
    if options.columns is not None:
        ends = [
            names.index(named_column(str(path), names, requested, "--columns"))
            for requested in options.columns.split(",")
        ]
        if len(ends) != 2 or ends[0] == ends[1]:
            raise OptionError("columns", options.columns, "name two columns, as in from,to")
        return ends, []
    bare_names = list(map(_bare_name, names))
    source_columns = [k for k, name in enumerate(bare_names) if _SOURCE.fullmatch(name)]
    target_columns = [k for k, name in enumerate(bare_names) if _TARGET.fullmatch(name)]
    if source_columns and target_columns:
        return [source_columns[0], target_columns[0]], []
    candidates = [k for k, name in enumerate(bare_names) if name not in WEIGHT_NAMES]
    rows = [fields for _, fields in islice(layout.rows(), _SNIFFED_LINES)]
    cells = {k: {row[k].strip() for row in rows if k < len(row)} for k in candidates[:8]}
    if len(candidates) > 2 and _ROW_NUMBER.fullmatch(bare_names[0]) and len(cells[0]) == len(rows):
        del candidates[0], cells[0]  # The first column only numbers the rows.
    ends = candidates[:2]
    if (
        len(ends) == 2
        and _may_be_ends(ends, cells, layout)
        and not _is_like_a_matrix(layout, candidates, cells)
    ):
        chosen = quoted_list([names[k] for k in ends])
        note = Note(
            "end-columns", f"The edges are read from the columns {chosen}; --columns names others."
        )
        return ends, [note] if layout.has_header else []
    raise CurvgraphError(
        f"It is not clear which columns of {path} hold the nodes, and it is no square adjacency "
        f"matrix: give --columns two of {quoted_list(names)}, as in --columns 1,2."
    )


def _may_be_ends(ends: Sequence[int], cells: dict[int, set[str]], layout: Layout) -> bool:
    """Whether these two columns may hold the sources and the targets, which usually share names.

    If they share none, they are accepted only if no other two columns do.
    """
    source_column, target_column = ends
    if len(cells) < 3 or cells[source_column] & cells[target_column]:
        return True
    # Without a header, further numbers are weights, whichever nodes they happen to equal.
    rivals = [
        column for column in cells.values() if layout.has_header or not all(map(is_number, column))
    ]
    return not any(first & second for first, second in combinations(rivals, 2))


def _is_like_a_matrix(layout: Layout, candidates: list[int], cells: dict[int, set[str]]) -> bool:
    """Whether the table has three or more named columns of numbers after its first column."""
    beside_the_first = [k for k in candidates if k > 0]
    are_numbers = all(is_number(cell) for k in cells if k > 0 for cell in cells[k])
    return layout.has_header and len(beside_the_first) > 2 and are_numbers


def _other_columns(
    layout: Layout, names: list[str], ends: list[int], options: FileOptions
) -> dict[str, int]:
    """Return the positions of the columns that hold no nodes, by their names.

    The column of the weights has the name by which it is looked for, which may be its number.
    """
    others = {name: k for k, name in enumerate(names) if k not in ends and name}
    if options.weight is not None:
        by_number = {str(k + 1): k for k in others.values() if str(k + 1) == options.weight}
        return by_number | others
    if len(others) > 1 and not layout.has_header:
        raise CurvgraphError(
            f"{layout.grid.path} has {len(names)} columns and no header: give --weight the number "
            "of the one with the weights, or none."
        )
    if layout.has_header or not others:
        return others
    [weight_column] = others.values()
    return {"weight": weight_column}


def _type_column_says_directed(values: dict[str, list[str]], grid: Grid) -> bool:
    """Whether the column Type, which Gephi writes, says that the edges are directed."""
    kinds = {
        normalised_name(cell)
        for name in values
        if normalised_name(name) == "type"
        for cell in values[name]
    }
    if kinds == {"directed", "undirected"}:
        raise CurvgraphError(
            f"{grid.path} has both directed and undirected edges: pass --directed or --undirected "
            "to read them all as one kind."
        )
    return kinds == {"directed"}
