"""`compare`: two profiles, or two probe runs."""

import os
from typing import overload

from curvgraph.config import DataOptions, Folder
from curvgraph.errors import CurvgraphError
from curvgraph.results import open_result
from curvgraph.results.comparison import Comparison
from curvgraph.results.probe_report import ProbeComparison, ProbeReport
from curvgraph.results.report import Report

Run = Report | ProbeReport | Folder


@overload
def compare(a: Report, b: Report | Folder, *, seed: int = ...) -> Comparison: ...
@overload
def compare(a: ProbeReport, b: ProbeReport | Folder, *, seed: int = ...) -> ProbeComparison: ...
@overload
def compare(a: Run, b: Run, *, seed: int = ...) -> Comparison | ProbeComparison: ...


def compare(a: Run, b: Run, *, seed: int = DataOptions.seed) -> Comparison | ProbeComparison:
    """Compare two profiles by head and layer, or two probe runs row by row.

    Args:
        a: A `Report` or a `ProbeReport`, or the folder of one.
        b: Another of the same kind, measured with the same options.
        seed: Seeds the bootstrap and the permutation test.

    Returns:
        A `Comparison` or a `ProbeComparison`. Differences are B minus A.

    Example:
        >>> change = cg.compare(cg.profile(name, max_length=8), cg.profile(name))
        >>> found = change.heads.query("significant")
    """
    seed = DataOptions(seed=seed).seed
    (first, name_a), (second, name_b) = _opened(a), _opened(b)
    if isinstance(first, Report) and isinstance(second, Report):
        from curvgraph.profiling.comparison import compare_profiles

        return compare_profiles((first, second), (name_a, name_b), seed)
    if isinstance(first, ProbeReport) and isinstance(second, ProbeReport):
        from curvgraph.probes.comparison import compare_probes

        return compare_probes((first, second), (name_a, name_b), seed)
    raise CurvgraphError("One run is a profile and the other a probe run: give two of a kind.")


def _opened(run: Run) -> tuple[Report | ProbeReport, str]:
    if isinstance(run, Report | ProbeReport):
        return run, run.run["model"]["name"]
    if not isinstance(run, str | os.PathLike):
        raise CurvgraphError(f"A run is a {type(run).__name__}: give a report or its folder.")
    found = open_result(run)
    # For a run of another kind, this raises with what the folder holds.
    return found if isinstance(found, Report | ProbeReport) else Report.load(run), os.fspath(run)
