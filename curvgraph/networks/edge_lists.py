"""Edge lists as people save them: any delimiter, comments, titles, with a header or without."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.csv_files import Record, split_records
from curvgraph.inputs.sheets import Sheet
from curvgraph.inputs.table import listed, named_column, plain
from curvgraph.inputs.text_files import TextFile
from curvgraph.networks.options import FileOptions

WEIGHT_NAMES = ("length", "weight", "distance", "cost")
_SOURCE = re.compile(r"(source|src|from|start|origin|sender)(node)?(id)?|(node|vertex|id)(1|a)")
_TARGET = re.compile(
    r"(target|dst|dest|to|end|destination|receiver)(node)?(id)?|(node|vertex|id)(2|b)"
)
# A name may start with #, as a hashtag does.
_COMMENT = re.compile(r"\s*[#%]+( |$|[-=*]{2})")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.I)
# networkx ends each line with the edge's attributes.
_ATTRIBUTES = re.compile(r"(?<=[\s,;|])\{(?:'.*)?\} *$", re.M)
_DECIMAL_COMMA = re.compile(r"\s*[^\s,]+ +[^\s,]+ +\d+,\d+\s*")
_SPACES = " "
_DELIMITERS = f"\t;|,{_SPACES}"
_SNIFFED_LINES, _TITLE_ROWS = 400, 12


@dataclass
class Listed:
    """A file's edges as it lists them."""

    is_directed: bool
    number: dict[Any, int] = field(default_factory=dict)  # of each node, in order
    ends: list[int] = field(default_factory=list)
    weight: str | None = None  # where the weights are from
    weights: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    attributes: list[dict[str, Any]] = field(default_factory=list)  # of the nodes
    notes: list[str] = field(default_factory=list)


def read_edge_list(file: TextFile | Sheet, options: FileOptions) -> Listed:
    path, sample = file.path, list(islice(_lines(file, options), _SNIFFED_LINES))
    delimiter = _delimiter(sample)
    records = list(_records(sample, delimiter))
    if not (width := _usual_width(records)[0]):
        raise CurvgraphError(f"{path} has no edges: give two nodes on each line.")
    start, has_header = _first_row(records, width, options)
    first_line, first = records[start]
    while width > 2 and not any(any(fields[width - 1 :]) for _, fields in records[start:]):
        width -= 1  # Each line ends in a delimiter.
    names = first if has_header else [str(k + 1) for k in range(width)]
    found = Listed(options.directed, notes=list(file.notes))
    if start:
        found.notes.append(
            f"What comes before line {first_line} of {path.name} is read as a title."
        )
    source, target = _end_columns(path, names, has_header, options, found.notes)
    dictionaries = _ATTRIBUTES.findall("".join(islice(file.lines(), _SNIFFED_LINES)))
    is_by_key = bool(dictionaries)
    weight = 2 if is_by_key else _weight_column(path, names, (source, target), has_header, options)
    number = found.number
    for line, fields in _records(_lines(file, options), delimiter):
        if line < first_line or (has_header and fields == names):  # Joined files repeat a header.
            continue
        if any(fields[len(names) + is_by_key :]):
            raise CurvgraphError(
                f"Line {line} of {path} has {len(fields)} fields where {len(names)} are expected: "
                f"put double quotes around names that hold {delimiter!r}."
            )
        fields += [""] * (len(names) + 1 - len(fields))
        if not (fields[source] and fields[target]):
            raise CurvgraphError(f"Line {line} of {path} lacks a node: give two, or remove it.")
        found.ends += (number.setdefault(fields[k], len(number)) for k in (source, target))
        found.weights.append("" if weight is None else fields[weight])
        found.lines.append(line)
    if weight is not None and any(found.weights):
        is_named = has_header and weight < len(names)
        found.weight = repr(names[weight]) if is_named else f"column {weight + 1}"
        if is_by_key:
            keys = (repr(key) for key in ([options.weight] if options.weight else WEIGHT_NAMES))
            found.weight = next(
                (key for key in keys if f"{key}: " in "".join(dictionaries)), found.weight
            )
    elif options.weight not in (None, "none") and found.lines:
        raise OptionError("weight", options.weight, f"no edge of {path} has it, so name another")
    elif options.weight is None:
        others = [name for k, name in enumerate(names) if name and k not in (source, target)]
        others += dict.fromkeys(re.findall(r"'([^']+)': ", "".join(dictionaries)))
        found.notes += [unused_note(others)] * bool(others)
    if not has_header and options.header is None and _may_be_a_header(found):
        found.notes.append(
            f"Line {first_line} of {path.name} is read as an edge, but its nodes have no other. "
            "If it names the columns, pass --header yes."
        )
    return found


def unused_note(names: list[str]) -> str:
    return f"All lengths are 1. --weight takes them from one of {listed(names)}."


def _lines(file: TextFile | Sheet, options: FileOptions) -> Iterator[tuple[int, str]]:
    """The lines other than comments, with a weight in place of any dictionary of attributes."""
    keys = WEIGHT_NAMES if options.weight is None else (options.weight,)
    values = [re.compile(rf"'{re.escape(key)}': (?:np\.\w+\()?'?([^,')}}]*)") for key in keys]
    for number, line in enumerate(file.lines(), 1):
        if "{" in line and (attributes := _ATTRIBUTES.search(line)):
            found = next(filter(None, (own.search(attributes[0]) for own in values)), None)
            line = line[: attributes.start()] + (found[1] if found else "")
        if not _COMMENT.match(line):
            yield number, line.lstrip("\ufeff")


def _records(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[Record]:
    if delimiter != _SPACES:
        for number, fields in split_records(lines, delimiter):
            yield number, [own.strip() for own in fields]
        return
    for number, line in lines:
        if '"' in line:
            yield number, [a.strip() or b for a, b in re.findall(r'"([^"]*)"(?!\S)|(\S+)', line)]
        elif fields := line.split():
            yield number, fields


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """How many fields most rows have, and how many rows have two nodes at least."""
    widths = Counter(len(fields) for _, fields in records if sum(map(bool, fields)) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=0), widths.total()


def _delimiter(sample: list[tuple[int, str]]) -> str:
    """The first that shows a header, or else that splits about as many lines as any does."""
    readings = {own: list(_records(sample, own)) for own in _DELIMITERS}
    for own, records in readings.items():
        if any(_named_ends(fields) for _, fields in records[:_TITLE_ROWS]) and own != _SPACES:
            return own
    counts = {own: _usual_width(records)[1] for own, records in readings.items()}
    if sum(bool(_DECIMAL_COMMA.fullmatch(line)) for _, line in sample) >= counts[","]:
        counts[","] = 0
    return next(own for own in _DELIMITERS if counts[own] >= 0.9 * max(counts.values()))


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", plain(name))


def _named_ends(names: list[str]) -> list[int]:
    """The columns whose names say that they hold the sources and the targets, if there are any."""
    ends = [
        [k for k, n in enumerate(names) if own.fullmatch(_bare(n))] for own in (_SOURCE, _TARGET)
    ]
    return [own[0] for own in ends] if all(ends) else []


def _first_row(records: list[Record], width: int, options: FileOptions) -> tuple[int, bool]:
    """Which record follows any title, and whether it is a header."""
    given = [*(options.columns or "").split(","), options.weight or ""]
    wanted = {plain(name) for name in given if not name.strip().isdecimal()} - {"", "none"}
    for rank, (_, fields) in enumerate(records[:_TITLE_ROWS] if options.header != "no" else ()):
        is_titled = all(sum(map(bool, own)) != sum(map(bool, fields)) for _, own in records[:rank])
        if is_titled and (_named_ends(fields) or (wanted and wanted <= set(map(plain, fields)))):
            return rank, True
    rank = next(k for k, (_, fields) in enumerate(records) if sum(map(bool, fields)) > 1)
    if options.header is not None:
        return rank, options.header == "yes"
    first, rest = records[rank][1], [own for _, own in records[rank + 1 :] if len(own) == width]
    # Words above numbers name a column, though one node with a name proves nothing.
    is_name = [
        bool(name) and not _NUMBER.fullmatch(name) and all(map(_NUMBER.fullmatch, column))
        for name, column in zip(first, zip(*rest, strict=True), strict=False)
    ]
    return rank, any(is_name) and not any(map(_NUMBER.fullmatch, first))


def _end_columns(
    path: Path, names: list[str], has_header: bool, options: FileOptions, notes: list[str]
) -> list[int]:
    if options.columns is not None:
        given = (
            named_column(str(path), names, own, "--columns") for own in options.columns.split(",")
        )
        if len(ends := [names.index(own) for own in given]) != 2 or ends[0] == ends[1]:
            raise OptionError("columns", options.columns, "name two columns, as in from,to")
        return ends
    if ends := _named_ends(names):
        return ends
    ends = [k for k, name in enumerate(names) if name][:2]
    if has_header:
        notes.append(
            f"The edges are read from the columns {listed([names[k] for k in ends])}; --columns "
            "names others, and --header no reads that row as an edge."
        )
    return ends


def _weight_column(
    path: Path, names: list[str], ends: tuple[int, int], has_header: bool, options: FileOptions
) -> int | None:
    others = [k for k in range(len(names)) if k not in ends]
    if options.weight == "none":
        return None
    if options.weight is not None:
        return names.index(named_column(str(path), names, options.weight, "--weight"))
    if has_header:
        return next((k for own in WEIGHT_NAMES for k in others if plain(names[k]) == own), None)
    if len(others) > 1:
        raise CurvgraphError(
            f"{path} has {len(names)} columns and no header: give --weight the number of the one "
            "with the weights, or none."
        )
    return others[0] if others else None


def _may_be_a_header(found: Listed) -> bool:
    names = list(islice(found.number, 2))
    has_words = not any(map(_NUMBER.fullmatch, names))
    return has_words and min(found.ends[2:], default=0) > 1
