"""`ablate`: rank a model's heads, remove them in that order, and measure what it costs."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from torch import Tensor, nn

from curvgraph.ablation import ABLATION
from curvgraph.ablation.calibration import Calibration, mean_outputs, with_criteria
from curvgraph.ablation.columns import SCORES
from curvgraph.ablation.conditions import Condition, conditions_of
from curvgraph.ablation.criteria import label_of, read_criteria
from curvgraph.ablation.options import AblationOptions
from curvgraph.ablation.record import AblationRecord, CriterionRecord, ScoredCounts
from curvgraph.ablation.result import Ablation
from curvgraph.ablation.scoring import SCORED, Scorer
from curvgraph.ablation.tables import make_tables
from curvgraph.attention.head_outputs import gated, gates_without, head_outputs
from curvgraph.attention.selection import find_heads
from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.labels import ClassLabels
from curvgraph.inputs.loader import FirstReading, Loader, data_notes
from curvgraph.inputs.related import describe_sources, draw_sources
from curvgraph.inputs.sources import Source
from curvgraph.models.predictions import class_names, head_kind
from curvgraph.models.runner import Runner
from curvgraph.notes import Note
from curvgraph.parallel import thread_count
from curvgraph.reporting.phrases import duration, resuming_hint
from curvgraph.reporting.terminal import progress_bar
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.journal import INPUTS_TABLE, open_journal
from curvgraph.runs.preview import preview_inputs
from curvgraph.runs.result import commit_or_return
from curvgraph.runs.setup import Setup, open_model_run

_SCHEMA = f"""
{INPUTS_TABLE}
CREATE TABLE IF NOT EXISTS scores (input, condition, {", ".join(SCORES)});
CREATE INDEX IF NOT EXISTS by_input ON scores (input);
CREATE INDEX IF NOT EXISTS by_condition ON scores (condition, input);
"""
_CALIBRATION_DRAW = 2  # This joins the seed, so that the draw differs from that of --limit.
_LONG_SECONDS = 300  # A run that is forecast to take longer says so.
_PASSES_PER_PROFILE = 5  # A profile takes about as long as this many forward passes.


@entry_point(ABLATION, AblationOptions)
def ablate(options: AblationOptions) -> Ablation:
    """Rank a model's heads, remove them in that order, and report how far its predictions move.

    Some inputs give each head's mean output and its criteria, and the others are scored. Random
    orders are always run too, for comparison. Without `out`, nothing is written.

    Args:
        {options}

    Returns:
        An `Ablation`, with the KL from the intact model in `curves`, and the criteria in `heads`.

    Example:
        >>> ablated = cg.ablate(name, by="value-curvature,gradient", shares=0.5)
        >>> ablated.curves.by.unique().tolist()
        ['intact', 'value-curvature', 'gradient', 'random']
    """
    options = replace(options, threads=thread_count(options.threads, options.distributed))
    with open_model_run(ABLATION, options, options.distributed) as run:
        criteria = read_criteria(options)
        setup = Setup(options)
        source = setup.require_source(
            "ablate takes texts or images: for ready batches, use ablate_heads."
        )
        with setup.loaded_model(run.processes) as model:
            return _AblationRun(options, criteria, run, setup, source, model).carry_out()


def preview(options: AblationOptions) -> list[str]:
    """Return the lines that `--dry-run` prints."""

    def find_labels(loader: Loader, model: Any) -> tuple[str | None, list[Note]]:
        labels = _class_labels(loader.source, model, options)
        if labels is None:
            return None, []
        return ",".join(labels.columns) or None, labels.notes

    return preview_inputs(Setup(options), find_labels)


def _class_labels(source: Source, model: Any, options: AblationOptions) -> ClassLabels | None:
    if head_kind(model) != "class":
        return None
    return ClassLabels(source, options.label_column, "class", class_names(model))


def _calibration_inputs(sources: pd.Series, wanted: int, seed: int) -> list[int]:
    """Draw whole sources that have about `wanted` inputs, and return those inputs' positions."""
    if len(sources) < 2:
        raise CurvgraphError("One input cannot both calibrate and be scored: give two or more.")
    if sources.nunique() < 2:
        raise CurvgraphError(
            "The inputs are all copies or share passages, so none is left to score after the "
            "calibration: give other inputs too, or pass --related none."
        )
    return list(draw_sources(sources, wanted, (seed, _CALIBRATION_DRAW)).tolist())


class _AblationRun:
    """One process's part in an ablation, once the model is loaded."""

    def __init__(
        self,
        options: AblationOptions,
        criteria: Mapping[str, Sequence[str]],
        run: RunFolder,
        setup: Setup,
        source: Source,
        model: nn.Module,
    ) -> None:
        self.options = options
        self.criteria = criteria
        self.run = run
        self.processor = setup.processor
        runner = Runner(model, source.kind)
        encoder = setup.encoder(model)
        labels = _class_labels(source, runner.model, options)
        has_answers = source.has_answers or bool(options.generate)
        self.scorer = Scorer(runner, setup.processor, has_answers, labels, options.seed)

        reading = FirstReading.of(Loader(source, encoder), labels.truth if labels else None)
        self.relations = reading.loader.relations.table(options.related)
        sources = self.relations.source_input
        skipped = reading.loader.skipped
        wanted = min(options.calibration, len(sources) // 2)
        calibration_inputs = _calibration_inputs(sources, wanted, options.seed)
        scored_sources = sources.drop(calibration_inputs)
        self.calibrating = Loader(
            replace(source, positions=calibration_inputs), encoder, options.batch_size
        )
        scored = replace(source, positions=scored_sources.index.tolist())
        self.scoring = Loader(scored, encoder, options.batch_size, processes=run.processes)

        fields = setup.plan_fields(model, encoder, calibration=wanted)
        fields |= {
            "data": fields["data"].changed(checksum=reading.checksum),
            "criteria": {
                name: CriterionRecord(label=label_of(name), orders=list(orders))
                for name, orders in criteria.items()
                if name != "random"
            },
            "calibration_inputs": calibration_inputs,
            "scored": SCORED[self.scorer.kind],
            "inputs": ScoredCounts(
                used=len(scored_sources), truncated=reading.truncated, skipped=len(skipped)
            ),
            "sources": int(scored_sources.nunique()),
            "skipped": skipped,
            "notes": [
                *setup.notes,
                *([] if labels is None else labels.notes),
                *data_notes(reading.truncated, encoder.limit, skipped, reading.remarks),
                *describe_sources(scored_sources),
            ],
        }
        self.record = AblationRecord(**fields)

    def carry_out(self) -> Ablation:
        run = self.run
        on_first = run.processes.on_first
        run.begin(self.record)
        if run.is_finished:
            return Ablation.load(run.path)
        calibration = on_first(self._calibrate)
        conditions = self._conditions(calibration, calibration.table())
        self.scoring.done = on_first(self._finished_inputs)
        self._score(calibration, conditions)
        in_memory = on_first(partial(self._finish, calibration, conditions))
        return in_memory or Ablation.load(run.path)

    def _conditions(self, calibration: Calibration, heads: pd.DataFrame) -> list[Condition]:
        """List the conditions to run. Raise if the model lacks one of the named heads."""
        named = find_heads(self.options.heads or (), calibration.counts)
        return list(conditions_of(self.options, self.criteria, heads, named))

    def _calibrate(self) -> Calibration:
        scorer = self.scorer
        path = self.run.work / "calibration.safetensors"
        if path.exists():
            return Calibration.load(path)
        problems = list(map(scorer.problem, self.calibrating.batches()))
        scorer.require_plausible_labels(problems)
        started = time.monotonic()
        means = mean_outputs(scorer, problems)
        seconds_per_pass = (time.monotonic() - started) / len(self.record.calibration_inputs)
        self._warn_if_long(means, seconds_per_pass)
        to_profile = self.calibrating.source, self.processor
        calibration = with_criteria(
            means, list(self.record.criteria), scorer, problems, to_profile, self.options
        )
        calibration.save(path)
        return calibration

    def _warn_if_long(self, means: Calibration, seconds_per_pass: float) -> None:
        """Forecast how long the work will take, and warn of a long run before most is done."""
        record = self.record
        counts = means.counts
        unranked_heads = means.table().assign(**dict.fromkeys(record.criteria, 0.0))
        condition_count = len(self._conditions(means, unranked_heads))
        passes_by_criterion = {"influence": len(counts) + max(counts.values()), "gradient": 3}
        passes_by_criterion |= dict.fromkeys(("curvature", "value_curvature"), _PASSES_PER_PROFILE)
        passes_per_calibration_input = sum(
            passes_by_criterion.get(name, 0) for name in record.criteria
        )
        passes = len(record.calibration_inputs) * passes_per_calibration_input
        passes += condition_count * record.inputs.used // self.run.processes.count
        seconds = passes * seconds_per_pass
        if seconds > _LONG_SECONDS:
            logging.getLogger("curvgraph").warning(
                "Note: this runs each input %d times, and takes roughly %s. A --limit, or fewer "
                "--by, --shares or --draws, would shorten it. %s",
                condition_count,
                duration(seconds),
                resuming_hint(bool(self.options.out)),
            )

    def _finished_inputs(self) -> dict[int, str]:
        with open_journal(self.run.work, _SCHEMA, self.run.has_lock) as journal:
            return journal.checksums()

    def _score(self, calibration: Calibration, conditions: Sequence[Condition]) -> None:
        """Score this process's inputs under every condition, and commit each batch's scores."""
        run = self.run
        scorer = self.scorer
        processes = run.processes
        run.require_shared()
        fill = calibration.fill(self.options.replacement)
        # The first set is empty, and gives the intact model.
        sets_of_heads = list(dict.fromkeys(condition.heads for condition in conditions))
        done = float(len(self.scoring.done))
        shows_progress = self.options.progress and processes.rank == 0
        with (
            open_journal(run.work, _SCHEMA, run.has_lock, processes.rank) as journal,
            progress_bar(
                self.record.inputs.used, shows_progress, "Ablating", "inputs", int(done)
            ) as show,
        ):
            for batch in self.scoring.batches():
                problem = scorer.problem(batch)
                scores = {}
                intact_outputs: list[Tensor] = []
                for heads in sets_of_heads:
                    gates = gates_without(heads, calibration.counts)
                    with head_outputs(scorer.runner.model, gated(gates, fill)):
                        outputs = scorer.outputs(problem)
                    if not intact_outputs:
                        intact_outputs = outputs
                    scores[heads] = [
                        (scorer.divergence(intact, output), *scorer.task_scores(output, target))
                        for intact, output, target in zip(
                            intact_outputs, outputs, problem.targets, strict=True
                        )
                    ]
                    done += processes.count * len(batch.inputs) / len(sets_of_heads)
                    show(done)
                for row, position in enumerate(problem.positions):
                    journal.insert(
                        "scores",
                        (
                            (position, number, *scores[condition.heads][row])
                            for number, condition in enumerate(conditions)
                        ),
                    )
                journal.insert("inputs", (sample.identity for sample in batch.inputs))
                journal.commit()

    def _finish(self, calibration: Calibration, conditions: Sequence[Condition]) -> Ablation | None:
        with ExitStack() as files:
            journal = files.enter_context(open_journal(self.run.work, _SCHEMA, self.run.has_lock))
            if journal.total("inputs") != self.record.inputs.used:
                raise data_changed("an input could not be read again")
            tables = make_tables(journal, conditions, calibration.table(), self.relations)
            return commit_or_return(
                Ablation(self.record, tables), self.run, when_written=files.close
            )
