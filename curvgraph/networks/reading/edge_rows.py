"""A table's rows as edges: which columns hold their ends, their weights and their direction."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.cells import plain, quoted_list
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Grid, Vocabulary
from curvgraph.inputs.tables.layouts import Layout
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import WEIGHT_NAMES, EdgeTable
from curvgraph.networks.reading.matrices import matrix_in
from curvgraph.networks.reading.names import merged_spellings, notes_on_names
from curvgraph.notes import Note

_NOUN = r"(node|vertex|user|name)?(id)?"
_SOURCE = re.compile(rf"(source|src|from|start|origin|sender|head){_NOUN}|(node|vertex|id)(1|a)")
_TARGET = re.compile(
    rf"(target|dst|dest|to|end|destination|receiver|tail){_NOUN}|(node|vertex|id)(2|b)"
)
_ROW_NUMBER = re.compile(r"|id|index|edge(id)?|unnamed0|column1")
_SNIFFED_LINES = 400


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", plain(name))


def vocabulary_of(options: FileOptions) -> Vocabulary:
    def is_usual(name: str) -> bool:
        name = _bare(name)
        is_of_nodes = name == "id" or _SOURCE.fullmatch(name) or _TARGET.fullmatch(name)
        return bool(is_of_nodes) or name in WEIGHT_NAMES

    given = map(plain, [*(options.columns or "").split(","), options.weight or ""])
    names = {name for name in given if not name.isdecimal()} - {"", "none"}
    return Vocabulary(is_usual, names, is_of_edges=True)


def read_edges(grid: Grid, options: FileOptions) -> EdgeTable:
    """Read a table as an adjacency matrix if it is one, and else as one edge a row."""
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
    layout = Layout.find(grid, vocabulary_of(options), options.header, bool(options.columns))
    if len(layout.columns) < 2:
        raise no_edges
    names = layout.columns[: max(layout.width, 2)]
    ends, notes = _end_columns(layout, names, options)
    others = _other_columns(layout, names, ends, options)
    numbers: dict[str, int] = {}
    pairs, lines, values = [], [], {name: list[str]() for name in others}
    for line, fields in layout.rows():
        for k in ends:
            if not (node := fields[k].strip() if k < len(fields) else ""):
                raise CurvgraphError(
                    f"Line {line} of {grid.path} lacks a node: give two, or remove the line."
                )
            pairs.append(numbers.setdefault(node, len(numbers)))
        for name, k in others.items():
            values[name].append(fields[k].strip())
        lines.append(line)
    nodes, merged = merged_spellings(list(numbers))
    is_directed = _is_directed(values, grid) if options.directed is None else options.directed
    return EdgeTable(
        f"an edge list from the columns {quoted_list([names[k] for k in ends])} of "
        f"{layout.describe()}",
        nodes,
        merged[np.array(pairs, np.int64).reshape(-1, 2)],
        is_directed,
        values,
        lines,
        notes=[*layout.all_notes(), *notes, *notes_on_names(nodes)],
        unnamed_weights=None
        if layout.has_header
        else f"column {max(others.values(), default=0) + 1}",
    )


def _starts_with_counts(grid: Grid) -> bool:
    """Whether the first row counts the nodes and the edges below it."""
    first = [field.strip() for record in grid.sample[:1] for field in record.fields]
    if len(first) not in (2, 3) or not all(re.fullmatch(r"[0-9]{1,10}", field) for field in first):
        return False
    *node_counts, edge_count = map(int, first)
    if len(set(node_counts)) > 1 or edge_count < max(len(grid.sample) - 1, 1):
        return False
    nodes, rows = set[str](), 0
    for record in islice(grid.records(), 1, edge_count + 2):
        nodes.update(map(str.strip, record.fields[:2]))
        rows += 1
    if rows != edge_count or len(nodes) > node_counts[0]:
        return False
    if len(first) == 3 or (len(nodes) == node_counts[0] and first[1] not in nodes and rows > 1):
        return True
    raise CurvgraphError(
        f"Line {grid.sample[0].line} of {grid.path} may count {first[0]} nodes and {first[1]} "
        "edges, or be an edge: pass --header for the first, or --no-header for the second."
    )


def _end_columns(
    layout: Layout, names: list[str], options: FileOptions
) -> tuple[list[int], list[Note]]:
    """The columns of the sources and the targets, and a note if they were not named as such."""
    path = layout.grid.path
    if options.columns is not None:
        given = (named_column(str(path), names, n, "--columns") for n in options.columns.split(","))
        if len(ends := [names.index(name) for name in given]) != 2 or ends[0] == ends[1]:
            raise OptionError("columns", options.columns, "name two columns, as in from,to")
        return ends, []
    bare = list(map(_bare, names))
    named = [
        [k for k, name in enumerate(bare) if end.fullmatch(name)] for end in (_SOURCE, _TARGET)
    ]
    if all(named):
        return [places[0] for places in named], []
    candidates = [k for k, name in enumerate(bare) if name not in WEIGHT_NAMES]
    rows = [fields for _, fields in islice(layout.rows(), _SNIFFED_LINES)]
    cells = {k: {row[k].strip() for row in rows if k < len(row)} for k in candidates[:8]}
    if candidates[2:] and _ROW_NUMBER.fullmatch(bare[0]) and len(cells[0]) == len(rows):
        del candidates[0], cells[0]
    ends = candidates[:2]
    if (
        ends[1:]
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
    """Sources and targets share names. If these columns do not, no other two may."""
    if len(cells) < 3 or cells[ends[0]] & cells[ends[1]]:
        return True
    # Without a header, further numbers are weights, whichever nodes they happen to equal.
    rivals = [c for c in cells.values() if layout.has_header or not all(map(is_number, c))]
    return not any(first & second for first, second in combinations(rivals, 2))


def _is_like_a_matrix(layout: Layout, candidates: list[int], cells: dict[int, set[str]]) -> bool:
    """Whether it has three or more named columns of numbers beside its first, as a matrix has."""
    beside_the_first = [k for k in candidates if k > 0]
    are_numbers = all(is_number(cell) for k in cells if k > 0 for cell in cells[k])
    return layout.has_header and len(beside_the_first) > 2 and are_numbers


def _other_columns(
    layout: Layout, names: list[str], ends: list[int], options: FileOptions
) -> dict[str, int]:
    """The other columns by name. That of the weights has the name by which it is looked for."""
    others = {name: k for k, name in enumerate(names) if k not in ends and name}
    if options.weight is not None:
        by_number = {str(k + 1): k for k in others.values() if str(k + 1) == options.weight}
        return by_number | others
    if len(others) > 1 and not layout.has_header:
        raise CurvgraphError(
            f"{layout.grid.path} has {len(names)} columns and no header: give --weight the number "
            "of the one with the weights, or none."
        )
    return others if layout.has_header else dict(zip(["weight"], others.values(), strict=False))


def _is_directed(values: dict[str, list[str]], grid: Grid) -> bool:
    """Gephi's column Type says so of each edge."""
    kinds = {plain(cell) for name in values if plain(name) == "type" for cell in values[name]}
    if kinds == {"directed", "undirected"}:
        raise CurvgraphError(
            f"{grid.path} has both directed and undirected edges: pass --directed or --undirected "
            "to read them all as one kind."
        )
    return kinds == {"directed"}
