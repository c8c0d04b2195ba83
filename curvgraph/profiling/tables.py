"""Building a report's tables from a journal, without holding the journal in memory."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curvgraph.columns import HEAD, INPUT_IDENTITY_COLUMNS, LAYER, TableSchema
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.related import Relations
from curvgraph.measures.measure import pool_values
from curvgraph.profiling.columns import DISTRIBUTIONS, EDGES, HEADS, LAYERS, SAMPLES
from curvgraph.profiling.finishing import finish_record
from curvgraph.profiling.journal import NODE_TYPE, curvatures, heads_in, length_column
from curvgraph.profiling.kept_columns import settled_types, typed
from curvgraph.profiling.outcomes import Details, with_answer_scored, without_misread_labels
from curvgraph.profiling.pooling import Weighted, mixture, pooled
from curvgraph.profiling.record import ProfilePlan
from curvgraph.profiling.result import Report
from curvgraph.profiling.saved_tokens import token_table
from curvgraph.runs.journal import Journal
from curvgraph.runs.tables import AnyTable, LongTable, make_table

_ROWS_AT_ONCE = 10_000
_INPUTS_AT_ONCE = 1000
_EDGES_AT_ONCE = 50_000


class _StoredEdges(NamedTuple):
    """The saved edges of one head on one input, as the journal has them."""

    position: int  # of the input
    stack: str
    layer: int
    head: int
    sizes: bytes  # how many edges each window has
    curvature: bytes
    pairs: bytes
    weight: bytes
    nodes: str  # JSON lists of the nodes' positions, labels and segments
    total_variation: bytes | None  # None in the maps that an earlier release measured
    length: bytes = b""  # stored only if the lengths do not follow from the weights


def make_report(
    journal: Journal, plan: ProfilePlan, skipped: list[Any], relations: Relations
) -> Report:
    """Build the report. Its long tables are read from the journal when they are used."""
    if not journal.total("maps"):
        raise CurvgraphError(
            f"No input has a token of the segment {plan.segment} in the measured layers: choose "
            "another --segment, or leave out --drop-special."
        )
    details = partial(_details, journal, plan)
    plan = without_misread_labels(plan, details())
    related = relations.table(plan.related)
    sources = related.source_input.to_dict()
    input_columns = settled_types(plan.input_columns, details)
    plan = plan.changed(input_columns=input_columns)
    heads, layers, slices = [], [], []
    for layer, heads_of_layer in groupby(heads_in(journal), itemgetter(0, 1)):
        head_places = [dict(zip(HEAD, head, strict=True)) for head in heads_of_layer]
        for place in head_places:
            head_row, slice_means = _summarise(journal, plan, sources, place)
            heads.append(head_row)
            slice_columns = {"slice": range(len(slice_means)), "curvature": slice_means}
            slices.append(pd.DataFrame(place | slice_columns))
        layer_row, _ = _summarise(journal, plan, sources, dict(zip(LAYER, layer, strict=True)))
        layers.append(layer_row | {"n_heads": len(head_places)})
    samples = partial(_sample_pieces, journal, SAMPLES.with_measures(plan.measures))
    tables: dict[str, AnyTable] = {
        "heads": make_table(HEADS.with_measures(plan.measures), heads),
        "layers": make_table(LAYERS.with_measures(plan.measures), layers),
        "samples": LongTable(journal.total("maps"), samples),
        "distributions": make_table(DISTRIBUTIONS, pd.concat(slices, ignore_index=True)),
        "inputs": LongTable(
            journal.total("inputs"), partial(_input_pieces, journal, plan, input_columns, related)
        ),
    }
    if plan.save_edges:
        tables["edges"] = LongTable(
            journal.total("maps", "n_edges"), partial(_edge_pieces, journal, plan)
        )
    if plan.save_tokens:
        tables["tokens"] = token_table(journal)
    examples = list(islice(journal.documents("examples"), plan.examples))
    record = finish_record(journal, plan, details, skipped, layers, related.source_input)
    return Report(record, tables, {"examples": examples})


def _details(journal: Journal, plan: ProfilePlan) -> Iterator[Details]:
    """The details of each input, with its generated answer scored."""
    return map(partial(with_answer_scored, plan), journal.documents("details"))


def _summarise(
    journal: Journal, plan: ProfilePlan, sources: Mapping[int, int], place: dict[str, Any]
) -> tuple[dict[str, Any], np.ndarray]:
    """The row of one head or one layer, and the slices of its distribution."""

    def by_input() -> Iterator[tuple[int, float, Weighted]]:
        for position, maps in groupby(curvatures(journal, plan, **place), itemgetter(0)):
            _, means, edges = zip(*maps, strict=True)
            known_means = [mean for mean in means if mean is not None]
            yield sources[position], sum(known_means) / max(len(known_means), 1), mixture(edges)

    summary, slices = pooled(by_input)
    measure_names = list(plan.measures)
    rows = journal.rows("maps", measure_names, **place)
    cells = np.fromiter(chain.from_iterable(rows), float).reshape(-1, 1 + len(measure_names))
    _, *measure_columns = cells.T  # Each row begins with its input.
    for name, column in zip(measure_names, measure_columns, strict=True):
        summary[name] = pool_values(column[:, None], plan.measures[name].pool)[0]
    return place | summary, slices


def _sample_pieces(journal: Journal, schema: TableSchema) -> Iterator[pd.DataFrame]:
    # The journal puts the first column, `input`, before the others by itself.
    rows = journal.rows("maps", schema.names[1:])
    while piece := list(islice(rows, _ROWS_AT_ONCE)):
        yield make_table(schema, piece)


def _input_pieces(
    journal: Journal, plan: ProfilePlan, input_columns: Mapping[str, str], related: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    rows = journal.input_rows()
    details = _details(journal, plan)
    while piece := list(islice(rows, _INPUTS_AT_ONCE)):
        table = make_table(INPUT_IDENTITY_COLUMNS, piece).join(related, "input")
        cells_by_input = [input_details["cells"] for input_details in islice(details, len(piece))]
        for name, kind in input_columns.items():
            column = [typed(cells.get(name), kind) for cells in cells_by_input]
            table[name] = pd.Series(column, dtype=kind)
        yield table


def _edge_pieces(journal: Journal, plan: ProfilePlan) -> Iterator[pd.DataFrame]:
    curvature = plan.curvature
    parts: list[dict[str, np.ndarray]] = []
    edge_count = 0
    blobs = ["sizes", "curvature", "pairs", "weight", "nodes", "total_variation"]
    for row in journal.rows("maps", [*HEAD, *blobs, *length_column(plan)]):
        if edge_count >= _EDGES_AT_ONCE:
            yield _edge_table(parts)
            parts = []
            edge_count = 0
        stored = _StoredEdges(*row)
        columns = _edge_columns(stored)
        if curvature.weighs_by_length:
            columns["length"] = np.frombuffer(stored.length)
        else:
            columns["length"] = curvature.edge_lengths(columns["weight"])
        parts.append(columns)
        edge_count += len(columns["curvature"])
    yield _edge_table(parts)


def _edge_table(parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in EDGES.names}
    return make_table(EDGES, columns)


def _edge_columns(stored: _StoredEdges) -> dict[str, np.ndarray]:
    """The columns of edges.csv for one head on one input, except `length`."""
    edges_per_window = np.frombuffer(stored.sizes, np.int64)
    positions, labels, segments = json.loads(stored.nodes)
    constants = {
        "input": stored.position,
        "stack": np.array(stored.stack, object),
        "layer": stored.layer,
        "head": stored.head,
    }
    columns = {name: np.full(edges_per_window.sum(), value) for name, value in constants.items()}
    columns["window"] = np.repeat(np.arange(len(edges_per_window)), edges_per_window)
    ends = np.frombuffer(stored.pairs, NODE_TYPE).reshape(-1, 2).T
    for end, nodes in zip(("source", "target"), ends, strict=True):
        columns[end] = np.array(positions, int)[nodes]
        columns[f"{end}_token"] = np.array(labels, object)[nodes]
        columns[f"{end}_segment"] = np.array(segments, object)[nodes]
    columns["weight"] = np.frombuffer(stored.weight)
    columns["curvature"] = np.frombuffer(stored.curvature)
    if stored.total_variation is None:
        columns["total_variation"] = np.full(edges_per_window.sum(), np.nan)
    else:
        columns["total_variation"] = np.frombuffer(stored.total_variation)
    return columns
