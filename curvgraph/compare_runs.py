"""`compare`: two profiles, two probe runs, or the groups of inputs in one profile."""

import os
from typing import overload

from curvgraph.comparing.result import Comparison
from curvgraph.errors import CurvgraphError
from curvgraph.groups.result import GroupComparison
from curvgraph.options.common import DataOptions, Folder
from curvgraph.paths import shown_path
from curvgraph.probes.result import ProbeComparison, ProbeReport
from curvgraph.profiling.result import Report
from curvgraph.runs.entry import warn_of_notes
from curvgraph.runs.result import open_result

Run = Report | ProbeReport | Folder


@overload
def compare(a: Report, b: Report | Folder, *, seed: int = ...) -> Comparison: ...
@overload
def compare(a: ProbeReport, b: ProbeReport | Folder, *, seed: int = ...) -> ProbeComparison: ...
@overload
def compare(a: Run, b: Run, *, seed: int = ...) -> Comparison | ProbeComparison: ...
@overload
def compare(
    a: Report | Folder, *, by: str, cluster: str | None = ..., seed: int = ...
) -> GroupComparison: ...


@warn_of_notes
def compare(
    a: Run,
    b: Run | None = None,
    *,
    by: str | None = None,
    cluster: str | None = None,
    seed: int = DataOptions.seed,
) -> Comparison | ProbeComparison | GroupComparison:
    """Compare two profiles by head and layer, two probe runs, or the groups within one profile.

    Args:
        a: A `Report` or a `ProbeReport`, or the folder of one.
        b: Another of the same kind, measured with the same options.
        by: In place of `b`, the column of the profile's `inputs` that gives each input's group.
        cluster: With `by`, a column whose inputs of one value share a source, such as a paragraph.
            They are kept in one fold, and do not count as independent. By default, inputs that
            share a long passage have one source; with `"none"`, only copies have.
        seed: Seeds the permutation tests and the folds.

    Returns:
        A `Comparison` or a `ProbeComparison`, whose differences are B minus A; or with `by` a
        `GroupComparison`.

    Example:
        >>> change = cg.compare(cg.profile(name, max_length=8), cg.profile(name))
        >>> changed_heads = change.heads.query("significant")
    """
    seed = DataOptions(seed=seed).seed  # This checks the seed.
    compares_runs = b is not None and by is None and cluster is None
    compares_groups = b is None and by is not None
    if not (compares_runs or compares_groups):
        raise CurvgraphError(
            "Give either two runs, or one profile and the column of its groups with --by."
        )
    if b is None:
        from curvgraph.groups.run import compare_groups

        report, name = _open_with_name(a)
        if not isinstance(report, Report):
            raise CurvgraphError("Groups are compared by their heads: give a profile.")
        return compare_groups(report, name, str(by), cluster, seed)
    first, name_a = _open_with_name(a)
    second, name_b = _open_with_name(b)
    if isinstance(first, Report) and isinstance(second, Report):
        from curvgraph.comparing.run import compare_profiles

        return compare_profiles((first, second), (name_a, name_b), seed)
    if isinstance(first, ProbeReport) and isinstance(second, ProbeReport):
        from curvgraph.probes.comparison import compare_probes

        return compare_probes((first, second), (name_a, name_b), seed)
    raise CurvgraphError("One run is a profile and the other a probe run: give two of a kind.")


def _open_with_name(run: Run) -> tuple[Report | ProbeReport, str]:
    """Return a run's report, and the name that the comparison shows for it."""
    if isinstance(run, Report | ProbeReport):
        return run, run.record.model.name
    if not isinstance(run, str | os.PathLike):
        raise CurvgraphError(f"A run is a {type(run).__name__}: give a report or its folder.")
    stored = open_result(run)
    if isinstance(stored, Report | ProbeReport):
        return stored, shown_path(run)
    # The run is of another kind, so this raises an error that says what the folder holds.
    return Report.load(run), shown_path(run)
