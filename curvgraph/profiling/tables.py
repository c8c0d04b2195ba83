"""From a journal to a report's tables and record, without holding the journal in memory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from curvgraph import measures
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import data_notes
from curvgraph.inputs.related import Relations, describe_sources
from curvgraph.profiling.journal import NODE_TYPE, curvatures, heads_in, length_column
from curvgraph.profiling.kept_columns import settled_types, typed
from curvgraph.profiling.outcomes import (
    Details,
    score_notes,
    with_answer_scored,
    without_misread_labels,
)
from curvgraph.profiling.pooling import Weighted, mixture, pooled
from curvgraph.reporting.phrases import describe_layers_without_maps, graph_kind
from curvgraph.results.graphs import edge_lengths
from curvgraph.results.report import Report
from curvgraph.storage.journal import Journal
from curvgraph.storage.records import Record, has_outcome
from curvgraph.storage.schema import COLUMNS, HEAD, INPUT_IDENTITY, LAYER, make_table, with_measures
from curvgraph.storage.tables import LongTable, read_whole

_OF_ANSWERS = ("lookback_ratio", "prompt_mass")
_ROWS_AT_ONCE = 10_000
_INPUTS_AT_ONCE = 1000
_EDGES_AT_ONCE = 50_000
# True of most maps of BERT, GPT-2 and SmolLM2, and of fewer in ViT and DINOv2.
_HAS_SINK = "sink_mass - 1.0 / n_tokens > 0.2"


def make_report(
    journal: Journal, plan: Record, skipped: list[Any], relations: Relations, in_memory: bool
) -> Report:
    """Build the report. Unless `in_memory`, its long tables are read from the journal on use."""
    if not journal.total("maps"):
        raise CurvgraphError(
            f"No input has a token of the segment {plan['segment']} in the measured layers: choose "
            "another --segment, or leave out --drop-special."
        )
    details = partial(_details, journal, plan)
    plan = without_misread_labels(plan, details())
    related = relations.table(plan["related"])
    sources = related.source_input.to_dict()
    plan = {**plan, "input_columns": settled_types(plan["input_columns"], details)}
    heads, layers, slices = [], [], []
    for layer, group in groupby(heads_in(journal), itemgetter(0, 1)):
        places = [dict(zip(HEAD, head, strict=True)) for head in group]
        for place in places:
            row, means = _summarise(journal, plan, sources, place)
            heads.append(row)
            slices.append(pd.DataFrame(place | {"slice": range(len(means)), "curvature": means}))
        row, _ = _summarise(journal, plan, sources, dict(zip(LAYER, layer, strict=True)))
        layers.append(row | {"n_heads": len(places)})
    columns = with_measures(COLUMNS, plan["measures"])
    tables = {
        "heads": make_table(columns["heads"], heads),
        "layers": make_table(columns["layers"], layers),
        "samples": LongTable(journal.total("maps"), partial(_samples, journal, columns["samples"])),
        "distributions": make_table(columns["distributions"], pd.concat(slices, ignore_index=True)),
        "inputs": LongTable(journal.total("inputs"), partial(_inputs, journal, plan, related)),
    }
    if plan["save_edges"]:
        tables["edges"] = LongTable(
            journal.total("maps", "n_edges"), partial(_edges, journal, plan)
        )
    if in_memory:
        tables = read_whole(tables)
    examples = list(islice(journal.documents("examples"), plan["examples"]))
    record = _describe(journal, plan, skipped, layers, related.source_input)
    return Report(record, tables, {"examples": examples})


def _details(journal: Journal, plan: Record) -> Iterator[Details]:
    return map(partial(with_answer_scored, plan), journal.documents("details"))


def _summarise(
    journal: Journal, plan: Record, sources: Mapping[int, int], place: dict[str, Any]
) -> tuple[dict[str, Any], np.ndarray]:
    """The row of one head or one layer, and the slices of its distribution."""

    def by_input() -> Iterator[tuple[int, float, Weighted]]:
        for position, heads in groupby(curvatures(journal, plan, **place), itemgetter(0)):
            _, means, edges = zip(*heads, strict=True)
            known = [mean for mean in means if mean is not None]
            yield sources[position], sum(known) / max(len(known), 1), mixture(edges)

    summary, slices = pooled(by_input)
    rows = journal.rows("maps", names := list(plan["measures"]), **place)
    values = np.fromiter(chain.from_iterable(rows), float).reshape(-1, 1 + len(names))
    for name, column in zip(names, values.T[1:], strict=True):
        summary[name] = measures.pooled(column[:, None], plan["measures"][name]["pool"])[0]
    return place | summary, slices


def _samples(journal: Journal, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    rows = journal.rows("maps", columns[1:])
    while piece := list(islice(rows, _ROWS_AT_ONCE)):
        yield make_table(columns, piece)


def _inputs(journal: Journal, plan: Record, related: pd.DataFrame) -> Iterator[pd.DataFrame]:
    rows, details = journal.rows("inputs", INPUT_IDENTITY[1:]), _details(journal, plan)
    while piece := list(islice(rows, _INPUTS_AT_ONCE)):
        table = make_table(INPUT_IDENTITY, piece).join(related, "input")
        cells = [own["cells"] for own in islice(details, len(piece))]
        for name, kind in plan["input_columns"].items():
            table[name] = pd.Series([typed(own.get(name), kind) for own in cells], dtype=kind)
        yield table


def _edges(journal: Journal, plan: Record) -> Iterator[pd.DataFrame]:
    parts: list[dict[str, np.ndarray]] = []
    size = 0
    stored = [*HEAD, "sizes", "curvature", "pairs", "weight", "nodes", *length_column(plan)]
    for row in journal.rows("maps", stored):
        if size >= _EDGES_AT_ONCE:
            yield _edge_table(parts)
            parts, size = [], 0
        parts.append(own := _edge_columns(*row[:9]))
        own["length"] = np.frombuffer(row[9]) if row[9:] else edge_lengths(own["weight"], plan)
        size += len(own["curvature"])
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
    counts, (positions, labels, *segments) = np.frombuffer(sizes, np.int64), json.loads(nodes)
    names = segments[0] if segments else [""] * len(labels)  # The first release kept none.
    constants = {"input": position, "stack": np.array(stack, object), "layer": layer, "head": head}
    columns = {name: np.full(counts.sum(), value) for name, value in constants.items()}
    columns["window"] = np.repeat(np.arange(len(counts)), counts)
    ends = np.frombuffer(pairs, NODE_TYPE).reshape(-1, 2).T
    for end, chosen in zip(("source", "target"), ends, strict=True):
        columns[end] = np.array(positions, int)[chosen]
        columns[f"{end}_token"] = np.array(labels, object)[chosen]
        columns[f"{end}_segment"] = np.array(names, object)[chosen]
    return columns | {"weight": np.frombuffer(weight), "curvature": np.frombuffer(curvature)}


def _describe(
    journal: Journal, plan: Record, skipped: list[Any], layers: Sequence[Record], sources: pd.Series
) -> Record:
    truncated = journal.total("inputs", "truncated")
    remarks = (remark for own in journal.documents("details") for remark in own["remarks"])
    notes = [
        *plan["notes"],
        *data_notes(truncated, plan["token_limit"], skipped, remarks, plan["examples"] > 0),
    ]
    notes += describe_sources(sources)
    if has_outcome(plan, "correct"):
        notes += score_notes(plan["data"]["labels"], _details(journal, plan))
    model = plan["model"] | {"weights_dtype": plan["model"]["dtype"]}
    stacks: dict[str, Any] = {}
    left_out: dict[str, list[str]] = {}
    for facts in journal.documents("facts"):
        notes += [note for note in facts["notes"] if note not in notes]
        for name, layout in facts["stacks"].items():
            if layout["heads"] or name not in stacks:
                stacks[name] = layout | stacks.get(name, {})
        model["dtype"] = facts.get("dtype", model["dtype"])  # Autocast shows only as it runs.
        for why, paths in facts["left_out"].items():
            left_out[why] = sorted({*paths, *left_out.get(why, ())})
    notes += describe_layers_without_maps(stacks)
    for stack in stacks if plan["segment"] else ():
        if all(layer["stack"] != stack for layer in layers):
            notes.append(f"The {stack} stack is left out: the segment has no tokens in it.")
    if edgeless := journal.total("maps", "n_edges = 0"):
        notes.append(f"{edgeless} maps have no edges and take no part in the curvature statistics.")
    for name in plan["measures"]:
        if (
            name not in _OF_ANSWERS
            and not edgeless
            and all(np.isnan(layer[name]) for layer in layers)
        ):
            notes.append(f"The measure {name} has no value for any map of this model.")
    if _has_sinks(plan, journal, stacks):
        notes.append(
            "In most maps one token draws much of the attention, which raises curvature. "
            "--drop-special shows the heads without the special tokens."
        )
    counts = {"profiled": journal.total("inputs"), "truncated": truncated, "skipped": len(skipped)}
    return {
        **plan,
        "model": model,
        "inputs": counts,
        "sources": sources.nunique(),
        "skipped": skipped,
        "stacks": stacks,
        "left_out": left_out,
        "notes": notes,
    }


def _has_sinks(plan: Record, journal: Journal, stacks: Record) -> bool:
    if plan["spec"]["drop_special"] or not any(layout["special"] for layout in stacks.values()):
        return False
    sinks = journal.total("maps", _HAS_SINK)
    return graph_kind(plan) == "attention" and sinks > journal.total("maps") / 2
