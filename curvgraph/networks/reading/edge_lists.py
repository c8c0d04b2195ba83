"""The edges in a table: which columns hold their ends, and what comments and counts say."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError, OptionError, explained
from curvgraph.inputs.cells import listed, plain
from curvgraph.inputs.columns import named_column
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.dialects import split_file
from curvgraph.inputs.tables.grid import Grid, Vocabulary
from curvgraph.inputs.tables.layouts import Layout, line_numbers
from curvgraph.inputs.tables.splitting import Line
from curvgraph.inputs.text_files import TextFile
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_table import WEIGHT_NAMES, EdgeTable, as_columns
from curvgraph.networks.reading.matrices import matrix_in
from curvgraph.networks.reading.names import merged_spellings, notes_on_names

_NOUN = r"(node|vertex|user|name)?(id)?"
_SOURCE = re.compile(rf"(source|src|from|start|origin|sender|head){_NOUN}|(node|vertex|id)(1|a)")
_TARGET = re.compile(
    rf"(target|dst|dest|to|end|destination|receiver|tail){_NOUN}|(node|vertex|id)(2|b)"
)
_ROW_NUMBER = re.compile(r"|id|index|edge(id)?|unnamed0|column1")
_COMMENT = re.compile(r"\s*[#%]+( |\s*$|[-=*]{2}|MatrixMarket)")
_COMMENT_OR_NAME = re.compile(r"\s*[#%]")
_LATER_HASHTAG = re.compile(r"[\s,;|][#%]\w")
_NAME_IN_A_TABLE = re.compile(r"[^\d,;|\t][^,;|\t]*[,;|\t]")
# networkx ends each line with the edge's attributes.
_ATTRIBUTES = re.compile(r"[\s,;|](\{(?:'.*)?\}) *$")
# The first lines of KONECT's and SNAP's files say what kind of graph they hold.
_DIRECTED, _BIPARTITE = re.compile(r"%\s*asym\b|# Directed graph"), re.compile(r"%\s*bip\b")
_SNIFFED_LINES = 400


@dataclass
class _Lines:
    """A file's lines without comments and dictionaries, which are kept here as they are met."""

    file: TextFile
    comment: re.Pattern[str] | None
    comments: dict[int, str] = field(default_factory=dict)
    dictionaries: dict[int, str] = field(default_factory=dict)

    def __call__(self) -> Iterator[Line]:
        for number, text in self.file.lines():
            if self.comment and self.comment.match(text):
                self.comments[number] = text[:100]
                continue
            if text.rstrip().endswith("}") and (match := _ATTRIBUTES.search(text)):
                self.dictionaries[number], text = match[1], text[: match.start()]
            yield number, text


def read_edge_list(file: TextFile, options: FileOptions) -> EdgeTable:
    lines = _Lines(file, _comment_pattern(file, options.comments))
    grid = split_file(file, options, _vocabulary(options), lines)
    table = read_edges(grid, options)
    if lines.comments:
        table.notes.append(f"Left out as comments: {line_numbers(sorted(lines.comments))}.")
    if lines.dictionaries:
        attributes = (_attributes(lines, number) for number in table.lines)
        table.values = {**table.values, **as_columns(attributes)}
    if any(map(_BIPARTITE.match, lines.comments.values())):
        sides = [f"{side} {name}" for side in ("left", "right") for name in table.nodes]
        used, ends = np.unique(table.ends + np.array([0, len(table.nodes)]), return_inverse=True)
        table.nodes, table.ends = [sides[k] for k in used], ends.reshape(-1, 2)
        table.notes.append("The file says that it is bipartite, so each side has its own nodes.")
    if options.directed is None and any(map(_DIRECTED.match, lines.comments.values())):
        forward, backward = (
            table.ends @ key for key in ([len(table.nodes), 1], [1, len(table.nodes)])
        )
        if not np.isin(backward, forward).all():  # SNAP stores undirected graphs both ways.
            table.is_directed = True
            table.notes.append("The file says that it is directed; --undirected overrules that.")
    return table


def _comment_pattern(file: TextFile, choice: bool | None) -> re.Pattern[str] | None:
    """A line that starts with `# ` is a comment. One that starts with `#a` may hold a hashtag."""
    if choice is not None:
        return _COMMENT_OR_NAME if choice else None
    doubtful, others, has_hashtags, is_table_of_names = [], 0, False, False
    for number, text in file.lines():
        if not _COMMENT_OR_NAME.match(text):
            others += bool(text.strip())
            is_table_of_names = is_table_of_names or bool(_NAME_IN_A_TABLE.match(text))
        elif _COMMENT.match(text):
            continue
        else:
            doubtful.append(number)
        has_hashtags = has_hashtags or bool(_LATER_HASHTAG.search(text))
    if has_hashtags or not others:
        return _COMMENT
    if doubtful and doubtful != [1] and (is_table_of_names or len(doubtful) > others):
        raise CurvgraphError(
            f"In {file.path}, the # or % at the start of {line_numbers(doubtful)} may mark a "
            "comment, or be part of a name: pass --comments for the first, or --no-comments for "
            "the second."
        )
    return _COMMENT_OR_NAME


def _attributes(lines: _Lines, number: int) -> dict[str, Any]:
    problem = f"The attributes in line {number} of {lines.file.path} cannot be read"
    with explained(problem, "correct them"), warnings.catch_warnings(action="ignore"):
        dictionary: Any = ast.parse(lines.dictionaries.get(number, "{}"), mode="eval").body
        # numpy's numbers are written as np.float64(0.5).
        values = (v.args[0] if isinstance(v, ast.Call) and v.args else v for v in dictionary.values)
        return {
            key.value: value.value if isinstance(value, ast.Constant) else ast.unparse(value)
            for key, value in zip(dictionary.keys, values, strict=True)
        }


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", plain(name))


def _vocabulary(options: FileOptions) -> Vocabulary:
    def is_usual(name: str) -> bool:
        name = _bare(name)
        return bool(_SOURCE.fullmatch(name) or _TARGET.fullmatch(name)) or name in (
            *WEIGHT_NAMES,
            "id",
        )

    given = map(plain, [*(options.columns or "").split(","), options.weight or ""])
    names = {name for name in given if not name.isdecimal()} - {"", "none"}
    return Vocabulary(is_usual, names, is_of_edges=True)


def read_edges(grid: Grid, options: FileOptions) -> EdgeTable:
    """Read a table as an adjacency matrix if it is one, and else as one edge a row."""
    if (matrix := matrix_in(grid, options)) is not None:
        return matrix
    if options.header is None and _starts_with_counts(grid):
        note = f"Left out as the counts of nodes and edges: line {grid.sample[0].line}."
        records = grid.records
        grid = replace(grid, records=lambda: islice(records(), 1, None), notes=[*grid.notes, note])
    has_pairs = any(len(record.fields) > 1 for record in grid.sample)
    layout = Layout.find(grid, _vocabulary(options), options.header) if has_pairs else None
    if layout is None or len(layout.columns) < 2:
        raise CurvgraphError(f"{grid.path} has no edges: give two nodes on each line.")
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
        f"an edge list from the columns {listed([names[k] for k in ends])} of {layout.describe()}",
        nodes,
        merged[np.array(pairs, np.int64).reshape(-1, 2)],
        is_directed,
        values,
        lines,
        notes=[*layout.all_notes(), *notes, *notes_on_names(nodes)],
    )


def _starts_with_counts(grid: Grid) -> bool:
    """Whether the first row counts the nodes and the edges below it."""
    first = [field.strip() for record in grid.sample[:1] for field in record.fields]
    if len(first) not in (2, 3) or not all(re.fullmatch(r"[0-9]{1,10}", field) for field in first):
        return False
    *node_counts, edge_count = map(int, first)
    if len(set(node_counts)) > 1 or not 0 < edge_count >= len(grid.sample) - 1:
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
) -> tuple[list[int], list[str]]:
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
    ends = candidates[:2] if len(candidates) > 1 else [0, 1]
    if _may_be_ends(ends, cells, layout) and not _is_of_numbers_only(layout, candidates, cells):
        chosen = listed([names[k] for k in ends])
        note = f"The edges are read from the columns {chosen}; --columns names others."
        return ends, [note] if layout.has_header else []
    raise CurvgraphError(
        f"It is not clear which columns of {path} hold the nodes, and it is no square adjacency "
        f"matrix: give --columns two of {listed(names)}, as in --columns 1,2."
    )


def _may_be_ends(ends: Sequence[int], cells: dict[int, set[str]], layout: Layout) -> bool:
    """Sources and targets share names. If these columns do not, no other two may."""
    if len(cells) < 3 or cells[ends[0]] & cells[ends[1]]:
        return True
    # Without a header, further numbers are weights, whichever nodes they happen to equal.
    rivals = [c for c in cells.values() if layout.has_header or not all(map(is_number, c))]
    return not any(first & second for first, second in combinations(rivals, 2))


def _is_of_numbers_only(layout: Layout, candidates: list[int], cells: dict[int, set[str]]) -> bool:
    """Whether a table with a header looks like a matrix that is not square."""
    is_wide = layout.has_header and len(candidates) > 2
    return (
        is_wide
        and all(all(map(is_number, column)) for column in list(cells.values())[1:])
        and (len(candidates) > 3 or candidates[0] > 0)
    )


def _other_columns(
    layout: Layout, names: list[str], ends: list[int], options: FileOptions
) -> dict[str, int]:
    """The other columns by name. That of the weights has the name by which it is looked for."""
    others = {name: k for k, name in enumerate(names) if k not in ends and name}
    if options.weight is not None:
        by_number = {str(k + 1): k for k in others.values()}
        return others | {
            n: k for n, k in by_number.items() if n == options.weight and n not in others
        }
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
