"""Reading a graph from GraphML, GML or an edge list, and making it a simple one."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, OptionError, explained
from curvgraph.inputs.sheets import Sheet
from curvgraph.inputs.table import listed, plain
from curvgraph.inputs.text_files import COMPRESSIONS, TextFile
from curvgraph.networks.edge_lists import WEIGHT_NAMES, Listed, read_edge_list, unused_note
from curvgraph.networks.lengths import as_lengths
from curvgraph.networks.names import merged_spellings, notes_on_names
from curvgraph.networks.network import Network
from curvgraph.networks.options import FileOptions
from curvgraph.reporting.phrases import counted

_FORMATS = {".graphml": "GraphML", ".gml": "GML"}
_EDGE_LISTS = (".csv", ".tsv", ".txt", ".edges", ".edgelist", ".el", ".ncol", ".dat", ".xlsx")
_CHOICES = "pass --invert for strengths, --no-invert for lengths, or --weight none to ignore them"


class GraphFile(NamedTuple):
    network: Network
    weight: str | None  # where its lengths are from
    attributes: list[dict[str, Any]]  # of each node, or none
    notes: list[str]


def read_graph(path: Path, options: FileOptions) -> GraphFile:
    if not path.is_file():
        raise CurvgraphError(f"{path} is not a file: check the path.")
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
    with explained(f"{path} cannot be read", "check its permissions", OSError):
        if suffix in _FORMATS:
            found = _read_with_networkx(path, suffix, options)
        elif not suffix or suffix in _EDGE_LISTS:
            file = Sheet.at(path) if suffix == ".xlsx" else TextFile.at(path, options.encoding)
            found = read_edge_list(file, options)
        else:
            raise CurvgraphError(
                f"{path} is of a type that curvgraph does not read: save it as .graphml or .gml, "
                f"or as an edge list in one of {', '.join(_EDGE_LISTS)}."
            )
    return _simplified(path, found, options)


def _read_with_networkx(path: Path, suffix: str, options: FileOptions) -> Listed:
    notes: list[str] = []
    with explained(f"{path} is not valid {_FORMATS[suffix]}", "correct it, or save it again"):
        if suffix == ".graphml":  # XML names its own encoding.
            with COMPRESSIONS.get(path.suffix.lower(), open)(path, "rb") as file:
                graph = nx.read_graphml(file, force_multigraph=True)
        else:  # networkx refuses a repeated edge unless the file says that it is a multigraph.
            notes += (text := TextFile.at(path, options.encoding)).notes
            content = re.sub(
                r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", "".join(text.lines()), count=1
            )
            graph = nx.parse_gml(content.split("\n"), label=None)
    if options.columns or options.header or (options.directed and not graph.is_directed()):
        raise CurvgraphError(
            f"--columns, --header and --directed are for edge lists, and {path} is none: leave "
            "them out."
        )
    found = Listed(graph.is_directed(), notes=notes)
    found.attributes = [graph.graph.get("node_default", {}) | own for own in graph.nodes.values()]
    names = [str(node) for node in graph]
    labels = [str(own.get("label", "")) for own in found.attributes]
    if suffix == ".gml" and all(labels) and len(set(labels)) == len(labels):
        names = labels
        for own in found.attributes:
            del own["label"]
    found.number, number = {n: k for k, n in enumerate(names)}, {n: k for k, n in enumerate(graph)}
    edges = [graph.graph.get("edge_default", {}) | own for _, _, own in graph.edges(data=True)]
    found.ends = [number[end] for ends in graph.edges() for end in ends]
    keys = list(dict.fromkeys(key for own in edges for key in own))
    wanted = WEIGHT_NAMES if options.weight is None else (options.weight,)
    if key := next((key for own in wanted for key in keys if plain(key) == plain(own)), None):
        found.weight, found.weights = repr(key), [str(own.get(key, "")) for own in edges]
    elif options.weight not in (None, "none"):
        remedy = f"give one of {listed([*keys, 'none'])}"
        raise OptionError("weight", options.weight, f"no edge of {path} has it, so {remedy}")
    elif keys and options.weight is None:
        found.notes.append(unused_note(keys))
    return found


def _simplified(path: Path, found: Listed, options: FileOptions) -> GraphFile:
    """Leave out self-loops and repeats. Two lengths for one edge are an error."""
    edges: np.ndarray = np.array(found.ends, np.int64).reshape(-1, 2)
    names, notes = list(found.number), found.notes
    if found.lines:
        names, numbers = merged_spellings(names)
        edges = numbers[edges]
        notes += notes_on_names(names)

    def place(row: int) -> str:
        source, target = (names[end] for end in edges[row])
        line = f" in line {found.lines[row]}" if found.lines else ""
        return f"edge from {source!r} to {target!r}{line} of {path}"

    rows = np.flatnonzero(edges[:, 0] != edges[:, 1])
    if not len(rows):
        raise CurvgraphError(f"{path} has no edges between two nodes: give a graph with some.")
    if loops := len(edges) - len(rows):
        notes.append(f"Left out: {counted(loops, 'self-loop')}.")
    weights = _weights(found.weights, rows, place) if found.weight else np.ones(len(rows))
    ends = edges[rows] if found.is_directed else np.sort(edges[rows])
    _, firsts, same = np.unique(ends @ [len(names), 1], return_index=True, return_inverse=True)
    for row in np.flatnonzero(weights != weights[firsts[same]])[:1]:
        is_reversed = edges[rows[row], 0] != edges[rows[firsts[same[row]]], 0]
        remedy = "pass --directed" if is_reversed and found.lines else "merge the two"
        raise CurvgraphError(
            f"The {place(rows[row])} has the weight {weights[row]:g}, and before that "
            f"{weights[firsts[same[row]]]:g}: {remedy}, or pass --weight none."
        )
    if repeats := len(rows) - len(firsts):
        is_reversed = (edges[rows, 0] != edges[rows[firsts[same]], 0]).any() and bool(found.lines)
        hint = " --directed tells an edge from its reverse." * bool(is_reversed)
        notes.append(f"Left out: {counted(repeats, 'repeat')} of an edge.{hint}")
    if options.invert and not found.weight:
        raise CurvgraphError(
            f"--invert needs weights, and none are read from {path}: leave it out."
        )
    firsts = np.sort(firsts)
    weighted = Network(names, edges[rows[firsts]], weights[firsts], found.is_directed)
    network = as_lengths(weighted, found.weight or "", options.invert, _CHOICES)
    return GraphFile(network, found.weight, found.attributes, notes)


def _weights(texts: list[str], rows: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Commas are decimal ones if some number shows that they are not thousands separators."""
    own = [texts[row] for row in rows.tolist()]
    has_decimal_comma = any(
        "," in text and not re.fullmatch(r"\+?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text) for text in own
    ) and not any("." in text for text in own)
    weights = np.full(len(own), np.nan)
    for k, text in enumerate(own):
        try:
            weights[k] = float(text.replace(",", ".") if has_decimal_comma else text)
        except ValueError:
            break
    for k in np.flatnonzero(~((weights > 0) & (weights < np.inf)))[:1]:
        has = f"the weight {own[k]!r}" if own[k] else "no weight"
        plainly = ", without thousands separators and with one kind of decimal mark" * (
            "," in own[k]
        )
        raise CurvgraphError(
            f"The {place(rows[k])} has {has}: give each edge a positive number{plainly}, or pass "
            "--weight none."
        )
    return weights
