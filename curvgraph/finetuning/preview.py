"""`finetune --dry-run`: the examples as they would be trained on and held out."""

from dataclasses import replace

from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.task_data import read_task_data
from curvgraph.runs.preview import describe_skips, describe_source, survey_inputs
from curvgraph.runs.setup import Setup


def preview(options: FinetuneOptions) -> list[str]:
    """Return the lines that a dry run prints. Of several seeds, it shows the first."""
    data = read_task_data(Setup(replace(options, seed=options.seed_list[0], seeds=None)))
    training_loader, held_out_loader = data.train.loader, data.held_out.loader
    lines = [*describe_source(training_loader.source), *describe_skips(training_loader.skipped)]
    if held_out_loader is not training_loader:
        lines += [
            *describe_source(held_out_loader.source),
            *describe_skips(held_out_loader.skipped),
        ]
    training_survey = survey_inputs(data.train.inputs, training_loader)
    return [
        *lines,
        f"Task: {data.task}",
        f"To train on: {training_survey.counts}",
        f"Held out: {survey_inputs(data.held_out.inputs, held_out_loader).counts}",
        *(f"Note: {note}" for note in data.notes),
        *training_survey.first_inputs,
    ]
