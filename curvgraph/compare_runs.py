"""`compare`: two runs, two sets of runs, or the groups of inputs in one profile."""

import os
from collections.abc import Sequence
from typing import Any, overload

from curvgraph.comparing.result import Comparison
from curvgraph.comparing.run import compare_profiles
from curvgraph.comparing.sets import RunSet, compare_sets
from curvgraph.errors import CurvgraphError
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.seeds.result import SeededFineTuning
from curvgraph.groups.result import GroupComparison
from curvgraph.options.common import DataOptions, Folder
from curvgraph.paths import shown_path
from curvgraph.probes.result import ProbeComparison, ProbeReport
from curvgraph.profiling.result import Report
from curvgraph.runs.entry import warn_of_notes
from curvgraph.runs.result import open_result

Run = Report | FineTuning | ProbeReport | Folder
Runs = Sequence[Report | FineTuning | Folder] | SeededFineTuning
_Opened = Report | ProbeReport | SeededFineTuning | RunSet

_WHAT_TO_GIVE = "Give either two runs, or one profile and the column of its groups with --by."


@overload
def compare(
    a: Report | FineTuning, b: Report | FineTuning | Folder, *, seed: int = ...
) -> Comparison: ...
@overload
def compare(a: ProbeReport, b: ProbeReport | Folder, *, seed: int = ...) -> ProbeComparison: ...
@overload
def compare(  # type: ignore[overload-overlap]  # A folder's name is a sequence of strings too.
    a: Run, b: Run, *, seed: int = ...
) -> Comparison | ProbeComparison: ...
@overload
def compare(a: Runs | Folder, b: Runs | None = None, *, seed: int = ...) -> Comparison: ...
@overload
def compare(
    a: Report | Folder, *, by: str, cluster: str | None = ..., seed: int = ...
) -> GroupComparison: ...


@warn_of_notes
def compare(
    a: Run | Runs,
    b: Run | Runs | None = None,
    *,
    by: str | None = None,
    cluster: str | None = None,
    seed: int = DataOptions.seed,
) -> Comparison | ProbeComparison | GroupComparison:
    """Compare two profiles or two sets of them, two probe runs, or the groups within one profile.

    Args:
        a: A `Report` or a `ProbeReport`, or the folder of one. A `FineTuning` stands for its
            profile after training. A list of runs is a set, and so is a `SeededFineTuning`.
        b: Another of the same kind, measured with the same options. Without it, the runs of a
            `SeededFineTuning` are compared with their controls.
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
    first, name_a = _open_with_name(a)
    if b is None and by is not None:
        from curvgraph.groups.run import compare_groups

        if not isinstance(first, Report):
            raise CurvgraphError("Groups are compared by their heads: give one profile.")
        return compare_groups(first, name_a, str(by), cluster, seed)
    if by is not None or cluster is not None:
        raise CurvgraphError(_WHAT_TO_GIVE)
    if b is None:
        if not isinstance(first, SeededFineTuning):
            raise CurvgraphError(_WHAT_TO_GIVE)
        return compare_sets(_controls_of(first, name_a), _as_set(first, name_a), seed)
    second, name_b = _open_with_name(b)
    if any(isinstance(side, RunSet | SeededFineTuning) for side in (first, second)):
        return compare_sets(_as_set(first, name_a), _as_set(second, name_b), seed)
    if isinstance(first, Report) and isinstance(second, Report):
        return compare_profiles((first, second), (name_a, name_b), seed)
    if isinstance(first, ProbeReport) and isinstance(second, ProbeReport):
        from curvgraph.probes.comparison import compare_probes

        return compare_probes((first, second), (name_a, name_b), seed)
    raise CurvgraphError("One run is a profile and the other a probe run: give two of a kind.")


def _open_with_name(run: Any) -> tuple[_Opened, str]:
    """Open a run or a set of runs, and return it with the name that the comparison shows."""
    if isinstance(run, Report | ProbeReport):
        return run, run.record.model.name
    if isinstance(run, FineTuning):
        return run.after, shown_path(run.folder)
    if isinstance(run, SeededFineTuning):
        return run, shown_path(run.folder)
    if isinstance(run, list | tuple):
        return _open_several(run)
    if not isinstance(run, str | os.PathLike):
        raise CurvgraphError(f"A run is a {type(run).__name__}: give a report or its folder.")
    stored = open_result(run)
    if not isinstance(stored, Report | ProbeReport | FineTuning | SeededFineTuning):
        stored = Report.load(run)  # This raises an error that says what the folder holds.
    opened, _ = _open_with_name(stored)
    return opened, shown_path(run)


def _open_several(runs: Sequence[Any]) -> tuple[_Opened, str]:
    members = [_open_with_name(run) for run in runs]
    if not members:
        raise CurvgraphError("A set has no runs: give at least two.")
    if len(members) == 1:
        return members[0]
    _, first_name = members[0]
    name = f"{first_name} and {len(members) - 1} more"
    return RunSet(name, [run for member in members for run in _as_set(*member).runs]), name


def _as_set(opened: _Opened, name: str) -> RunSet:
    if isinstance(opened, ProbeReport):
        raise CurvgraphError(f"{name} is a probe run, and a set holds profiles: compare it alone.")
    if isinstance(opened, SeededFineTuning):
        runs = [(opened.at(seed).after, f"{name}/seed-{seed}") for seed in opened._seed_list]
        return RunSet(name, runs)
    return opened if isinstance(opened, RunSet) else RunSet(name, [(opened, name)])


def _controls_of(seeded: SeededFineTuning, name: str) -> RunSet:
    runs = []
    for seed in seeded._seed_list:
        control = seeded.at(seed).control
        if control is None:
            raise CurvgraphError(f"{name} has no controls: give another set to compare it with.")
        runs.append((control.after, f"{name}/seed-{seed}/control"))
    return RunSet(f"the controls of {name}", runs)
