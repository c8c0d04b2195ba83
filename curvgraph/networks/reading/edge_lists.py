"""An edge list in a text file: its comments, what they declare, and networkx's dictionaries."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.tables.dialects import split_file
from curvgraph.inputs.tables.layouts import line_numbers
from curvgraph.inputs.tables.splitting import Line
from curvgraph.inputs.text_files import TextFile
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.edge_rows import read_edges, vocabulary_of
from curvgraph.networks.reading.edge_table import EdgeTable, as_columns
from curvgraph.notes import Note

_SURE_COMMENT = re.compile(r"\s*[#%]+( |\s*$|[-=*]{2}|MatrixMarket)")
_COMMENT_OR_NAME = re.compile(r"\s*[#%]")
_HEADER = re.compile(r"\W*(source|src|from|node)", re.IGNORECASE)
_LATER_HASHTAG = re.compile(r"[\s,;|][#%]\w")
_NAME_IN_A_TABLE = re.compile(r"[^\d,;|\t][^,;|\t]*[,;|\t]")
# networkx ends each line with the edge's attributes.
_ATTRIBUTES = re.compile(r"[\s,;|](\{(?:'.*)?\})\s*$")
# The first lines of KONECT's and SNAP's files say what kind of graph they hold.
_DIRECTED = re.compile(r"%\s*asym\b|# Directed graph")
_BIPARTITE = re.compile(r"%\s*bip\b")


@dataclass
class _EdgeLines:
    """A file's lines without comments and attribute dictionaries, which it keeps by line number."""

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
                self.dictionaries[number] = match[1]
                text = text[: match.start()]
            yield number, text


def read_edge_list(file: TextFile, options: FileOptions) -> EdgeTable:
    lines = _EdgeLines(file, _comment_pattern(file, options.comments))
    grid = split_file(file, options, vocabulary_of(options), lines)
    table = read_edges(grid, options)
    if lines.comments:
        table.notes.append(
            Note("comments", f"Left out as comments: {line_numbers(sorted(lines.comments))}.")
        )
    if lines.dictionaries:
        attributes = (_parse_attributes(lines, number) for number in table.lines)
        table.values = {**table.values, **as_columns(attributes)}
        table.unnamed_weights = None
    if any(map(_BIPARTITE.match, lines.comments.values())):
        _separate_sides(table)
        table.notes.append(
            Note("bipartite", "The file says that it is bipartite, so each side has its own nodes.")
        )
    says_directed = any(map(_DIRECTED.match, lines.comments.values()))
    # SNAP stores undirected graphs with each edge both ways.
    if options.directed is None and says_directed and not _lists_every_edge_both_ways(table):
        table.is_directed = True
        table.notes.append(
            Note("directed", "The file says that it is directed; --undirected overrules that.")
        )
    return table


def _separate_sides(table: EdgeTable) -> None:
    """Make a source and a target of the same name two nodes, as a bipartite file means them."""
    sided_names = [f"{side} {name}" for side in ("left", "right") for name in table.nodes]
    used_nodes, ends = np.unique(table.ends + np.array([0, len(table.nodes)]), return_inverse=True)
    table.nodes = [sided_names[k] for k in used_nodes]
    table.ends = ends.reshape(-1, 2)


def _lists_every_edge_both_ways(table: EdgeTable) -> bool:
    forward_keys = table.ends @ [len(table.nodes), 1]
    backward_keys = table.ends @ [1, len(table.nodes)]
    return bool(np.isin(backward_keys, forward_keys).all())


def _comment_pattern(file: TextFile, has_comments: bool | None) -> re.Pattern[str] | None:
    """Return the pattern of this file's comments, from the user's choice or else from its lines.

    A line that starts with `# ` is a comment. One that starts with `#a` may hold a hashtag.
    """
    if has_comments is not None:
        return _COMMENT_OR_NAME if has_comments else None
    doubtful_lines = []
    data_line_count = 0
    has_hashtags = False
    is_table_of_names = False
    for number, text in file.lines():
        if not _COMMENT_OR_NAME.match(text):
            if text.strip():
                data_line_count += 1
            is_table_of_names = is_table_of_names or bool(_NAME_IN_A_TABLE.match(text))
        elif _SURE_COMMENT.match(text) or (number == 1 and _HEADER.match(text)):
            continue
        else:
            doubtful_lines.append(number)
        has_hashtags = has_hashtags or bool(_LATER_HASHTAG.search(text))
    if has_hashtags or not data_line_count:
        return _SURE_COMMENT
    if doubtful_lines and (is_table_of_names or len(doubtful_lines) > data_line_count):
        raise CurvgraphError(
            f"In {file.path}, the # or % at the start of {line_numbers(doubtful_lines)} may mark a "
            "comment, or be part of a name: pass --comments for the first, or --no-comments for "
            "the second."
        )
    return _COMMENT_OR_NAME


def _parse_attributes(lines: _EdgeLines, number: int) -> dict[str, Any]:
    """Read the dictionary at the end of a line, without running any of it as code."""
    problem = f"The attributes in line {number} of {lines.file.path} cannot be read"
    with reraise_as_user_error(problem, "correct them"), warnings.catch_warnings(action="ignore"):
        dictionary: Any = ast.parse(lines.dictionaries.get(number, "{}"), mode="eval").body
        # numpy's numbers are written as np.float64(0.5).
        values = (
            expression.args[0]
            if isinstance(expression, ast.Call) and expression.args
            else expression
            for expression in dictionary.values
        )
        return {
            key.value: value.value if isinstance(value, ast.Constant) else ast.unparse(value)
            for key, value in zip(dictionary.keys, values, strict=True)
        }
