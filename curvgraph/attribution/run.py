"""`sources`: choose heads on some inputs, score the spans of all, and check them on others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import chain

import pandas as pd
from torch import nn

from curvgraph.attribution import ATTRIBUTION
from curvgraph.attribution.attention import HeadAddress
from curvgraph.attribution.calibration import draw_inputs, ranked_heads
from curvgraph.attribution.context import ContextSetup
from curvgraph.attribution.encoder import SpanEncoder
from curvgraph.attribution.journal import (
    Drops,
    ScoreWriter,
    keep_calibration,
    read_calibration,
    sources_journal,
)
from curvgraph.attribution.options import SourcesOptions
from curvgraph.attribution.painting import remembering_tiles
from curvgraph.attribution.progress import counting_passes
from curvgraph.attribution.record import AttributionRecord, ScoredCounts
from curvgraph.attribution.result import Attribution
from curvgraph.attribution.tables import make_tables
from curvgraph.attribution.tracing import Tracer
from curvgraph.columns import HEAD
from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.labels import reference_column
from curvgraph.inputs.loader import FirstReading, Input, Loader
from curvgraph.inputs.references import references_in
from curvgraph.models.loading import pretrained_part
from curvgraph.parallel import thread_count
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.result import commit_or_return
from curvgraph.runs.setup import open_model_run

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
        with setup.loaded_model(run.processes) as model, remembering_tiles(pretrained_part(model)):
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
        labels = reference_column(source, options.label_column) if options.generate else None
        references_of = None if labels is None else lambda row: references_in(row.get(labels))
        reading = FirstReading.of(Loader(source, self.encoder), references_of)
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
            "data": fields["data"].changed(checksum=reading.checksum, labels=labels),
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

    def carry_out(self) -> Attribution:
        run = self.run
        on_first = run.processes.on_first
        run.begin(self.record)
        if run.is_finished:
            return Attribution.load(run.path)
        run.require_shared()
        calibrated, scored = on_first(self._finished_inputs)
        chosen, heads = self.options.heads, None
        calibration_drops: dict[int, Drops] = {}
        with self._counting_passes(calibrated, scored) as on_pass:
            if not chosen:
                self._calibrate(calibrated, on_pass)
                heads, calibration_drops = on_first(self._choose_heads)
                chosen = list(heads.loc[heads.chosen, HEAD].itertuples(index=False, name=None))
            self._score(chosen, calibration_drops, scored, on_pass)
        return on_first(lambda: self._finish(heads)) or Attribution.load(run.path)

    def _finished_inputs(self) -> tuple[Done, Done]:
        """The inputs that have calibrated, and those that have been scored."""
        with sources_journal(self.run) as journal:
            return dict(journal.rows("calibration", ["checksum"])), journal.checksums()

    def _counting_passes(
        self, calibrated: Done, scored: Done
    ) -> AbstractContextManager[Callable[[], None]]:
        record = self.record
        to_calibrate = record.calibration_inputs - calibrated.keys()
        to_remove = [*to_calibrate, *(record.checked_inputs - scored.keys())]
        whole_passes = len(to_calibrate) + record.inputs.used - len(scored)
        total = whole_passes + int(self.group_counts[to_remove].sum())
        most_for_an_input = int(self.group_counts.max()) + 1
        return counting_passes(total, most_for_an_input, self.options, self.run.processes)

    def _inputs(self, positions: Sequence[int], batch_size: int, done: Done) -> Iterator[Input]:
        """This process's share of these inputs, with their answers, apart from those `done`."""
        source = replace(self.source, positions=positions)
        processes = self.run.processes
        loader = Loader(source, self.encoder, batch_size, processes=processes, done=done)
        return chain.from_iterable(batch.inputs for batch in loader.batches())

    def _calibrate(self, done: Done, on_pass: Callable[[], None]) -> None:
        with sources_journal(self.run, self.run.processes.rank) as journal:
            for sample in self._inputs(self.record.calibration_inputs, 1, done):
                trace = self.tracer.trace(sample, (), removes=True, on_pass=on_pass)
                keep_calibration(journal, sample, trace)
                on_pass()

    def _choose_heads(self) -> tuple[pd.DataFrame, dict[int, Drops]]:
        """Return heads.csv, and the drops of each calibration input."""
        with sources_journal(self.run) as journal:
            evidence, drops = read_calibration(journal)
        return ranked_heads(evidence, self.record.has_patches), drops

    def _score(
        self,
        chosen: Sequence[HeadAddress],
        calibration_drops: dict[int, Drops],
        done: Done,
        on_pass: Callable[[], None],
    ) -> None:
        record = self.record
        positions = self.relations.index
        # Alone in its batch, a calibration input gets the very answer that it got before.
        removed = sorted([*record.calibration_inputs, *record.checked_inputs])
        others = positions.drop(removed).tolist()
        examples = positions[: record.examples].tolist()
        with sources_journal(self.run, self.run.processes.rank) as journal:
            writer = ScoreWriter(journal, record, self.encoder, calibration_drops, examples)
            for sample in chain(
                self._inputs(removed, 1, done), self._inputs(others, self.options.batch_size, done)
            ):
                removes = sample.position in record.checked_inputs
                writer.keep(sample, self.tracer.trace(sample, chosen, removes, on_pass))
                on_pass()

    def _finish(self, heads: pd.DataFrame | None) -> Attribution | None:
        with ExitStack() as files:
            journal = files.enter_context(sources_journal(self.run))
            if journal.total("inputs") != self.record.inputs.used:
                raise data_changed("an input could not be read again")
            record, tables = make_tables(journal, self.record, self.relations, heads)
            examples = list(journal.documents("examples"))
            result = Attribution(record, tables, {"answers": examples})
            return commit_or_return(result, self.run, when_written=files.close)
