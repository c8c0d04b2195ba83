"""`profile`: from a model and data to a report."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

from torch import nn

from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.loader import Loader, nothing_usable
from curvgraph.inputs.ready_batches import ReadyLoader
from curvgraph.inputs.related import Relations
from curvgraph.inputs.sources import Source
from curvgraph.measures.measure import Measure
from curvgraph.measures.registry import MEASURES
from curvgraph.models.loading import pretrained_part
from curvgraph.models.media import split_batch_by_media
from curvgraph.notes import Note
from curvgraph.parallel import thread_count
from curvgraph.paths import shown_path
from curvgraph.profiling import PROFILE, showing
from curvgraph.profiling.curvature_kinds import curvature_kind
from curvgraph.profiling.examples import ExampleChoice
from curvgraph.profiling.forecast import Forecast
from curvgraph.profiling.journal import JournalWriter, profile_journal
from curvgraph.profiling.long_maps import most_tokens
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.outcomes import Outcomes
from curvgraph.profiling.profiler import Profiler
from curvgraph.profiling.record import MeasureRecord, ProfilePlan
from curvgraph.profiling.result import Report
from curvgraph.profiling.tables import make_report
from curvgraph.profiling.warming_up import compiling_solver
from curvgraph.reporting.terminal import progress_bar
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import RunFolder
from curvgraph.runs.locations import remember_locations
from curvgraph.runs.preview import preview_inputs
from curvgraph.runs.records import library_versions
from curvgraph.runs.result import commit_attachments, commit_or_return
from curvgraph.runs.setup import Setup, open_model_run


@entry_point(PROFILE, ProfileOptions)
def profile(options: ProfileOptions) -> Report:
    """Measure the curvature of every attention head of a model, beside the simpler measures.

    The data may be texts, pairs, chats or images, or dictionaries of tensors that are ready for the
    model. Without `out`, nothing is written.

    Args:
        {options}

    Returns:
        A `Report`, with a table each of heads, layers, samples and inputs.

    Example:
        >>> report = cg.profile("google/bert_uncased_L-2_H-128_A-2", ["It rained."], edges="all")
        >>> report.heads[["layer", "head", "mean", "entropy"]].shape
        (4, 4)
    """
    edges = curvature_kind(options.spec, options.graph).usable_edges(options.edges)
    threads = thread_count(options.threads, options.distributed)
    options = replace(options, edges=edges, threads=threads)
    with open_model_run(PROFILE, options, options.distributed) as run:
        measures = _choose_measures(run)
        setup = Setup(options, may_stream=True)
        showing.require_showable(options, setup.data)
        with compiling_solver() as wait_for_solver, setup.loaded_model(run.processes) as model:
            work = _Profile(options, run, setup, model, measures)
            wait_for_solver()
            return work.carry_out()


def preview(options: ProfileOptions) -> list[str]:
    """The lines that `--dry-run` prints for a profile."""

    def find_labels(loader: Loader, model: Any) -> tuple[str | None, list[Note]]:
        outcomes = Outcomes(loader.source, model, options)
        return outcomes.label_column, outcomes.notes

    limit_for_model = partial(most_tokens, options, MEASURES.values())
    return preview_inputs(Setup(options), find_labels, limit_for_model)


def _names_to_repeat_with(options: ProfileOptions) -> dict[str, str | None] | None:
    """The names of the model, its processor and the data, or None if one is a Python object."""
    given = {name: getattr(options, name) for name in ("model", "processor", "data")}
    if not all(value is None or isinstance(value, str | os.PathLike) for value in given.values()):
        return None
    return {name: None if value is None else shown_path(value) for name, value in given.items()}


def _choose_measures(run: RunFolder) -> list[Measure]:
    """The measures to take: all registered ones, or those that a resumed run began with."""
    earlier = run.earlier_plan(ProfilePlan)
    names = list(MEASURES if earlier is None else earlier.measures)
    missing = [name for name in names if name not in MEASURES]
    if missing and not run.is_finished:
        raise CurvgraphError(
            f"The run in {run.path} began with the measure {missing[0]}: register it again, or "
            "give its file with --measures."
        )
    for name in set(MEASURES) - set(names):
        logging.getLogger("curvgraph").warning("Note: %s began without %s.", run.path, name)
    return [MEASURES[name] for name in names if name in MEASURES]


class _Profile:
    """One process's part in a profile, once the model is loaded."""

    def __init__(
        self,
        options: ProfileOptions,
        run: RunFolder,
        setup: Setup,
        model: nn.Module,
        measures: list[Measure],
    ) -> None:
        self.options = options
        self.run = run
        self.setup = setup
        self.model = model
        self.measures = measures
        data = setup.data
        processes = run.processes
        self.loader: Loader | ReadyLoader
        self.input_count = options.limit  # None if it is not known
        encoder = None
        if isinstance(data, Source):
            encoder = setup.encoder(model, most_tokens(options, measures, pretrained_part(model)))
            self.loader = Loader(data, encoder, options.batch_size, processes=processes)
            if encoder.limit and encoder.refuses_long_inputs:
                self.loader.refuse_long_inputs(encoder.limit)
            if not data.stream:
                self.input_count = len(data.positions)
        else:
            split_into_inputs = partial(split_batch_by_media, setup.checkpoint.config)
            self.loader = ReadyLoader(data, options.limit, split_into_inputs, processes=processes)
        self.outcomes = Outcomes(
            data if isinstance(data, Source) else None, pretrained_part(model), options
        )
        self.plan = self._make_plan(setup.plan_fields(model, encoder))

    def _make_plan(self, shared_fields: dict[str, Any]) -> ProfilePlan:
        curvature = curvature_kind(self.options.spec, self.options.graph)
        fields = {
            "data": shared_fields["data"].changed(**self.outcomes.describe()),
            "input_columns": self.outcomes.columns,
            "processes": self.run.processes.count,
            "measures": {
                measure.name: MeasureRecord(
                    label=measure.label, pool=measure.pool, shown=measure.shown
                )
                for measure in self.measures
            },
            "repeated_with": _names_to_repeat_with(self.options),
            "notes": [*self.setup.notes, *self.outcomes.notes],
            "versions": library_versions(*curvature.libraries),
        }
        return ProfilePlan(**shared_fields | fields)

    def carry_out(self) -> Report:
        """Measure the inputs that are left, build the report, and add the examples asked for."""
        run = self.run
        processes = run.processes
        loader = self.loader
        run.begin(self.plan)
        loader.done = processes.on_first(self._finished_inputs)
        if not run.is_finished:
            self._measure()
        else:
            has_new_inputs = any(loader.batches())
            if any(processes.gather(has_new_inputs)):
                raise data_changed("it has more usable inputs")
        usable = sum(processes.gather(loader.usable))
        skipped = sorted(chain(*processes.gather(loader.skipped)), key=itemgetter("input"))
        if not usable:
            raise nothing_usable(skipped)
        relations = Relations()
        for relations_of_process in processes.gather(loader.relations):
            relations.extend(relations_of_process)
        unsaved_report = processes.on_first(partial(self._finish, usable, skipped, relations))
        if self.options.show or self.options.extremes:
            unsaved_report = processes.on_first(partial(self._add_examples, unsaved_report))
        if unsaved_report is None:
            processes.on_first(partial(remember_locations, self.options, run.path, PROFILE))
        return unsaved_report or Report.load(run.path)

    def _finished_inputs(self) -> dict[int, str]:
        """The checksums of the inputs that are already done, by position."""
        if self.run.is_finished:
            inputs = Report.load(self.run.path).inputs
            return dict(zip(inputs.input, inputs.checksum, strict=True))
        with profile_journal(self.run, self.plan) as journal:
            return journal.checksums()

    def _measure(self) -> None:
        run = self.run
        processes = run.processes
        loader = self.loader
        run.require_shared()
        done_before = len(loader.done)
        is_first_process = processes.rank == 0
        inputs_left = None
        if self.input_count is not None and is_first_process:
            inputs_left = self.input_count - done_before
        forecast = Forecast(self.options, run.path, inputs_left, processes.count)
        shows_progress = self.options.progress and is_first_process
        with (
            profile_journal(run, self.plan, processes.rank) as journal,
            progress_bar(
                self.input_count, shows_progress, "Profiling", "inputs", done_before
            ) as show,
        ):

            def show_progress(done_here: float) -> None:
                # The other processes are assumed to keep pace.
                show(done_before + (done_here + len(loader.skipped)) * processes.count)

            choice = ExampleChoice(self.options.examples)
            profiler = self._profiler(replace(self.options, show_heads=None), self.measures, choice)
            profiler.run(
                loader.batches(), JournalWriter(journal, self.plan), forecast, show_progress
            )

    def _profiler(
        self, options: ProfileOptions, measures: list[Measure], choice: ExampleChoice
    ) -> Profiler:
        kind = self.setup.data.kind
        processor = self.setup.processor
        return Profiler(self.model, kind, processor, options, measures, self.outcomes, choice)

    def _finish(self, usable: int, skipped: list[Any], relations: Relations) -> Report | None:
        """Build the report and commit it. Without `out`, it is returned in memory instead."""
        if self.run.is_finished:
            _require_all_usable(len(self.loader.done), usable)
            return None
        with ExitStack() as files:
            journal = files.enter_context(profile_journal(self.run, self.plan))
            _require_all_usable(journal.total("inputs"), usable)
            report = make_report(journal, self.plan, skipped, relations)
            return commit_or_return(report, self.run, when_written=files.close)

    def _add_examples(self, unsaved_report: Report | None) -> Report | None:
        """Add the examples that `show` and `extremes` ask for, once the tables are complete."""
        options = self.options
        report = unsaved_report or Report.load(self.run.path)
        wanted = showing.wanted_examples(options, report)
        if not wanted:
            return unsaved_report
        data = self.setup.data
        if not isinstance(data, Source) or data.stream:  # The first pass has used the data up.
            data = self.setup.open_data(options.data, options)
        without_saving = replace(options, save_edges=False, save_tokens=False, mean_of_heads=False)
        profiler = self._profiler(without_saving, measures=[], choice=ExampleChoice(heads=wanted))
        collector = showing.Collector()
        silent_forecast = Forecast(options, self.run.path, inputs=None, processes=1)
        with progress_bar(len(wanted), options.progress, "Examples", "inputs") as show:
            batches = showing.batches_of(wanted, report, self.loader, data)
            profiler.run(batches, collector, silent_forecast, show)
        report._attachments["examples"] = showing.merged(
            wanted, collector.examples, report._examples
        )
        if unsaved_report is None:
            commit_attachments(report, self.run)
        return unsaved_report


def _require_all_usable(profiled: int, usable: int) -> None:
    """Raise unless every input that was profiled is still a usable input of the data."""
    if profiled != usable:
        raise data_changed("an input that was profiled is gone")
