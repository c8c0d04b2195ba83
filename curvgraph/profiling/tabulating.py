"""From a journal to a report's tables, without ever holding the journal in memory."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.profiling.journal import NODE_TYPE, Reader
from curvgraph.profiling.pooling import pooled
from curvgraph.profiling.statistics import Weighted, mixture
from curvgraph.reporting.schema import COLUMNS, CONCENTRATION, HEAD, LAYER, make_table
from curvgraph.reporting.tables import AnyTable, LongTable

_ROWS_AT_ONCE = 10_000
_EDGES_AT_ONCE = 50_000


def tabulate(journal: Reader, seed: int, save_edges: bool) -> dict[str, AnyTable]:
    heads, layers, slices = [], [], []
    for layer, group in groupby(journal.heads(), itemgetter(0, 1)):
        places = [dict(zip(HEAD, head, strict=True)) for head in group]
        for place in places:
            row, means = _summarise(journal, place, seed)
            heads.append(row)
            slices.append(pd.DataFrame(place | {"slice": range(len(means)), "curvature": means}))
        row, _ = _summarise(journal, dict(zip(LAYER, layer, strict=True)), seed)
        layers.append(row | {"n_heads": len(places)})
    tables = {
        "heads": make_table(COLUMNS["heads"], heads),
        "layers": make_table(COLUMNS["layers"], layers),
        "samples": _copied(journal, "maps", "samples"),
        "distributions": make_table(COLUMNS["distributions"], pd.concat(slices, ignore_index=True)),
        "inputs": _copied(journal, "inputs", "inputs"),
    }
    if save_edges:
        tables["edges"] = LongTable(journal.total("maps", "n_edges"), partial(_edges, journal))
    return tables


def _summarise(
    journal: Reader, place: dict[str, Any], seed: int
) -> tuple[dict[str, Any], np.ndarray]:
    def by_input() -> Iterator[Weighted]:
        for _, heads in groupby(journal.curvatures(**place), itemgetter(0)):
            yield mixture([curvature for _, curvature in heads])

    summary, slices = pooled(by_input, seed)
    totals, count = np.zeros(len(CONCENTRATION)), 0
    for _, *values in journal.rows("maps", CONCENTRATION, **place):
        if None not in values:  # A map may have no nodes.
            totals += values
            count += 1
    concentration = dict(zip(CONCENTRATION, totals / count, strict=True)) if count else {}
    return place | summary | concentration, slices


def _copied(journal: Reader, source: str, table: str) -> LongTable:
    def pieces() -> Iterator[pd.DataFrame]:
        rows = journal.rows(source, COLUMNS[table][1:])
        while piece := list(islice(rows, _ROWS_AT_ONCE)):
            yield make_table(COLUMNS[table], piece)

    return LongTable(journal.total(source), pieces)


def _edges(journal: Reader) -> Iterator[pd.DataFrame]:
    parts: list[dict[str, np.ndarray]] = []
    size = 0
    for row in journal.rows("maps", [*HEAD, "sizes", "curvature", "pairs", "weight", "nodes"]):
        if size >= _EDGES_AT_ONCE:
            yield _edge_table(parts)
            parts, size = [], 0
        parts.append(_edge_columns(*row))
        size += len(parts[-1]["curvature"])
    yield _edge_table(parts)


def _edge_table(parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in COLUMNS["edges"]}
    return make_table(COLUMNS["edges"], columns)


def _edge_columns(
    position: int,
    stack: str,
    layer: int,
    head: int,
    sizes: bytes,
    curvature: bytes,
    pairs: bytes,
    weight: bytes,
    nodes: str,
) -> dict[str, np.ndarray]:
    counts, (positions, labels) = np.frombuffer(sizes, np.int64), json.loads(nodes)
    constants = {"input": position, "stack": np.array(stack, object), "layer": layer, "head": head}
    columns = {name: np.full(counts.sum(), value) for name, value in constants.items()}
    columns["window"] = np.repeat(np.arange(len(counts)), counts)
    ends = np.frombuffer(pairs, NODE_TYPE).reshape(-1, 2).T
    for end, chosen in zip(("source", "target"), ends, strict=True):
        columns[end] = np.array(positions, int)[chosen]
        columns[f"{end}_token"] = np.array(labels, object)[chosen]
    return columns | {"weight": np.frombuffer(weight), "curvature": np.frombuffer(curvature)}
