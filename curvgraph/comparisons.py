"""`compare`: two profiles, or two probe runs."""

import os
from pathlib import Path
from typing import overload

from curvgraph.errors import CurvgraphError, require_integer
from curvgraph.reporting.comparison import Comparison
from curvgraph.reporting.folders import PROBE_FILE
from curvgraph.reporting.probe_report import ProbeComparison, ProbeReport
from curvgraph.reporting.report import Report

Folder = str | os.PathLike[str]
Run = Report | ProbeReport | Folder


@overload
def compare(a: Report, b: Report | Folder, *, seed: int = 0) -> Comparison: ...
@overload
def compare(a: ProbeReport, b: ProbeReport | Folder, *, seed: int = 0) -> ProbeComparison: ...
@overload
def compare(a: Run, b: Run, *, seed: int = 0) -> Comparison | ProbeComparison: ...


def compare(a: Run, b: Run, *, seed: int = 0) -> Comparison | ProbeComparison:
    """Compare two profiles by head and layer, or two probe runs row by row. B less A.

    Args:
        a: A `Report` or a `ProbeReport`, or the folder of one.
        b: Another of the same kind, measured with the same options.
        seed: Seeds the bootstrap and the permutation test.
    """
    seed = require_integer("seed", seed, 0)
    (first, name_a), (second, name_b) = _opened(a), _opened(b)
    if isinstance(first, Report) and isinstance(second, Report):
        from curvgraph.profiling.comparing import compare_profiles

        return compare_profiles((first, second), (name_a, name_b), seed)
    if isinstance(first, ProbeReport) and isinstance(second, ProbeReport):
        from curvgraph.probes.comparing import compare_probes

        return compare_probes((first, second), (name_a, name_b), seed)
    raise CurvgraphError("One run is a profile and the other a probe run: give two of a kind.")


def _opened(run: Run) -> tuple[Report | ProbeReport, str]:
    if isinstance(run, Report | ProbeReport):
        return run, run.run["model"]["name"]
    if not isinstance(run, str | os.PathLike):
        raise CurvgraphError(f"A run is a {type(run).__name__}: give a report or its folder.")
    is_probed = os.path.exists(Path(run).expanduser() / PROBE_FILE)
    return ProbeReport.load(run) if is_probed else Report.load(run), os.fspath(run)
