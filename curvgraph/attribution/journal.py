"""What the journal of `sources` keeps of each input."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from curvgraph.attribution.baselines import span_with_reference
from curvgraph.attribution.calibration import head_evidence
from curvgraph.attribution.columns import FIFTHS
from curvgraph.attribution.encoder import SpanEncoder
from curvgraph.attribution.examples import example_of
from curvgraph.attribution.record import AttributionRecord
from curvgraph.attribution.spans import Spans
from curvgraph.attribution.tracing import Trace
from curvgraph.contents import split_answer
from curvgraph.inputs.loader import Input
from curvgraph.inputs.references import is_correct, references_in
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.journal import INPUTS_TABLE, Journal, open_journal

_SCHEMA = f"""
{INPUTS_TABLE}
CREATE TABLE IF NOT EXISTS calibration (input INTEGER PRIMARY KEY, checksum, drops, json);
CREATE TABLE IF NOT EXISTS details (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS spans (input INTEGER PRIMARY KEY, n_rows, json);
CREATE TABLE IF NOT EXISTS examples (input INTEGER PRIMARY KEY, json);
"""

Drops = list[float] | None  # of an input's groups, if they were removed


def sources_journal(run: RunFolder, rank: int | None = None) -> AbstractContextManager[Journal]:
    return open_journal(run.work, _SCHEMA, run.has_lock, rank)


def keep_calibration(journal: Journal, sample: Input, trace: Trace | None) -> None:
    drops, evidence = None, []
    if trace is not None and trace.drops is not None:
        drops, evidence = trace.drops.tolist(), head_evidence(trace)
    row = sample.position, sample.checksum, json.dumps(drops), json.dumps(evidence)
    journal.insert("calibration", [row])
    journal.commit()


def read_calibration(journal: Journal) -> tuple[list[dict[str, Any]], dict[int, Drops]]:
    """Return all evidence on the heads, and the drops of each calibration input."""
    evidence = list(chain.from_iterable(journal.documents("calibration")))
    stored_drops = journal.rows("calibration", ["drops"])
    return evidence, {position: json.loads(drops) for position, drops in stored_drops}


@dataclass(frozen=True)
class ScoreWriter:
    """Commits each scored input."""

    journal: Journal
    record: AttributionRecord
    encoder: SpanEncoder
    calibration_drops: dict[int, Drops]
    examples: Sequence[int]  # their positions

    def keep(self, sample: Input, trace: Trace | None) -> None:
        """An input whose answer is empty has no `trace`."""
        journal, encoded, position = self.journal, sample.encoded, sample.position
        ids, is_answer = encoded.answer_tokens()
        decoded, token_ends = self.encoder.text_encoder.decode_in_steps(ids[is_answer].tolist())
        _, given_answer = split_answer(sample.content)
        answer = encoded.answer if encoded.answer is not None else given_answer or decoded
        spans = self.encoder.spans(sample.content, encoded) if trace is None else trace.spans
        details = {"answer": answer, "remarks": encoded.remarks, "n_spans": len(spans.rows)}
        details |= self._about_references(sample, answer, spans)
        if trace is not None:
            drops = self.calibration_drops.get(position)
            if trace.drops is not None:
                details["outcomes"] = trace.outcomes(answer, self.record.has_patches)
                drops = trace.drops.tolist()
            details["first_span"] = spans.rows[trace.scores.argmax()]["span"]
            details["stack"], _, _ = trace.heads[0]
            rows = _source_rows(position, trace, drops)
            journal.insert("spans", [(position, len(rows), json.dumps(rows))])
            if position in self.examples:
                example = example_of(sample, trace, rows, decoded, token_ends)
                journal.insert("examples", [(position, json.dumps(example))])
        journal.insert("details", [(position, json.dumps(details))])
        journal.insert("inputs", [sample.identity])
        journal.commit()

    def _about_references(self, sample: Input, answer: str, spans: Spans) -> dict[str, Any]:
        """Whether the answer is correct, and where the context holds the right one."""
        column = self.record.data.labels
        references = references_in(sample.columns.get(column)) if column else []
        if not references:
            return {}
        details: dict[str, Any] = {"correct": is_correct(answer, references)}
        index = None if self.record.has_patches else span_with_reference(spans, references)
        if index is not None:
            details["reference_span"] = spans.rows[index]["span"]
            details["fifth"] = int(FIFTHS * (index + 0.5) / len(spans.rows)) + 1
        return details


def _source_rows(position: int, trace: Trace, drops: Drops) -> list[dict[str, Any]]:
    """The rows of sources.csv for one input."""
    spans, scores = trace.spans, trace.scores
    ranks = np.argsort(np.argsort(-scores, kind="stable")) + 1
    return [
        row
        | {"input": position, "score": score, "rank": rank}
        | {"drop": None if drops is None else drops[group]}
        for row, score, rank, group in zip(
            spans.rows, scores.tolist(), ranks.tolist(), spans.group_of_span, strict=True
        )
    ]
