"""Taking a profile from its first batch to its report, alone or in a team."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from torch import nn

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.sources import nothing_usable
from curvgraph.profiling import journal
from curvgraph.profiling.batches import Batch, Share
from curvgraph.profiling.forecast import Forecast
from curvgraph.profiling.identity import option_differences
from curvgraph.profiling.profiler import Profiler
from curvgraph.profiling.record import describe_run
from curvgraph.profiling.settings import Settings
from curvgraph.profiling.tabulating import tabulate
from curvgraph.profiling.team import Team
from curvgraph.reporting.progress import progress_bar
from curvgraph.reporting.report import Report
from curvgraph.reporting.result import write_result
from curvgraph.reporting.tables import LongTable
from curvgraph.reporting.workplace import Workplace, data_changed


@dataclass(frozen=True)
class Work:
    model: nn.Module
    processor: Any
    settings: Settings
    plan: dict[str, Any]
    batches: Callable[[Share], Iterator[Batch]]
    inputs: int | None


def conduct(
    work: Work, place: Workplace, team: Team, formats: Sequence[str] | None, progress: bool
) -> Report:
    """Without `formats` the place is temporary, and the report is returned in memory."""
    share = Share(team.rank, team.size, team.first_does(partial(_begin, work, place)))
    if place.is_finished:
        has_more = any(work.batches(share))
        if any(team.gather(has_more)) or sum(team.gather(share.usable)) != len(share.done):
            raise data_changed("other inputs are usable")
        return Report.load(place.folder)
    try:
        _measure(work, place, share, team, progress, can_resume=formats is not None)
        usable = sum(team.gather(share.usable))
        skips = [skip for part in team.gather(share.skipped) for skip in part]
        skips.sort(key=itemgetter("input"))
        if not usable:
            raise nothing_usable(skips)
    except BaseException:
        if team.size == 1:
            place.remove_if_empty()
        raise
    report = team.first_does(partial(_finish, work, place, usable, skips, formats))
    return report or Report.load(place.folder)


def _begin(work: Work, place: Workplace) -> dict[int, str]:
    """Returns the checksums of the inputs that are already done."""
    place.begin(work.plan, option_differences)
    if place.is_finished:
        inputs = Report.load(place.folder).inputs
        return dict(zip(inputs.input, inputs.checksum, strict=True))
    with journal.reading(place.unfinished) as earlier:
        return dict(earlier.rows("inputs", ["checksum"]))


def _measure(
    work: Work, place: Workplace, share: Share, team: Team, progress: bool, can_resume: bool
) -> None:
    if not all(team.gather(place.is_unfinished)):
        raise CurvgraphError(
            f"Not every process sees {place.folder}: give --out on a file system that they share."
        )
    remedy = (
        "If it is interrupted, --resume continues it."
        if can_resume
        else "Pass out= to keep its work if it is interrupted."
    )
    left = None if work.inputs is None or team.rank else work.inputs - len(share.done)
    forecast = Forecast(work.settings, place.folder, left, team.size, remedy)
    shown = progress and not team.rank
    with (
        journal.writing(place.unfinished, team.rank, work.settings.save_edges) as writer,
        progress_bar(work.inputs, shown, "Profiling", "inputs", len(share.done)) as show,
    ):

        def show_all(done: float) -> None:  # The others are taken to keep pace.
            show(len(share.done) + (done + len(share.skipped)) * team.size)

        kind = work.plan["data"]["kind"]
        profiler = Profiler(
            work.model, kind, work.processor, work.settings, writer, forecast, show_all
        )
        profiler.run(work.batches(share))


def _finish(
    work: Work,
    place: Workplace,
    usable: int,
    skipped: list[dict[str, Any]],
    formats: Sequence[str] | None,
) -> Report | None:
    with journal.reading(place.unfinished) as found:
        if found.total("inputs") != usable:
            raise data_changed("an input that was profiled is gone")
        run = describe_run(work.plan, found, skipped)
        tables = tabulate(found, work.settings.seed, work.settings.save_edges)
        examples = {"examples": list(islice(found.documents("examples"), work.settings.examples))}
        if formats is None:
            frames = {n: t.whole() if isinstance(t, LongTable) else t for n, t in tables.items()}
            return Report(run, frames, examples)
        write_result(Report(run, tables, examples), place.folder, formats)
    place.remove_journal()
    return None
