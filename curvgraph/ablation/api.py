"""`ablate`: rank a model's heads, remove them in that order, and measure what it costs."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.ablation.calibration import Calibration, mean_outputs, with_criteria
from curvgraph.ablation.conditions import Condition, conditions_of, label_of, read_criteria
from curvgraph.ablation.scoring import SCORED, Scorer
from curvgraph.ablation.tables import make_tables
from curvgraph.config import AblationKeywords, AblationOptions
from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.labels import ClassLabels
from curvgraph.inputs.loader import Loader, data_notes
from curvgraph.inputs.related import describe_sources, draw_sources
from curvgraph.inputs.sources import Source, checksum, open_data
from curvgraph.models.description import describe_model
from curvgraph.models.encoders import make_encoder
from curvgraph.models.head_outputs import find_heads, gated, gates_without, head_outputs
from curvgraph.models.layers import find_sites
from curvgraph.models.loading import load_model, open_checkpoint
from curvgraph.models.placement import require_unsharded
from curvgraph.models.predictions import class_names, head_kind
from curvgraph.models.preprocessing import processor_for
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import evaluating, own_device, torch_threads
from curvgraph.models.variants.lookup import choose_variant, with_variant
from curvgraph.options import run_user_file, takes
from curvgraph.parallel import process_group, thread_count
from curvgraph.reporting.phrases import duration, resuming_hint
from curvgraph.reporting.terminal import progress_bar
from curvgraph.results.ablation import Ablation
from curvgraph.results.result import commit_result
from curvgraph.results.warning import warning_of_notes
from curvgraph.storage import records
from curvgraph.storage.journal import open_journal
from curvgraph.storage.records import ABLATION, Record
from curvgraph.storage.resuming import resumed_options
from curvgraph.storage.run_folder import RunFolder, open_run
from curvgraph.storage.schema import ABLATION_SCORES
from curvgraph.storage.tables import read_whole

_RECORDED = "shares heads each replacement draws limit".split()
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS inputs (input INTEGER PRIMARY KEY, name, truncated, checksum);
CREATE TABLE IF NOT EXISTS scores (input, condition, {", ".join(ABLATION_SCORES)});
CREATE INDEX IF NOT EXISTS by_input ON scores (input);
CREATE INDEX IF NOT EXISTS by_condition ON scores (condition, input);
"""
_CALIBRATION_DRAW = 2  # Keeps this draw apart from that of --limit.
_LONG_SECONDS = 300
_PASSES_PER_PROFILE = 5


@dataclass(frozen=True)
class _Setup:
    options: AblationOptions
    criteria: Mapping[str, Sequence[str]]
    scorer: Scorer
    processor: Any
    calibrating: Loader
    scoring: Loader
    plan: Record
    relations: pd.DataFrame  # of all inputs, by position


@warning_of_notes
@takes(AblationOptions, partial(resumed_options, ABLATION))
def ablate(options: AblationOptions) -> Ablation:
    """Rank a model's heads, remove them in that order, and report how far its predictions move.

    Some inputs give each head's mean output and its criteria, and the others are scored. Random
    orders always stand beside the criteria. Without `out`, nothing is written.

    Args:
        {options}

    Returns:
        An `Ablation`, with the KL from the intact model in `curves`, and the criteria in `heads`.

    Example:
        >>> ablated = cg.ablate(name, by="value-curvature,gradient", shares=0.5)
        >>> ablated.curves.by.unique().tolist()
        ['intact', 'value-curvature', 'gradient', 'random']
    """
    threads = thread_count(options.threads, options.distributed)
    if options.measures:
        run_user_file(options.measures)
    criteria = read_criteria(options)
    with (
        process_group(options.distributed) as processes,
        open_run(ABLATION, options, processes) as run,
        torch_threads(threads),
        ExitStack() as scope,
    ):
        setup = _set_up(replace(options, threads=threads), criteria, run, scope)
        run.begin(setup.plan, _differences)
        if run.is_finished:
            return Ablation.load(run.path)
        calibration = processes.on_first(partial(_calibrate, run, setup))
        named = find_heads(options.heads or (), calibration.counts)
        conditions = list(conditions_of(options, criteria, calibration.table(), named))
        setup.scoring.done = processes.on_first(partial(_checksums, run))
        _score(run, setup, calibration, conditions)
        in_memory = processes.on_first(partial(_finish, run, setup, calibration, conditions))
        return in_memory or Ablation.load(run.path)


def _differences(first: Record, second: Record) -> list[str]:
    found = records.option_differences(first, second, AblationKeywords)
    found += records.differences(first, second, ["criteria"])
    found += records.input_differences(first, second)
    if not found and first["data"]["checksum"] != second["data"]["checksum"]:
        raise data_changed("an input or its label has changed")
    return found or records.weight_differences(first, second)


def _set_up(
    options: AblationOptions,
    criteria: Mapping[str, Sequence[str]],
    run: RunFolder,
    scope: ExitStack,
) -> _Setup:
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    variant, notes = choose_variant(checkpoint, options)
    source = open_data(options.data, checkpoint.kinds, checkpoint.name, options, streams=False)
    if not isinstance(source, Source):
        raise CurvgraphError("ablate takes texts or images: for ready batches, use ablate_heads.")
    is_shared = run.processes.count > 1 and checkpoint.live is None
    model = load_model(
        checkpoint, own_device(options.device) if is_shared else options.device, options.dtype
    )
    find_sites(model)
    require_unsharded(model, run.processes.count)
    scope.enter_context(with_variant(model, variant))
    scope.enter_context(evaluating(model))
    form = source.form.name
    processor = processor_for(checkpoint, form, source.has_images, options.processor)
    runner, labels = Runner(model, source.kind), None
    encoder = make_encoder(runner.model, form, processor, options)
    if head_kind(runner.model) == "class":
        labels = ClassLabels(source, options.label_column, "class", class_names(runner.model))
        notes += labels.notes
    has_answers = source.has_answers or bool(options.generate)
    scorer = Scorer(runner, processor, has_answers, labels, options.seed)

    # All inputs are read once, so that both parts hold only those that can be used.
    reader, usable, digest, remarks, truncated = Loader(source, encoder), [], "", list[str](), 0
    for own in reader.inputs():
        usable.append(own.position)
        digest = checksum(f"{digest}{own.checksum}{labels and labels.truth(own.columns)}")
        remarks += own.encoded.remarks
        truncated += own.truncated
    if len(usable) < 2:
        raise CurvgraphError("One input cannot both calibrate and be scored: give two or more.")
    relations = reader.relations.table(options.related)
    if (sources := relations.source_input).nunique() < 2:
        raise CurvgraphError(
            "The inputs are all copies or share passages, so none is left to score after the "
            "calibration: give other inputs too, or pass --related none."
        )
    wanted = min(options.calibration, len(usable) // 2)
    chosen = draw_sources(sources, wanted, (options.seed, _CALIBRATION_DRAW))
    count, scored_sources = len(chosen), sources.drop(chosen)
    calibrating, scoring = (
        Loader(replace(source, positions=own.tolist()), encoder, options.batch_size)
        for own in (chosen, np.setdiff1d(usable, chosen))
    )
    scoring.processes = run.processes
    plan = {
        "created": records.now(),
        "model": describe_model(checkpoint, model, processor),
        "data": source.describe() | {"checksum": digest},
        "criteria": {
            name: {"label": label_of(name), "orders": own}
            for name, own in criteria.items()
            if name != "random"
        },
        **{name: getattr(options, name) for name in _RECORDED},
        **options.reading,
        "token_limit": encoder.limit,
        "calibration": wanted,
        "calibration_inputs": chosen.tolist(),
        "scored": SCORED[scorer.kind],
        "inputs": {
            "scored": len(usable) - count,
            "truncated": truncated,
            "skipped": len(reader.skipped),
        },
        "sources": scored_sources.nunique(),
        "skipped": reader.skipped,
        "notes": [
            *source.notes(),
            *notes,
            *data_notes(truncated, encoder.limit, reader.skipped, remarks),
            *describe_sources(scored_sources),
        ],
        "versions": records.library_versions(),
    }
    return _Setup(options, criteria, scorer, processor, calibrating, scoring, plan, relations)


def _calibrate(run: RunFolder, setup: _Setup) -> Calibration:
    if (path := run.work / "calibration.safetensors").exists():
        return Calibration.load(path)
    scorer, options = setup.scorer, setup.options
    problems = list(map(scorer.problem, setup.calibrating.batches()))
    scorer.require_plausible_labels(problems)
    started = time.monotonic()
    found = mean_outputs(scorer, problems)
    seconds_a_pass = (time.monotonic() - started) / len(setup.plan["calibration_inputs"])
    _announce(run, setup, found, seconds_a_pass)
    profiled = setup.calibrating.source, setup.processor
    found = with_criteria(found, list(setup.plan["criteria"]), scorer, problems, profiled, options)
    found.save(path)
    return found


def _announce(run: RunFolder, setup: _Setup, found: Calibration, seconds_a_pass: float) -> None:
    """Say how long the work will take, before most of it, and refuse heads that are not there."""
    options, names, counts = setup.options, setup.plan["criteria"], found.counts
    unranked = found.table().assign(**dict.fromkeys(names, 0.0))
    named = find_heads(options.heads or (), counts)
    conditions = len(list(conditions_of(options, setup.criteria, unranked, named)))
    costs = {"influence": len(counts) + max(counts.values()), "gradient": 3}
    costs |= dict.fromkeys(("curvature", "value_curvature"), _PASSES_PER_PROFILE)
    passes = len(setup.plan["calibration_inputs"]) * sum(costs.get(name, 0) for name in names)
    passes += conditions * setup.plan["inputs"]["scored"] / run.processes.count
    if (seconds := passes * seconds_a_pass) > _LONG_SECONDS:
        logging.getLogger("curvgraph").warning(
            "Note: this runs each input %d times, and takes roughly %s. A --limit, or fewer --by, "
            "--shares or --draws, would shorten it. %s",
            conditions,
            duration(seconds),
            resuming_hint(bool(options.out)),
        )


def _checksums(run: RunFolder) -> dict[int, str]:
    with open_journal(run.work, _SCHEMA, run.has_lock) as journal:
        return dict(journal.rows("inputs", ["checksum"]))


def _score(
    run: RunFolder, setup: _Setup, calibration: Calibration, conditions: Sequence[Condition]
) -> None:
    scorer, loader, processes = setup.scorer, setup.scoring, run.processes
    run.require_shared()
    fill = calibration.fill(setup.options.replacement)
    distinct = list(dict.fromkeys(own.heads for own in conditions))  # The first is no head at all.
    total, done = setup.plan["inputs"]["scored"], float(len(loader.done))
    shown = setup.options.progress and not processes.rank
    with (
        open_journal(run.work, _SCHEMA, run.has_lock, processes.rank) as journal,
        progress_bar(total, shown, "Ablating", "inputs", int(done)) as show,
    ):
        for batch in loader.batches():
            problem, scores, intact = scorer.problem(batch), {}, None
            for heads in distinct:
                gates = gates_without(heads, calibration.counts)
                with head_outputs(scorer.runner.model, gated(gates, fill)):
                    outputs = scorer.outputs(problem)
                intact = intact or outputs
                scores[heads] = [
                    (scorer.divergence(before, own), *scorer.task_scores(own, target))
                    for before, own, target in zip(intact, outputs, problem.targets, strict=True)
                ]
                show(done := done + processes.count * len(batch.inputs) / len(distinct))
            for row, position in enumerate(problem.positions):
                rows = ((position, k, *scores[own.heads][row]) for k, own in enumerate(conditions))
                journal.insert("scores", rows)
            journal.insert("inputs", (own[:4] for own in batch.inputs))
            journal.commit()


def _finish(
    run: RunFolder, setup: _Setup, calibration: Calibration, conditions: Sequence[Condition]
) -> Ablation | None:
    """Build the result and commit it. Without `out`, it is returned in memory instead."""
    with ExitStack() as files:
        journal = files.enter_context(open_journal(run.work, _SCHEMA, run.has_lock))
        if journal.total("inputs") != setup.plan["inputs"]["scored"]:
            raise data_changed("an input could not be read again")
        tables = make_tables(journal, conditions, calibration.table(), setup.relations)
        if not run.options.out:
            return Ablation(setup.plan, read_whole(tables))
        commit_result(Ablation(setup.plan, tables), run, when_written=files.close)
    return None
