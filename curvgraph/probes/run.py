"""`probe`: from a model and data to robustness and representation measurements."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import pandas as pd
import torch

from curvgraph.errors import CurvgraphError, require_integer
from curvgraph.geometry.parallel import thread_count
from curvgraph.inputs.labels import label_column as find_labels
from curvgraph.inputs.paths import DataOptions
from curvgraph.inputs.sources import Source, open_data, skip_note, truncation_note
from curvgraph.models.describing import describe_model
from curvgraph.models.encoding import TextEncoder, make_encoder
from curvgraph.models.loading import ModelLike, load_model, open_checkpoint
from curvgraph.models.predicting import Predictor
from curvgraph.models.processors import load_processor
from curvgraph.models.state import evaluating, torch_threads
from curvgraph.models.variants.choosing import Attention, choose_variant, running
from curvgraph.options import options_of
from curvgraph.probes.base import Probe
from curvgraph.probes.catalogue import make_probes, suitable
from curvgraph.probes.estimates import summarise
from curvgraph.probes.inputs import Inputs
from curvgraph.probes.journal import IDENTITY
from curvgraph.probes.measuring import measure, require_unchanged
from curvgraph.reporting.folders import PROBE_FILE
from curvgraph.reporting.page import figure_formats
from curvgraph.reporting.probe_report import ProbeReport
from curvgraph.reporting.records import (
    Record,
    differences,
    input_differences,
    library_versions,
    now,
)
from curvgraph.reporting.result import write_result
from curvgraph.reporting.schema import PROBE_COLUMNS, make_table
from curvgraph.reporting.workplace import Workplace, data_changed, working_folder


def probe(
    model: ModelLike,
    data: Any = None,
    probes: str | Iterable[str] | None = None,
    *,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    attention: Attention = None,
    seed: int = 0,
    limit: int | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    max_length: int = 128,
    batch_size: int = 8,
    processor: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    threads: int | None = None,
    progress: bool = False,
    out: str | os.PathLike[str] | None = None,
    figures: str | Iterable[str] = "png",
    resume: bool = False,
    overwrite: bool = False,
) -> ProbeReport:
    """Measure a model's robustness and the geometry of its representations.

    Args:
        model: As in `profile`. It need not have attention.
        data: As in `profile`, but not ready batches. Labels are matched to the model's classes.
        probes: Their names. By default, the quick ones that suit the model and the data.
        options: Each probe's own, as in `{"pgd": {"epsilon": 8 / 255}}`.
        label_column: The name, or number from 1, of the column with the labels; `"none"` for none.

    The other keywords are those of `profile`.
    """
    probes = probes if probes is None or isinstance(probes, str) else list(probes)
    chosen = make_probes(probes, options or {})
    required = list(options or ()) if probes is None else [own.name for own in chosen]
    seed, cores = require_integer("seed", seed, 0), thread_count(threads)
    limit = None if limit is None else require_integer("limit", limit, 1)
    batch_size = require_integer("batch_size", batch_size, 1)
    max_length = require_integer("max_length", max_length, 1)
    formats = figure_formats(figures)

    with ExitStack() as scope:
        folder = scope.enter_context(working_folder(out, resume))
        place = Workplace(folder, PROBE_FILE, resume, overwrite)
        place.check()
        checkpoint = open_checkpoint(model, revision, trust_remote_code)
        variant, notes = choose_variant(checkpoint, attention)
        reading = DataOptions(text_column, split, subset, limit, seed, label_column)
        source = open_data(data, checkpoint.kinds, checkpoint.name, reading, streams=False)
        if not isinstance(source, Source):
            raise CurvgraphError(
                "A probe changes its inputs: give texts or images, not ready batches."
            )
        loaded = load_model(checkpoint, device, dtype, needs_head=checkpoint.predicts)
        processor = load_processor(checkpoint, source.kind, processor)
        predictor = Predictor(loaded, source.kind, processor)
        encoder = make_encoder(predictor.model, source.kind, processor, max_length)
        is_labelled = predictor.classes is not None and label_column != "none"
        labels = find_labels(source, label_column, "--label-column none") if is_labelled else None
        chosen = suitable(chosen, predictor, labels is not None, required)
        inputs = Inputs(source, labels, predictor, encoder, batch_size, seed)
        inputs.survey()

        with torch_threads(cores), evaluating(loaded), running(loaded, variant), torch.no_grad():
            plan = {
                "created": now(),
                "model": describe_model(checkpoint, loaded, processor),
                "data": source.describe() | {"labels": labels},
                "probes": {own.name: options_of(own) for own in chosen},
                "seed": seed,
                "limit": limit,
                "max_length": encoder.limit if isinstance(encoder, TextEncoder) else None,
                "batch_size": batch_size,
                "notes": [*source.notes(), *notes],
                "versions": library_versions("ripser"),
            }
            place.begin(plan, _option_differences)
            if place.is_finished:
                return _finished(place, inputs)
            try:
                samples = measure(chosen, inputs, place, progress)
            except BaseException:
                place.remove_if_empty()
                raise
            report = _report(plan, chosen, inputs, samples)
        if out:
            write_result(report, folder, formats)
            place.remove_journal()
    return report


def _option_differences(first: Record, second: Record) -> list[str]:
    found = input_differences(first, second)
    before, after = first["probes"], second["probes"]
    if list(before) != list(after):
        return [*found, f"the probes {','.join(before)} against {','.join(after)}"]
    for name, own in before.items():
        found += differences(own, after[name], own, f"{name}.")
    return found


def _finished(place: Workplace, inputs: Inputs) -> ProbeReport:
    report = ProbeReport.load(place.folder)
    require_unchanged(report.inputs[IDENTITY].itertuples(index=False), inputs)
    if len(report.inputs) != len(inputs.rows):
        raise data_changed("other inputs are usable")
    return report


def _report(
    plan: Record, probes: Sequence[Probe], inputs: Inputs, samples: pd.DataFrame
) -> ProbeReport:
    summary = summarise(samples, list(inputs.rows), inputs.seed)
    summary += [
        {"probe": own.name, "condition": ""} | row for own in probes for row in own.conclude()
    ]
    table = _by_probe(make_table(PROBE_COLUMNS["summary"], summary), probes)
    rows = make_table(PROBE_COLUMNS["inputs"], inputs.rows.values())
    counts = {
        "probed": len(rows),
        "truncated": int(rows.truncated.sum()),
        "skipped": len(inputs.skipped),
    }
    record = {**plan, "inputs": counts, "skipped": inputs.skipped}
    record["notes"] = [*plan["notes"], *_notes(record, inputs.predictor, table)]
    return ProbeReport(record, {"summary": table, "samples": samples, "inputs": rows})


def _by_probe(summary: pd.DataFrame, probes: Sequence[Probe]) -> pd.DataFrame:
    order = {own.name: k for k, own in enumerate(probes)}
    return summary.sort_values(
        "probe", key=lambda names: names.map(order), kind="stable", ignore_index=True
    )


def _notes(record: Mapping[str, Any], predictor: Predictor, summary: pd.DataFrame) -> Iterator[str]:
    if predictor.classes is not None and record["data"]["labels"] is None:
        yield "The data has no labels, so agreement with the clean predictions stands for accuracy."
    if truncated := record["inputs"]["truncated"]:
        yield truncation_note(truncated, record["max_length"])
    if record["skipped"]:
        yield skip_note(record["skipped"])
    if summary.query("metric == 'topolip'").value.isna().any():
        yield "TopoLip needs three inputs of one size, and two layers that change their diagram."
    if (summary.query("metric == 'crossed'").value < 1).any():
        yield "Some predictions never changed, so the mean boundary distance is a lower bound."
    if predictor.model.dtype in (torch.float16, torch.bfloat16):
        yield "The model ran in half precision, which blunts small steps and gradients."
