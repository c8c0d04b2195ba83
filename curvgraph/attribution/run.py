"""`sources`: choose heads on some inputs, score the spans of all, and check them on others."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import pandas as pd
from torch import nn

from curvgraph.attribution import ATTRIBUTION
from curvgraph.attribution.attention import HeadAddress
from curvgraph.attribution.baselines import span_with_reference
from curvgraph.attribution.calibration import draw_inputs, head_evidence, ranked_heads
from curvgraph.attribution.context import ContextSetup
from curvgraph.attribution.examples import example_of
from curvgraph.attribution.options import SourcesOptions
from curvgraph.attribution.record import AttributionRecord, ScoredCounts
from curvgraph.attribution.removal import remembering_images
from curvgraph.attribution.result import Attribution
from curvgraph.attribution.tables import FIFTHS, make_tables, source_rows
from curvgraph.attribution.tracing import SpanEncoder, Trace, Tracer
from curvgraph.columns import HEAD
from curvgraph.contents import split_answer
from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.labels import reference_column
from curvgraph.inputs.loader import FirstReading, Input, Loader
from curvgraph.inputs.references import is_correct, references_in
from curvgraph.inputs.table import Row
from curvgraph.models.loading import pretrained_part
from curvgraph.parallel import thread_count
from curvgraph.reporting.phrases import duration, resuming_hint
from curvgraph.reporting.terminal import progress_bar
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.journal import INPUTS_TABLE, Journal, open_journal
from curvgraph.runs.result import commit_or_return
from curvgraph.runs.setup import open_model_run

_SCHEMA = f"""
{INPUTS_TABLE}
CREATE TABLE IF NOT EXISTS calibration (input INTEGER PRIMARY KEY, checksum, drops, json);
CREATE TABLE IF NOT EXISTS details (input INTEGER PRIMARY KEY, json);
CREATE TABLE IF NOT EXISTS spans (input INTEGER PRIMARY KEY, n_rows, json);
CREATE TABLE IF NOT EXISTS examples (input INTEGER PRIMARY KEY, json);
"""
_LONG_SECONDS = 300  # A run that is forecast to take longer says so.

Done = dict[int, str]  # the checksums of the inputs that a stage has finished, by position


@entry_point(ATTRIBUTION, SourcesOptions)
def sources(options: SourcesOptions) -> Attribution:
    """Score each sentence, passage or patch of a context by an answer's attention to it.

    A few inputs choose the heads, by what removing each of their spans costs the answer. Others
    check the scores in the same way, beside simpler ones. Any other input takes one forward pass.
    Without `out`, nothing is written.

    Args:
        {options}

    Returns:
        An `Attribution`, with the scores in `sources`, and with `heads` and `checks`.

    Example:
        >>> asked = {"context": "Rui sails. Ada bakes.", "question": "Who bakes?", "reply": "Ada"}
        >>> traced = cg.sources("distilbert/distilgpt2", asked, answer_column="reply")
        >>> traced.sources.query("rank == 1").text.item()
        'Ada bakes.'
    """
    options = replace(options, threads=thread_count(options.threads, options.distributed))
    with open_model_run(ATTRIBUTION, options, options.distributed) as run:
        setup = ContextSetup(options)
        with setup.loaded_model(run.processes) as model, remembering_images(pretrained_part(model)):
            return _SourcesRun(options, run, setup, model).carry_out()


class _SourcesRun:
    """One process's part in an attribution, once the model is loaded."""

    def __init__(
        self, options: SourcesOptions, run: RunFolder, setup: ContextSetup, model: nn.Module
    ) -> None:
        self.options = options
        self.run = run
        self.source = source = setup.source
        self.encoder = SpanEncoder(setup, model)
        self.tracer = Tracer(setup, model, self.encoder)
        self.label_column = None
        if options.generate:
            self.label_column = reference_column(source, options.label_column)

        reading = FirstReading.of(Loader(source, self.encoder), self._references)
        self.relations = reading.loader.relations.table(options.related)
        self.group_counts = pd.Series(self.encoder.group_counts, self.relations.index)
        candidates = self.relations.source_input[self.group_counts > 1]
        if candidates.empty and not options.heads:
            raise CurvgraphError(
                "No input has two spans to choose between: cut the context with --spans lines or "
                "--spans sentences, or name another with --field."
            )
        calibration, checked = draw_inputs(
            candidates,
            calibration=0 if options.heads else options.calibration,
            checks=options.wanted_checks,
            seed=options.seed,
        )
        skipped = reading.loader.skipped
        fields = setup.plan_fields(model, self.encoder.text_encoder)
        fields |= {
            "data": fields["data"].changed(checksum=reading.checksum, labels=self.label_column),
            "context": setup.context,
            "calibration_inputs": calibration,
            "checked_inputs": checked,
            "inputs": ScoredCounts(
                used=len(self.relations), truncated=reading.truncated, skipped=len(skipped)
            ),
            "sources": int(self.relations.source_input.nunique()),
            "skipped": skipped,
        }
        self.record = AttributionRecord(**fields)

    def _references(self, row: Row) -> list[str]:
        return references_in(row.get(self.label_column)) if self.label_column else []

    def carry_out(self) -> Attribution:
        run = self.run
        on_first = run.processes.on_first
        run.begin(self.record)
        if run.is_finished:
            return Attribution.load(run.path)
        run.require_shared()
        calibrated, scored = on_first(self._finished_inputs)
        chosen, heads = self.options.heads, None
        calibration_drops: dict[int, Any] = {}
        with self._progress(calibrated, scored) as on_pass:
            if not chosen:
                self._calibrate(calibrated, on_pass)
                heads, calibration_drops = on_first(self._read_calibration)
                chosen = list(heads.loc[heads.chosen, HEAD].itertuples(index=False, name=None))
            self._score(chosen, calibration_drops, scored, on_pass)
        return on_first(lambda: self._finish(heads)) or Attribution.load(run.path)

    def _journal(self, rank: int | None = None) -> AbstractContextManager[Journal]:
        return open_journal(self.run.work, _SCHEMA, self.run.has_lock, rank)

    def _finished_inputs(self) -> tuple[Done, Done]:
        """The inputs that have calibrated, and those that have been scored."""
        with self._journal() as journal:
            return dict(journal.rows("calibration", ["checksum"])), journal.checksums()

    @contextmanager
    def _progress(self, calibrated: Done, scored: Done) -> Iterator[Callable[[], None]]:
        """Yield a function to call after each forward pass, which also warns of a long run."""
        record, processes = self.record, self.run.processes
        to_calibrate = sorted(record.calibration_inputs - calibrated.keys())
        to_check = sorted(record.checked_inputs - scored.keys())
        total = int(self.group_counts[to_calibrate + to_check].sum())
        total += len(to_calibrate) + record.inputs.used - len(scored)
        started = time.monotonic()
        done = 0
        has_forecast = processes.rank > 0

        def on_pass() -> None:
            nonlocal done, has_forecast
            done += processes.count  # The other processes are assumed to keep pace.
            show(done)
            # The passes of one input differ in length, so the pace is known only after them all.
            if not has_forecast and done > processes.count * self.group_counts.max():
                has_forecast = True
                self._warn_if_long((time.monotonic() - started) / done * (total - done))

        shows_progress = self.options.progress and processes.rank == 0
        with progress_bar(total, shows_progress, "Tracing", "passes") as show:
            yield on_pass

    def _warn_if_long(self, seconds: float) -> None:
        if seconds > _LONG_SECONDS:
            logging.getLogger("curvgraph").warning(
                "Note: at this rate the run takes roughly %s. A --limit, fewer --checks, or "
                "--heads from an earlier run would shorten it. %s",
                duration(seconds),
                resuming_hint(bool(self.options.out)),
            )

    def _inputs(self, positions: Sequence[int], batch_size: int, done: Done) -> Iterator[Input]:
        """This process's share of these inputs, with their answers, apart from those `done`."""
        source = replace(self.source, positions=positions)
        processes = self.run.processes
        loader = Loader(source, self.encoder, batch_size, processes=processes, done=done)
        return chain.from_iterable(batch.inputs for batch in loader.batches())

    def _calibrate(self, done: Done, on_pass: Callable[[], None]) -> None:
        with self._journal(self.run.processes.rank) as journal:
            for sample in self._inputs(self.record.calibration_inputs, 1, done):
                trace = self.tracer.trace(sample, (), removes=True, on_pass=on_pass)
                drops, evidence = None, []
                if trace is not None and trace.drops is not None:
                    drops, evidence = trace.drops.tolist(), head_evidence(trace)
                row = sample.position, sample.checksum, json.dumps(drops), json.dumps(evidence)
                journal.insert("calibration", [row])
                journal.commit()
                on_pass()

    def _read_calibration(self) -> tuple[pd.DataFrame, dict[int, Any]]:
        """Return heads.csv, and the drops of each calibration input."""
        with self._journal() as journal:
            heads = ranked_heads(chain.from_iterable(journal.documents("calibration")))
            stored_drops = journal.rows("calibration", ["drops"])
            return heads, {position: json.loads(drops) for position, drops in stored_drops}

    def _score(
        self,
        chosen: Sequence[HeadAddress],
        calibration_drops: dict[int, Any],
        done: Done,
        on_pass: Callable[[], None],
    ) -> None:
        record = self.record
        positions = self.relations.index
        # Alone in its batch, a calibration input gets the very answer that it got before.
        removed = sorted([*record.calibration_inputs, *record.checked_inputs])
        others = positions.drop(removed).tolist()
        examples = positions[: record.examples]
        with self._journal(self.run.processes.rank) as journal:
            for sample in chain(
                self._inputs(removed, 1, done), self._inputs(others, self.options.batch_size, done)
            ):
                position = sample.position
                removes = position in record.checked_inputs
                trace = self.tracer.trace(sample, chosen, removes, on_pass)
                self._keep(
                    journal, sample, trace, calibration_drops.get(position), position in examples
                )
                on_pass()

    def _keep(
        self, journal: Journal, sample: Input, trace: Trace | None, drops: Any, is_example: bool
    ) -> None:
        """Commit all that is known of an input. `drops` are those from its calibration, if any."""
        encoded, position = sample.encoded, sample.position
        ids, is_answer = encoded.answer_tokens()
        answer, token_ends = self.encoder.text_encoder.decode_in_steps(ids[is_answer].tolist())
        _, given_answer = split_answer(sample.content)
        text = encoded.answer if self.options.generate else given_answer or answer
        details: dict[str, Any] = {
            "answer": text,
            "remarks": encoded.remarks,
        }
        spans = self.encoder.finder.spans(sample.content, encoded) if trace is None else trace.spans
        details["n_spans"] = len(spans.rows)
        if references := self._references(sample.columns):
            details["correct"] = is_correct(details["answer"], references)
            index = None if self.record.has_patches else span_with_reference(spans, references)
            if index is not None:
                details["reference_span"] = spans.rows[index]["span"]
                details["fifth"] = int(FIFTHS * (index + 0.5) / len(spans.rows)) + 1
        if trace is not None:
            if trace.drops is not None:
                details["outcomes"] = trace.outcomes(answer, self.record.has_patches)
                drops = trace.drops.tolist()
            details["first_span"] = spans.rows[trace.scores.argmax()]["span"]
            details["stack"] = trace.heads[0][0]
            rows = source_rows(position, trace, drops)
            journal.insert("spans", [(position, len(rows), json.dumps(rows))])
            if is_example:
                example = example_of(sample, trace, rows, answer, token_ends)
                journal.insert("examples", [(position, json.dumps(example))])
        journal.insert("details", [(position, json.dumps(details))])
        journal.insert("inputs", [sample.identity])
        journal.commit()

    def _finish(self, heads: pd.DataFrame | None) -> Attribution | None:
        with ExitStack() as files:
            journal = files.enter_context(self._journal())
            if journal.total("inputs") != self.record.inputs.used:
                raise data_changed("an input could not be read again")
            record, tables = make_tables(journal, self.record, self.relations, heads)
            examples = list(journal.documents("examples"))
            result = Attribution(record, tables, {"answers": examples})
            return commit_or_return(result, self.run, when_written=files.close)
