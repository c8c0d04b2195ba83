"""`profile`: from a model and data to a report."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

from torch import nn

from curvgraph.config import ProfileKeywords, ProfileOptions
from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.geometry.grc import require_grc
from curvgraph.inputs.loader import Loader, nothing_usable
from curvgraph.inputs.ready_batches import ReadyLoader
from curvgraph.inputs.related import Relations
from curvgraph.inputs.sources import ReadyBatches, Source, open_data
from curvgraph.measures import MEASURES, Measure, measures_of
from curvgraph.models.description import describe_model
from curvgraph.models.encoders import make_encoder
from curvgraph.models.layers import find_sites
from curvgraph.models.loading import Checkpoint, load_model, open_checkpoint, pretrained_part
from curvgraph.models.media import each_input
from curvgraph.models.placement import require_unsharded
from curvgraph.models.preprocessing import load_processor, processor_for
from curvgraph.models.runtime import own_device
from curvgraph.models.variants.lookup import choose_variant, with_variant
from curvgraph.options import run_user_file, takes
from curvgraph.parallel import process_group, thread_count
from curvgraph.profiling import showing
from curvgraph.profiling.examples import ExampleChoice
from curvgraph.profiling.forecast import Forecast
from curvgraph.profiling.journal import Writer, profile_journal
from curvgraph.profiling.outcomes import Outcomes
from curvgraph.profiling.profiler import Profiler
from curvgraph.profiling.tables import make_report
from curvgraph.reporting.terminal import progress_bar
from curvgraph.results.report import Report
from curvgraph.results.result import commit_attachments, commit_result
from curvgraph.results.warning import warning_of_notes
from curvgraph.storage import records
from curvgraph.storage.records import PROFILE, Record, input_differences, option_differences
from curvgraph.storage.resuming import resumed_options
from curvgraph.storage.run_folder import RunFolder, open_run

_RECORDED = "graph edges seed layers heads threads save_edges examples limit".split()
_RECORDED += ["segment", "answer_queries", "generate", "stop", "related"]
# GraphRicciCurvature gives no bounds by which to choose edges.
_GRC_EDGES = 128


@dataclass(frozen=True)
class _Setup:
    model: nn.Module
    processor: Any
    loader: Loader | ReadyLoader
    open_source: Callable[[], Source | ReadyBatches]
    size: int | None  # how many inputs there are, if that is known
    measures: list[Measure]
    outcomes: Outcomes
    plan: Record


@warning_of_notes
@takes(ProfileOptions, partial(resumed_options, PROFILE))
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
    options = replace(options, threads=thread_count(options.threads, options.distributed))
    if options.graph == "grc":
        require_grc()
        options = replace(options, edges=_GRC_EDGES if options.edges == "auto" else options.edges)
    if options.measures:
        run_user_file(options.measures)
    with (
        process_group(options.distributed) as processes,
        open_run(PROFILE, options, processes) as run,
        ExitStack() as scope,
    ):
        setup = _set_up(options, run, scope)
        run.begin(setup.plan, _resume_differences)
        loader = setup.loader
        loader.done = processes.on_first(partial(_checksums, run, setup))
        if not run.is_finished:
            _measure(options, run, setup)
        elif any(processes.gather(any(loader.batches()))):
            raise data_changed("it has more usable inputs")
        usable = sum(processes.gather(loader.usable))
        skips = [skip for own in processes.gather(loader.skipped) for skip in own]
        skips.sort(key=itemgetter("input"))
        if not usable:
            raise nothing_usable(skips)
        relations = Relations()
        for of_process in processes.gather(loader.relations):
            relations.extend(of_process)
        in_memory = processes.on_first(partial(_finish, run, setup, usable, skips, relations))
        if options.show or options.extremes:
            in_memory = processes.on_first(partial(_add_examples, options, run, setup, in_memory))
        return in_memory or Report.load(run.path)


def profile_differences(first: Record, second: Record) -> list[str]:
    """Why two profiles' records do not describe the same measurement."""
    return option_differences(first, second, ProfileKeywords) + input_differences(first, second)


def _resume_differences(first: Record, second: Record) -> list[str]:
    return profile_differences(first, second) or records.weight_differences(first, second)


def _set_up(options: ProfileOptions, run: RunFolder, scope: ExitStack) -> _Setup:
    """Open the data, then load the model, so that bad data is refused before the weights load."""
    measures, processes = _choose_measures(run), run.processes
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    variant, notes = choose_variant(checkpoint, options)
    open_source = partial(open_data, options.data, checkpoint.kinds, checkpoint.name, options)
    showing.require_showable(options, source := open_source())
    is_shared = processes.count > 1 and checkpoint.live is None
    device = own_device(options.device) if is_shared else options.device
    model = load_model(checkpoint, device, options.dtype)
    find_sites(model)
    require_unsharded(model, processes.count)
    scope.enter_context(with_variant(model, variant))

    loader: Loader | ReadyLoader
    size, max_length, token_limit, batch_size = options.limit, None, None, None
    if isinstance(source, Source):
        form = source.form.name
        processor = processor_for(checkpoint, form, source.has_images, options.processor)
        encoder = make_encoder(pretrained_part(model), form, processor, options)
        max_length, token_limit = encoder.chosen_limit, encoder.limit
        batch_size = options.batch_size
        loader = Loader(source, encoder, batch_size, processes=processes)
        if encoder.limit and encoder.refuses_long_inputs:
            loader.refuse_long_inputs(encoder.limit)
        size = size if source.stream else len(source.positions)
    else:
        processor = _optional_tokenizer(checkpoint, options.processor)
        divided = partial(each_input, checkpoint.config)
        loader = ReadyLoader(source, options.limit, divided, processes=processes)
    table = source if isinstance(source, Source) else None
    outcomes = Outcomes(table, pretrained_part(model), options, run.earlier)
    plan = {
        "created": records.now(),
        "model": describe_model(checkpoint, model, processor),
        "data": source.describe() | outcomes.describe(),
        "input_columns": outcomes.columns,
        "spec": asdict(options.spec),
        **{name: getattr(options, name) for name in _RECORDED},
        "max_length": max_length,
        "token_limit": token_limit,
        "batch_size": batch_size,
        "processes": processes.count,
        "measures": {measure.name: measure.describe() for measure in measures},
        "notes": [*source.notes(), *notes, *outcomes.notes],
        "versions": records.library_versions(*["GraphRicciCurvature"] * (options.graph == "grc")),
    }
    return _Setup(model, processor, loader, open_source, size, measures, outcomes, plan)


def _choose_measures(run: RunFolder) -> list[Measure]:
    """The measures to take: all registered ones, or those that a resumed run began with."""
    names = list(MEASURES if run.earlier is None else measures_of(run.earlier))
    if (missing := [name for name in names if name not in MEASURES]) and not run.is_finished:
        raise CurvgraphError(
            f"The run in {run.path} began with the measure {missing[0]}: register it again, or "
            "give its file with --measures."
        )
    for name in set(MEASURES) - set(names):
        logging.getLogger("curvgraph").warning("Note: %s began without %s.", run.path, name)
    return [MEASURES[name] for name in names if name in MEASURES]


def _optional_tokenizer(checkpoint: Checkpoint, given: Any) -> Any:
    """The tokenizer, if there is one. Ready batches need it only to name their tokens."""
    if given is not None and "text" in checkpoint.kinds:
        return load_processor(checkpoint, "text", given)
    if checkpoint.kinds != ("image",):
        with suppress(CurvgraphError):
            return load_processor(checkpoint, "text", given)
    return None


def _checksums(run: RunFolder, setup: _Setup) -> dict[int, str]:
    """The checksums of the inputs that are already done, by position."""
    if run.is_finished:
        inputs = Report.load(run.path).inputs
        return dict(zip(inputs.input, inputs.checksum, strict=True))
    with profile_journal(run, setup.plan) as journal:
        return dict(journal.rows("inputs", ["checksum"]))


def _measure(options: ProfileOptions, run: RunFolder, setup: _Setup) -> None:
    processes, loader, done = run.processes, setup.loader, len(setup.loader.done)
    run.require_shared()
    left = None if setup.size is None or processes.rank else setup.size - done
    forecast = Forecast(options, run.path, left, processes.count)
    shown = options.progress and not processes.rank
    with (
        profile_journal(run, setup.plan, processes.rank) as journal,
        progress_bar(setup.size, shown, "Profiling", "inputs", done) as show,
    ):

        def show_all(own: float) -> None:  # The other processes are assumed to keep pace.
            show(done + (own + len(loader.skipped)) * processes.count)

        profiler = _profiler(options, setup, ExampleChoice(options.examples))
        profiler.run(loader.batches(), Writer(journal, setup.plan), forecast, show_all)


def _profiler(options: ProfileOptions, setup: _Setup, choice: ExampleChoice) -> Profiler:
    model, kind = setup.model, setup.loader.source.kind
    return Profiler(model, kind, setup.processor, options, setup.measures, setup.outcomes, choice)


def _add_examples(
    options: ProfileOptions, run: RunFolder, setup: _Setup, in_memory: Report | None
) -> Report | None:
    """Draw what `show` and `extremes` ask for, once the tables are whole."""
    report, found = in_memory or Report.load(run.path), showing.Collector()
    if not (wanted := showing.wanted_examples(options, report)):
        return in_memory
    source = setup.loader.source
    source = source if isinstance(source, Source) and not source.stream else setup.open_source()
    profiler = _profiler(options, replace(setup, measures=[]), ExampleChoice(heads=wanted))
    with progress_bar(len(wanted), options.progress, "Examples", "inputs") as show:
        batches = showing.batches_of(wanted, report, setup.loader, source)
        profiler.run(batches, found, Forecast(options, run.path, None, 1), show)
    report._attachments["examples"] = showing.merged(wanted, found.examples, report._examples)
    if in_memory is None:
        commit_attachments(report, run)
    return in_memory


def _finish(
    run: RunFolder, setup: _Setup, usable: int, skipped: list[Any], relations: Relations
) -> Report | None:
    """Build the report and commit it. Without `out`, it is returned in memory instead."""
    with ExitStack() as files:
        journal = None if run.is_finished else files.enter_context(profile_journal(run, setup.plan))
        profiled = len(setup.loader.done) if journal is None else journal.total("inputs")
        if profiled != usable:
            raise data_changed("an input that was profiled is gone")
        if journal is not None:
            report = make_report(
                journal, setup.plan, skipped, relations, in_memory=not run.options.out
            )
            if not run.options.out:
                return report
            commit_result(report, run, when_written=files.close)
    return None
