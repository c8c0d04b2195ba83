"""`probe`: from a model and data to robustness and representation measurements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd
import torch

from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.label_values import Label, Labels
from curvgraph.inputs.labels import label_columns, reference_column
from curvgraph.inputs.loader import Loader, data_notes
from curvgraph.inputs.references import references_in
from curvgraph.inputs.related import describe_sources
from curvgraph.inputs.sources import Source
from curvgraph.inputs.table import Row
from curvgraph.models.predictions import class_names, head_kind
from curvgraph.notes import HALF_PRECISION, Note, warning
from curvgraph.options.common import DataOptions
from curvgraph.options.declaring import options_of
from curvgraph.probes import PROBING
from curvgraph.probes.base import Batch, Probe
from curvgraph.probes.catalogue import make_probes, suitable
from curvgraph.probes.columns import INPUTS, SAMPLES, SUMMARY
from curvgraph.probes.estimates import summarise
from curvgraph.probes.inputs import Inputs
from curvgraph.probes.options import ProbeOptions
from curvgraph.probes.predictor import Predictor
from curvgraph.probes.record import (
    BOUNDARY_NOT_REACHED,
    NO_LABELS,
    ProbedCounts,
    ProbePlan,
    ProbeRecord,
)
from curvgraph.probes.result import ProbeReport
from curvgraph.reporting.terminal import progress_bar
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.journal import open_journal
from curvgraph.runs.preview import preview_inputs
from curvgraph.runs.records import library_versions
from curvgraph.runs.result import commit_or_return
from curvgraph.runs.setup import Setup, open_model_run
from curvgraph.runs.tables import make_table

# These columns of an input must be unchanged when a run is resumed.
_IDENTITY = ["input", "checksum", "label"]
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS inputs (input INTEGER PRIMARY KEY, checksum, label);
CREATE TABLE IF NOT EXISTS samples ({", ".join(SAMPLES.names)});
"""


@entry_point(PROBING, ProbeOptions)
def probe(options: ProbeOptions) -> ProbeReport:
    """Measure a model's robustness, its calibration and the geometry of its representations.

    The model need not have attention. The data's labels are matched to the model's classes.
    Without `out`, nothing is written.

    Args:
        {options}

    Returns:
        A `ProbeReport`, with each measurement's interval in `summary`.

    Example:
        >>> probed = cg.probe(name, probes="topolip", options={"topolip": {"inputs": 10}})
        >>> probed.summary.n_inputs.max().item()
        10
    """
    chosen, required = make_probes(options.probes, dict(options.options or {}))  # type: ignore[arg-type]
    with open_model_run(PROBING, options) as run:
        setup = Setup(options)
        source = setup.require_source(
            "A probe changes its inputs: give texts or images, not ready batches."
        )
        loaded = setup.loaded_model(
            run.processes, needs_attention=False, needs_head=setup.checkpoint.predicts
        )
        with loaded as model, torch.no_grad():
            has_answers = source.has_answers or bool(options.generate)
            predictor = Predictor(model, source.kind, setup.processor, has_answers)
            encoder = setup.encoder(model)
            label_column, labels, label_of = find_labels(source, predictor.classes, options)
            chosen = suitable(chosen, predictor, label_column is not None, required)
            inputs = Inputs(
                Loader(source, encoder, options.batch_size, label_of), predictor, labels, options
            )
            fields = setup.plan_fields(model, encoder)
            fields |= {
                "data": fields["data"].changed(labels=label_column),
                "probes": {probe.name: options_of(probe) for probe in chosen},
                "notes": [*setup.notes, *(labels.notes() if labels else [])],
                "versions": library_versions("ripser"),
            }
            plan = ProbePlan(**fields)
            run.begin(plan)
            if run.is_finished:
                return _load_finished(run, inputs)
            samples = _measure(chosen, inputs, run)
            report = _make_report(plan, chosen, inputs, samples)
        commit_or_return(report, run)
    return report


def preview(options: ProbeOptions) -> list[str]:
    """Return the lines that `--dry-run` prints."""

    def find_and_use_labels(loader: Loader, model: Any) -> tuple[str | None, list[Note]]:
        classes = class_names(model) if head_kind(model) == "class" else None
        column, labels, loader.label_of = find_labels(loader.source, classes, options)
        return column, labels.notes() if labels else []

    return preview_inputs(Setup(options), find_and_use_labels)


def find_labels(
    source: Source, classes: list[str] | None, options: DataOptions
) -> tuple[str | None, Labels | None, Callable[[Row], Label] | None]:
    """Find the data's labels, or the reference answers if the model generates.

    Return their column, the labels, and the function that reads the label of a row.
    """
    column = reference_column(source, options.label_column) if options.generate else None
    if column:

        def read_references(row: Row) -> Label:
            references = references_in(row.get(column))
            if not references:
                raise CurvgraphError("it has no reference answer")
            return tuple(references)

        return column, None, read_references
    if classes is None:
        return None, None, None
    columns = label_columns(source, options.label_column, "--label-column none")
    if not columns:
        return None, None, None
    labels = Labels.read(source, columns, "class", classes)
    return columns[0], labels, labels.of


def _load_finished(run: RunFolder, inputs: Inputs) -> ProbeReport:
    """Load a finished run, and check that it was made on these inputs."""
    report = ProbeReport.load(run.path)
    _require_unchanged(report.inputs[_IDENTITY].itertuples(index=False), inputs)
    if len(report.inputs) != len(inputs.rows):
        raise data_changed("it has more usable inputs")
    return report


def _require_unchanged(earlier: Iterable[Sequence[Any]], inputs: Inputs) -> None:
    for position, checksum, label in earlier:
        row = inputs.rows.get(position, {})
        if [position, checksum, label] != [row.get(key) for key in _IDENTITY]:
            raise data_changed(f"input {position} or its label has changed")


def _measure(probes: Sequence[Probe], inputs: Inputs, run: RunFolder) -> pd.DataFrame:
    """Run the probes. Return the samples of all inputs, those from before a resumption included."""
    with open_journal(run.work, _SCHEMA, run.has_lock, rank=0) as journal:
        # The journal puts the column `input` before those that are asked for.
        earlier = list(journal.rows("inputs", _IDENTITY[1:]))
        _require_unchanged(earlier, inputs)
        done = {position for position, *_ in earlier}
        inputs.classify()
        progress = float(len(done))
        shows_progress = run.options.progress
        with progress_bar(len(inputs.rows), shows_progress, "Probing", "inputs", len(done)) as show:
            for batch in inputs.batches():
                new_inputs = [
                    inputs.rows[position] for position in batch.positions if position not in done
                ]
                for probe in probes:
                    if new_inputs or probe.keeps_inputs:
                        journal.insert("samples", _sample_rows(probe, batch, done))
                    progress += len(new_inputs) / len(probes)
                    show(progress)
                journal.insert("inputs", ([row[key] for key in _IDENTITY] for row in new_inputs))
                journal.commit()
        return make_table(SAMPLES, list(journal.rows("samples", SAMPLES.names[1:])))


def _sample_rows(probe: Probe, batch: Batch, done: set[int]) -> Iterator[tuple[Any, ...]]:
    """Run a probe on a batch, and yield the rows of samples.csv for the inputs not yet `done`."""
    for metric, values, condition, level in probe.measure(batch):
        numbers = values.tolist() if hasattr(values, "tolist") else values
        for position, number in zip(batch.positions, numbers, strict=True):
            if position not in done:
                yield position, probe.name, condition, float(level), metric, float(number)


def _make_report(
    plan: ProbePlan, probes: Sequence[Probe], inputs: Inputs, samples: pd.DataFrame
) -> ProbeReport:
    rows = make_table(INPUTS, inputs.rows.values())
    summary = summarise(samples, list(inputs.rows), rows.source_input.to_numpy())
    summary += [
        {"probe": probe.name, "condition": ""} | row for probe in probes for row in probe.conclude()
    ]
    names = [probe.name for probe in probes]
    summary.sort(key=lambda row: names.index(row["probe"]))
    table = make_table(SUMMARY, summary)
    truncated = int(rows.truncated.sum())
    skipped = inputs.skipped
    record = ProbeRecord.extending(
        plan,
        inputs=ProbedCounts(used=len(rows), truncated=truncated, skipped=len(skipped)),
        sources=int(rows.source_input.nunique()),
        skipped=skipped,
        notes=[
            *plan.notes,
            *data_notes(truncated, plan.token_limit, skipped, chain(*inputs.remarks.values())),
            *describe_sources(rows.source_input),
            *_caveats(plan, inputs.predictor, table),
        ],
    )
    return ProbeReport(record, {"summary": table, "samples": samples, "inputs": rows})


def _caveats(plan: ProbePlan, predictor: Predictor, summary: pd.DataFrame) -> Iterator[Note]:
    if (predictor.classes is not None or plan.generate) and plan.data.labels is None:
        text = (
            "The data has no labels, so agreement with the clean predictions stands for accuracy."
        )
        yield Note(NO_LABELS, text)
    if summary.query("metric == 'topolip'").value.isna().any():
        text = "TopoLip needs three inputs of one size, and two layers that change their diagram."
        yield Note("no-topolip", text)
    if (summary.query("metric == 'crossed'").value < 1).any():
        text = "Some predictions never changed, so the mean boundary distance is a lower bound."
        yield warning(BOUNDARY_NOT_REACHED, text)
    if predictor.model.dtype in (torch.float16, torch.bfloat16):
        text = "The model ran in half precision, which makes small steps and gradients imprecise."
        yield warning(HALF_PRECISION, text)
