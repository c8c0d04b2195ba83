"""A profile's measurements on disk while it runs."""

import heapq
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from curvgraph.profiling.batches import Input
from curvgraph.profiling.results import HeadResult
from curvgraph.profiling.statistics import Weighted, equally_weighted, mixture, moments
from curvgraph.reporting.journals import all_parts, own_part
from curvgraph.reporting.schema import COLUMNS

_MAP_COLUMNS = (*COLUMNS["samples"], "turn", "sizes", "curvature", "pairs", "weight", "nodes")
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS inputs (input INTEGER PRIMARY KEY, name, truncated, checksum);
CREATE TABLE IF NOT EXISTS examples (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS facts (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS maps ({", ".join(_MAP_COLUMNS)});
CREATE INDEX IF NOT EXISTS by_input ON maps (input);
CREATE INDEX IF NOT EXISTS by_layer ON maps (stack, layer, input);
CREATE INDEX IF NOT EXISTS by_head ON maps (stack, layer, head, input);
"""
NODE_TYPE = np.uint16


class Writer:
    def __init__(self, connection: sqlite3.Connection, save_edges: bool) -> None:
        self._connection, self._save_edges = connection, save_edges
        self._facts = ""

    def add(self, result: HeadResult, turn: int) -> None:
        """`turn` is the layer's place in the forward pass."""
        pairs, curvature, weight = map(np.concatenate, zip(*result.windows, strict=True))
        sizes = np.array([len(window.pairs) for window in result.windows], np.int64)
        row = vars(result) | result.concentration | moments(_weighted(curvature, sizes))
        row |= {"n_tokens": len(result.nodes.labels), "turn": turn, "nodes": None}
        row |= {"sizes": sizes.tobytes(), "curvature": curvature.tobytes()}
        if self._save_edges:
            row |= {"pairs": pairs.astype(NODE_TYPE).tobytes(), "weight": weight.tobytes()}
            row["nodes"] = json.dumps(
                [result.nodes.positions.tolist(), result.nodes.labels.tolist()]
            )
        self._insert("maps", [row.get(column) for column in _MAP_COLUMNS])

    def finish_batch(self, inputs: Sequence[Input], examples: Sequence[Any], facts: Any) -> None:
        for entry in inputs:
            self._insert("inputs", entry)
        for example in examples:
            self._insert("examples", (example["input"], json.dumps(example)))
        if (text := json.dumps(facts)) != self._facts:
            self._insert("facts", (inputs[0].input, text))
            self._facts = text
        self._connection.commit()

    def _insert(self, table: str, row: Sequence[Any]) -> None:
        self._connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


class Reader:
    """The files of all processes, as one."""

    def __init__(self, connections: Sequence[sqlite3.Connection]) -> None:
        self._connections = connections

    def rows(self, table: str, columns: Sequence[str], **place: Any) -> Iterator[tuple[Any, ...]]:
        """`input` and then `columns`: by input, and within one in the order of the forward pass."""
        where = " AND ".join(f"{column} = :{column}" for column in place) or "1"
        query = (
            f"SELECT input, {', '.join(columns)} FROM {table} WHERE {where} ORDER BY input, rowid"
        )
        cursors = (connection.execute(query, place) for connection in self._connections)
        return heapq.merge(*cursors, key=itemgetter(0))

    def documents(self, table: str) -> Iterator[Any]:
        return (json.loads(text) for _, text in self.rows(table, ["json"]))

    def curvatures(self, **place: Any) -> Iterator[tuple[int, Weighted]]:
        for position, sizes, values in self.rows("maps", ["sizes", "curvature"], **place):
            yield position, _weighted(np.frombuffer(values), np.frombuffer(sizes, np.int64))

    def heads(self) -> list[tuple[str, int, int]]:
        """In the order in which the model ran."""
        query = "SELECT min(turn), stack, layer, head FROM maps GROUP BY stack, layer, head"
        found = sorted(row for part in self._connections for row in part.execute(query))
        return list(dict.fromkeys(row[1:] for row in found))

    def total(self, table: str, expression: str = "1") -> int:
        query = f"SELECT sum({expression}) FROM {table}"
        return sum(part.execute(query).fetchone()[0] or 0 for part in self._connections)


@contextmanager
def writing(folder: Path, process: int, save_edges: bool) -> Iterator[Writer]:
    with own_part(folder, process, _SCHEMA) as connection:
        yield Writer(connection, save_edges)


@contextmanager
def reading(folder: Path) -> Iterator[Reader]:
    with all_parts(folder, _SCHEMA) as connections:
        yield Reader(connections)


def _weighted(curvature: np.ndarray, sizes: np.ndarray) -> Weighted:
    if len(sizes) == 1:
        return equally_weighted(curvature)
    return mixture([equally_weighted(part) for part in np.split(curvature, sizes.cumsum()[:-1])])
