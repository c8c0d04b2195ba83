"""How a profile keeps its measurements in its journal."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import numpy as np

from curvgraph.columns import Head
from curvgraph.inputs.loader import Input
from curvgraph.profiling.columns import SAMPLES
from curvgraph.profiling.head_results import HeadResult
from curvgraph.profiling.pooling import Weighted, mixture, moments, weighted_by
from curvgraph.profiling.record import ProfilePlan
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.journal import INPUTS_TABLE, ROWS_AT_ONCE, Journal, open_journal, quoted

NODE_TYPE = np.uint16
_EDGES_WORTH_A_STATEMENT = 10_000
# What is kept of each map, after the columns of its sample.
_JOURNAL_COLUMNS = ("turn", "sizes", "curvature", "pairs", "weight", "nodes")
_SCHEMA = (
    INPUTS_TABLE
    + """
CREATE TABLE IF NOT EXISTS details (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS examples (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS facts (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS maps ({});
CREATE INDEX IF NOT EXISTS by_input ON maps (input);
CREATE INDEX IF NOT EXISTS by_layer ON maps (stack, layer, input);
CREATE INDEX IF NOT EXISTS by_head ON maps (stack, layer, head, input);
"""
)


def profile_journal(
    run: RunFolder, plan: ProfilePlan, rank: int | None = None
) -> AbstractContextManager[Journal]:
    return open_journal(run.work, _SCHEMA.format(quoted(_map_columns(plan))), run.has_lock, rank)


def _map_columns(plan: ProfilePlan) -> tuple[str, ...]:
    return (*SAMPLES.names, *plan.measures, *_JOURNAL_COLUMNS, *length_column(plan))


def length_column(plan: ProfilePlan) -> list[str]:
    return ["length"] if plan.curvature.weighs_by_length else []


class JournalWriter:
    def __init__(self, journal: Journal, plan: ProfilePlan) -> None:
        self._journal, self._save_edges = journal, plan.save_edges
        self._columns, self._facts = _map_columns(plan), ""
        self._rows: list[list[Any]] = []

    def add(self, result: HeadResult, turn: int) -> None:
        """Write one map's row. `turn` is the layer's place in the forward pass."""
        pairs, curvature, weight, length = map(np.concatenate, zip(*result.windows, strict=True))
        sizes = np.array([len(window.pairs) for window in result.windows], np.int64)
        kept = {"sizes": sizes.tobytes(), "curvature": curvature.tobytes()}
        kept |= {"length": length.tobytes()} if "length" in self._columns else {}
        row = vars(result) | result.measures | kept | moments(_weighted(*kept.values()))
        if any(mean is not None for mean in result.means):
            row["mean"] = min(max(_better_mean(result, "length" in kept), row["min"]), row["max"])
        row |= {"n_tokens": len(result.nodes.labels), "turn": turn, "nodes": None}
        if self._save_edges:
            row |= {"pairs": pairs.astype(NODE_TYPE).tobytes(), "weight": weight.tobytes()}
            lists = result.nodes.positions, result.nodes.labels, result.nodes.segments.names
            row["nodes"] = json.dumps([own.tolist() for own in lists])
        self._rows.append([row.get(column) for column in self._columns])
        if len(self._rows) == ROWS_AT_ONCE or len(curvature) > _EDGES_WORTH_A_STATEMENT:
            self._write_rows()

    def _write_rows(self) -> None:
        self._journal.insert("maps", self._rows)
        self._rows = []

    def finish_batch(
        self, inputs: Sequence[Input], details: Sequence[Any], examples: Sequence[Any], facts: Any
    ) -> None:
        self._write_rows()
        positions = (own.position for own in inputs)
        self._journal.insert("details", zip(positions, map(json.dumps, details), strict=True))
        self._journal.insert("inputs", (entry.identity for entry in inputs))
        self._journal.insert("examples", ((own["input"], json.dumps(own)) for own in examples))
        if (text := json.dumps(facts)) != self._facts:
            self._journal.insert("facts", [(inputs[0].position, text)])
            self._facts = text
        self._journal.commit()


def _better_mean(result: HeadResult, by_length: bool) -> float:
    means = [
        np.average(own.curvature, weights=own.length if by_length else None)
        if mean is None
        else mean
        for own, mean in zip(result.windows, result.means, strict=True)
        if len(own.pairs)
    ]
    return float(sum(means) / len(means))


def curvatures(
    journal: Journal, plan: ProfilePlan, **place: Any
) -> Iterator[tuple[int, float | None, Weighted]]:
    """Each map's input, mean and edges, for one head or one layer."""
    columns = ["mean", "sizes", "curvature", *length_column(plan)]
    for position, mean, *stored in journal.rows("maps", columns, **place):
        yield position, mean, _weighted(*stored)


def heads_in(journal: Journal) -> list[Head]:
    """The measured heads, in the order in which the model ran."""
    query = "SELECT min(turn), stack, layer, head FROM maps GROUP BY stack, layer, head"
    return list(dict.fromkeys(row[1:] for row in sorted(journal.query(query))))


def _weighted(sizes: bytes, curvature: bytes, length: bytes | None = None) -> Weighted:
    values, lengths = np.frombuffer(curvature), None if length is None else np.frombuffer(length)
    if len(counts := np.frombuffer(sizes, np.int64)) == 1:
        return weighted_by(values, lengths)
    windows = (slice(*bounds) for bounds in pairwise([0, *counts.cumsum()]))
    return mixture(
        [weighted_by(values[own], None if lengths is None else lengths[own]) for own in windows]
    )
