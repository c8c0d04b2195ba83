"""From a journal to a report's tables, without holding the journal in memory."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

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
from curvgraph.profiling.outcomes import (
    Details,
    with_answer_scored,
    without_misread_labels,
)
from curvgraph.profiling.pooling import Weighted, mixture, pooled
from curvgraph.profiling.record import ProfilePlan
from curvgraph.profiling.result import Report
from curvgraph.runs.journal import Journal
from curvgraph.runs.tables import AnyTable, LongTable, make_table

_ROWS_AT_ONCE = 10_000
_INPUTS_AT_ONCE = 1000
_EDGES_AT_ONCE = 50_000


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
    for layer, group in groupby(heads_in(journal), itemgetter(0, 1)):
        places = [dict(zip(HEAD, head, strict=True)) for head in group]
        for place in places:
            row, means = _summarise(journal, plan, sources, place)
            heads.append(row)
            slices.append(pd.DataFrame(place | {"slice": range(len(means)), "curvature": means}))
        row, _ = _summarise(journal, plan, sources, dict(zip(LAYER, layer, strict=True)))
        layers.append(row | {"n_heads": len(places)})
    samples = partial(_samples, journal, SAMPLES.with_measures(plan.measures))
    tables: dict[str, AnyTable] = {
        "heads": make_table(HEADS.with_measures(plan.measures), heads),
        "layers": make_table(LAYERS.with_measures(plan.measures), layers),
        "samples": LongTable(journal.total("maps"), samples),
        "distributions": make_table(DISTRIBUTIONS, pd.concat(slices, ignore_index=True)),
        "inputs": LongTable(
            journal.total("inputs"), partial(_inputs, journal, plan, input_columns, related)
        ),
    }
    if plan.save_edges:
        tables["edges"] = LongTable(
            journal.total("maps", "n_edges"), partial(_edges, journal, plan)
        )
    examples = list(islice(journal.documents("examples"), plan.examples))
    record = finish_record(journal, plan, details, skipped, layers, related.source_input)
    return Report(record, tables, {"examples": examples})


def _details(journal: Journal, plan: ProfilePlan) -> Iterator[Details]:
    return map(partial(with_answer_scored, plan), journal.documents("details"))


def _summarise(
    journal: Journal, plan: ProfilePlan, sources: Mapping[int, int], place: dict[str, Any]
) -> tuple[dict[str, Any], np.ndarray]:
    """The row of one head or one layer, and the slices of its distribution."""

    def by_input() -> Iterator[tuple[int, float, Weighted]]:
        for position, heads in groupby(curvatures(journal, plan, **place), itemgetter(0)):
            _, means, edges = zip(*heads, strict=True)
            known = [mean for mean in means if mean is not None]
            yield sources[position], sum(known) / max(len(known), 1), mixture(edges)

    summary, slices = pooled(by_input)
    rows = journal.rows("maps", names := list(plan.measures), **place)
    values = np.fromiter(chain.from_iterable(rows), float).reshape(-1, 1 + len(names))
    for name, column in zip(names, values.T[1:], strict=True):
        summary[name] = pool_values(column[:, None], plan.measures[name].pool)[0]
    return place | summary, slices


def _samples(journal: Journal, schema: TableSchema) -> Iterator[pd.DataFrame]:
    rows = journal.rows("maps", schema.names[1:])
    while piece := list(islice(rows, _ROWS_AT_ONCE)):
        yield make_table(schema, piece)


def _inputs(
    journal: Journal, plan: ProfilePlan, input_columns: Mapping[str, str], related: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    rows, details = journal.input_rows(), _details(journal, plan)
    while piece := list(islice(rows, _INPUTS_AT_ONCE)):
        table = make_table(INPUT_IDENTITY_COLUMNS, piece).join(related, "input")
        cells = [own["cells"] for own in islice(details, len(piece))]
        for name, kind in input_columns.items():
            table[name] = pd.Series([typed(own.get(name), kind) for own in cells], dtype=kind)
        yield table


def _edges(journal: Journal, plan: ProfilePlan) -> Iterator[pd.DataFrame]:
    parts: list[dict[str, np.ndarray]] = []
    size = 0
    stored = [*HEAD, "sizes", "curvature", "pairs", "weight", "nodes", *length_column(plan)]
    for row in journal.rows("maps", stored):
        if size >= _EDGES_AT_ONCE:
            yield _edge_table(parts)
            parts, size = [], 0
        parts.append(own := _edge_columns(*row[:9]))
        own["length"] = (
            np.frombuffer(row[9]) if row[9:] else plan.curvature.edge_lengths(own["weight"])
        )
        size += len(own["curvature"])
    yield _edge_table(parts)


def _edge_table(parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in EDGES.names}
    return make_table(EDGES, columns)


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
    counts, (positions, labels, segments) = np.frombuffer(sizes, np.int64), json.loads(nodes)
    constants = {"input": position, "stack": np.array(stack, object), "layer": layer, "head": head}
    columns = {name: np.full(counts.sum(), value) for name, value in constants.items()}
    columns["window"] = np.repeat(np.arange(len(counts)), counts)
    ends = np.frombuffer(pairs, NODE_TYPE).reshape(-1, 2).T
    for end, chosen in zip(("source", "target"), ends, strict=True):
        columns[end] = np.array(positions, int)[chosen]
        columns[f"{end}_token"] = np.array(labels, object)[chosen]
        columns[f"{end}_segment"] = np.array(segments, object)[chosen]
    return columns | {"weight": np.frombuffer(weight), "curvature": np.frombuffer(curvature)}
