"""`probe`: from a model and data to robustness and representation measurements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd
import torch

from curvgraph.config import DataOptions, ProbeKeywords, ProbeOptions
from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.label_values import Label, Labels
from curvgraph.inputs.labels import label_columns, reference_column
from curvgraph.inputs.loader import Loader, data_notes
from curvgraph.inputs.references import references_in
from curvgraph.inputs.related import describe_sources
from curvgraph.inputs.sources import Source, open_data
from curvgraph.inputs.table import Row
from curvgraph.models.description import describe_model
from curvgraph.models.encoders import make_encoder
from curvgraph.models.loading import load_model, open_checkpoint
from curvgraph.models.predictor import Predictor
from curvgraph.models.preprocessing import processor_for
from curvgraph.models.runtime import evaluating, torch_threads
from curvgraph.models.variants.lookup import choose_variant, with_variant
from curvgraph.options import options_of, takes
from curvgraph.parallel import thread_count
from curvgraph.probes.base import Batch, Probe
from curvgraph.probes.catalogue import make_probes, suitable
from curvgraph.probes.estimates import summarise
from curvgraph.probes.inputs import Inputs
from curvgraph.reporting.terminal import progress_bar
from curvgraph.results.probe_report import ProbeReport
from curvgraph.results.result import commit_result
from curvgraph.results.warning import warning_of_notes
from curvgraph.storage import records
from curvgraph.storage.journal import open_journal
from curvgraph.storage.records import PROBING, Record
from curvgraph.storage.resuming import resumed_options
from curvgraph.storage.run_folder import RunFolder, open_run
from curvgraph.storage.schema import PROBE_COLUMNS, make_table

# What must be the same of an input when a run is resumed.
_IDENTITY = ["input", "checksum", "label"]
_SAMPLES = PROBE_COLUMNS["samples"]
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS inputs (input INTEGER PRIMARY KEY, checksum, label);
CREATE TABLE IF NOT EXISTS samples ({", ".join(_SAMPLES)});
"""


@warning_of_notes
@takes(ProbeOptions, partial(resumed_options, PROBING))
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
    with open_run(PROBING, options) as run:
        checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
        variant, notes = choose_variant(checkpoint, options)
        source = open_data(options.data, checkpoint.kinds, checkpoint.name, options, streams=False)
        if not isinstance(source, Source):
            raise CurvgraphError(
                "A probe changes its inputs: give texts or images, not ready batches."
            )
        model = load_model(checkpoint, options.device, options.dtype, checkpoint.predicts)
        form = source.form.name
        processor = processor_for(checkpoint, form, source.has_images, options.processor)
        has_answers = source.has_answers or bool(options.generate)
        predictor = Predictor(model, source.kind, processor, has_answers)
        encoder = make_encoder(predictor.model, form, processor, options)
        column, labels, label_of = find_labels(source, predictor.classes, options)
        chosen = suitable(chosen, predictor, column is not None, required)
        loader = Loader(source, encoder, options.batch_size, label_of)
        inputs = Inputs(loader, predictor, labels, options)
        notes += labels.notes() if labels else []

        threads = torch_threads(thread_count(options.threads))
        with threads, evaluating(model), with_variant(model, variant), torch.no_grad():
            plan = {
                "created": records.now(),
                "model": describe_model(checkpoint, model, processor),
                "data": source.describe() | {"labels": column},
                "probes": {own.name: options_of(own) for own in chosen},
                **options.reading,
                "limit": options.limit,
                "max_length": encoder.chosen_limit,
                "token_limit": encoder.limit,
                "batch_size": options.batch_size,
                "notes": [*source.notes(), *notes],
                "versions": records.library_versions("ripser"),
            }
            run.begin(plan, _differences)
            if run.is_finished:
                return _finished(run, inputs)
            report = _report(plan, chosen, inputs, _measure(chosen, inputs, run))
        if options.out:
            commit_result(report, run)
    return report


def find_labels(
    source: Source, classes: list[str] | None, options: DataOptions
) -> tuple[str | None, Labels | None, Callable[[Row], Label] | None]:
    """The column of the labels or the reference answers, the labels, and what reads a row's."""
    if options.generate and (column := reference_column(source, options.label_column)):

        def references(row: Row) -> Label:
            if not (found := references_in(row.get(column))):
                raise CurvgraphError("it has no reference answer")
            return tuple(found)

        return column, None, references
    if classes is None:
        return None, None, None
    if not (columns := label_columns(source, options.label_column, "--label-column none")):
        return None, None, None
    labels = Labels.read(source, columns, "class", classes)
    return columns[0], labels, labels.of


def _differences(first: Record, second: Record) -> list[str]:
    found = records.option_differences(first, second, ProbeKeywords)
    found += records.input_differences(first, second)
    before, after = first["probes"], second["probes"]
    if list(before) != list(after):
        return [*found, f"the probes {','.join(before)} against {','.join(after)}"]
    for name, own in before.items():
        found += records.differences(own, after[name], own, f"{name}.")
    return found or records.weight_differences(first, second)


def _finished(run: RunFolder, inputs: Inputs) -> ProbeReport:
    report = ProbeReport.load(run.path)
    _require_unchanged(report.inputs[_IDENTITY].itertuples(index=False), inputs)
    if len(report.inputs) != len(inputs.rows):
        raise data_changed("it has more usable inputs")
    return report


def _require_unchanged(earlier: Iterable[Sequence[Any]], inputs: Inputs) -> None:
    for own in earlier:
        if list(own) != [inputs.rows.get(own[0], {}).get(key) for key in _IDENTITY]:
            raise data_changed(f"input {own[0]} or its label has changed")


def _measure(probes: Sequence[Probe], inputs: Inputs, run: RunFolder) -> pd.DataFrame:
    """The samples of all inputs, those from before a resumption included."""
    with open_journal(run.work, _SCHEMA, run.has_lock, rank=0) as journal:
        _require_unchanged(earlier := list(journal.rows("inputs", _IDENTITY[1:])), inputs)
        done = {position for position, *_ in earlier}
        inputs.classify()
        count, shown = float(len(done)), run.options.progress
        with progress_bar(len(inputs.rows), shown, "Probing", "inputs", len(done)) as show:
            for batch in inputs.batches():
                left = [inputs.rows[k] for k in batch.positions if k not in done]
                for own in probes:
                    if left or own.keeps_inputs:
                        journal.insert(
                            "samples", (r for r in _rows(own, batch) if r[0] not in done)
                        )
                    show(count := count + len(left) / len(probes))
                journal.insert("inputs", ([row[key] for key in _IDENTITY] for row in left))
                journal.commit()
        return make_table(_SAMPLES, list(journal.rows("samples", _SAMPLES[1:])))


def _rows(own: Probe, batch: Batch) -> Iterator[tuple[Any, ...]]:
    for metric, values, condition, level in own.measure(batch):
        listed = values.tolist() if hasattr(values, "tolist") else values
        for position, value in zip(batch.positions, listed, strict=True):
            yield position, own.name, condition, float(level), metric, float(value)


def _report(
    plan: Record, probes: Sequence[Probe], inputs: Inputs, samples: pd.DataFrame
) -> ProbeReport:
    rows = make_table(PROBE_COLUMNS["inputs"], inputs.rows.values())
    summary = summarise(samples, list(inputs.rows), rows.source_input.to_numpy())
    summary += [
        {"probe": own.name, "condition": ""} | row for own in probes for row in own.conclude()
    ]
    names = [own.name for own in probes]
    summary.sort(key=lambda row: names.index(row["probe"]))
    table = make_table(PROBE_COLUMNS["summary"], summary)
    truncated, skipped = int(rows.truncated.sum()), inputs.skipped
    notes = [
        *plan["notes"],
        *data_notes(truncated, plan["token_limit"], skipped, chain(*inputs.remarks.values())),
        *describe_sources(rows.source_input),
    ]
    record = {
        **plan,
        "inputs": {"probed": len(rows), "truncated": truncated, "skipped": len(skipped)},
        "sources": rows.source_input.nunique(),
        "skipped": skipped,
        "notes": [*notes, *_caveats(plan, inputs.predictor, table)],
    }
    return ProbeReport(record, {"summary": table, "samples": samples, "inputs": rows})


def _caveats(plan: Record, predictor: Predictor, summary: pd.DataFrame) -> Iterator[str]:
    if (predictor.classes is not None or plan["generate"]) and plan["data"]["labels"] is None:
        yield "The data has no labels, so agreement with the clean predictions stands for accuracy."
    if summary.query("metric == 'topolip'").value.isna().any():
        yield "TopoLip needs three inputs of one size, and two layers that change their diagram."
    if (summary.query("metric == 'crossed'").value < 1).any():
        yield "Some predictions never changed, so the mean boundary distance is a lower bound."
    if predictor.model.dtype in (torch.float16, torch.bfloat16):
        yield "The model ran in half precision, which makes small steps and gradients imprecise."
