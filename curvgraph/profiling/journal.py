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
from curvgraph.profiling.saved_tokens import TOKENS_TABLE
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.journal import INPUTS_TABLE, ROWS_AT_ONCE, Journal, open_journal, quoted_columns

NODE_TYPE = np.uint16
# A map with more edges than this is written at once, and does not wait for further rows.
_MOST_EDGES_TO_BUFFER = 10_000
# The journal keeps these columns for each map, after those of the table of samples.
_JOURNAL_COLUMNS = ("turn", "sizes", "curvature", "pairs", "weight", "nodes")
_SCHEMA = (
    INPUTS_TABLE
    + TOKENS_TABLE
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
    return open_journal(
        run.work, _SCHEMA.format(quoted_columns(_map_columns(plan))), run.has_lock, rank
    )


def _map_columns(plan: ProfilePlan) -> tuple[str, ...]:
    return (
        *SAMPLES.names,
        *plan.measures,
        *_JOURNAL_COLUMNS,
        *length_column(plan),
        "total_variation",
    )


def length_column(plan: ProfilePlan) -> list[str]:
    """The column of edge lengths, which is stored only if they do not follow from the weights."""
    return ["length"] if plan.curvature.weighs_by_length else []


class JournalWriter:
    """Writes a profile's measurements to its journal, and commits them after each batch."""

    def __init__(self, journal: Journal, plan: ProfilePlan) -> None:
        self._journal = journal
        self._columns = _map_columns(plan)
        self._latest_facts_json = ""
        self._rows: list[list[Any]] = []

    def add(self, result: HeadResult, turn: int) -> None:
        """Write one map's row. `turn` is the layer's place in the forward pass."""
        pairs, curvature, weight, length = map(np.concatenate, zip(*result.windows, strict=True))
        sizes = np.array([len(window.pairs) for window in result.windows], np.int64)
        weighs_by_length = "length" in self._columns
        blobs = {"sizes": sizes.tobytes(), "curvature": curvature.tobytes()}
        if weighs_by_length:
            blobs["length"] = length.tobytes()
        row = vars(result) | result.measures | blobs | moments(_decode_edges(**blobs))
        if any(mean is not None for mean in result.means):
            estimate = _estimated_mean(result, weighs_by_length)
            row["mean"] = min(max(estimate, row["min"]), row["max"])
        nodes = result.nodes
        row |= {"n_tokens": len(nodes.labels), "turn": turn, "nodes": None}
        if result.total_variations is not None:  # The edges are saved.
            row["total_variation"] = result.total_variations.tobytes()
            row |= {"pairs": pairs.astype(NODE_TYPE).tobytes(), "weight": weight.tobytes()}
            node_arrays = nodes.positions, nodes.labels, nodes.segments.narrowest
            row["nodes"] = json.dumps([array.tolist() for array in node_arrays])
        self._rows.append([row.get(column) for column in self._columns])
        if len(self._rows) == ROWS_AT_ONCE or len(curvature) > _MOST_EDGES_TO_BUFFER:
            self._write_rows()

    def add_tokens(self, row: Sequence[Any]) -> None:
        self._journal.insert("tokens", [row])

    def _write_rows(self) -> None:
        self._journal.insert("maps", self._rows)
        self._rows = []

    def finish_batch(
        self, inputs: Sequence[Input], details: Sequence[Any], examples: Sequence[Any], facts: Any
    ) -> None:
        """Write the rest of a batch and commit it. The `facts` are stored only if they changed."""
        self._write_rows()
        positions = (input_.position for input_ in inputs)
        self._journal.insert("details", zip(positions, map(json.dumps, details), strict=True))
        self._journal.insert("inputs", (input_.identity for input_ in inputs))
        self._journal.insert(
            "examples", ((example["input"], json.dumps(example)) for example in examples)
        )
        facts_json = json.dumps(facts)
        if facts_json != self._latest_facts_json:
            self._journal.insert("facts", [(inputs[0].position, facts_json)])
            self._latest_facts_json = facts_json
        self._journal.commit()


def _estimated_mean(result: HeadResult, weighs_by_length: bool) -> float:
    """The mean over the windows with edges, using each one's estimated mean where it has one."""
    means: list[Any] = []
    for edges, estimate in zip(result.windows, result.means, strict=True):
        if not len(edges.pairs):
            continue
        if estimate is None:
            weights = edges.length if weighs_by_length else None
            means.append(np.average(edges.curvature, weights=weights))
        else:
            means.append(estimate)
    return float(sum(means) / len(means))


def curvatures(
    journal: Journal, plan: ProfilePlan, **place: Any
) -> Iterator[tuple[int, float | None, Weighted]]:
    """Each map's input, mean and edges, for one head or one layer."""
    columns = ["mean", "sizes", "curvature", *length_column(plan)]
    for position, mean, *blobs in journal.rows("maps", columns, **place):
        yield position, mean, _decode_edges(*blobs)


def heads_in(journal: Journal) -> list[Head]:
    """The measured heads, in the order in which the model ran."""
    query = "SELECT min(turn), stack, layer, head FROM maps GROUP BY stack, layer, head"
    in_turn = sorted(journal.query(query))
    return list(dict.fromkeys((stack, layer, head) for _, stack, layer, head in in_turn))


def _decode_edges(sizes: bytes, curvature: bytes, length: bytes | None = None) -> Weighted:
    """One map's stored curvatures, weighted so that each of its windows counts the same."""
    values = np.frombuffer(curvature)
    lengths = None if length is None else np.frombuffer(length)
    edges_per_window = np.frombuffer(sizes, np.int64)
    if len(edges_per_window) == 1:
        return weighted_by(values, lengths)
    windows = (slice(start, stop) for start, stop in pairwise([0, *edges_per_window.cumsum()]))
    return mixture(
        [
            weighted_by(values[window], None if lengths is None else lengths[window])
            for window in windows
        ]
    )
