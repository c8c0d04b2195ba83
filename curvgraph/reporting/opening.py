"""Opening a folder without knowing which command wrote it."""

import os
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.comparison import Comparison
from curvgraph.reporting.finetuning import finetuning_page
from curvgraph.reporting.folders import (
    COMPARISON_FILE,
    FINETUNE_FILE,
    HISTORY_FILE,
    PROBE_COMPARISON_FILE,
    PROBE_FILE,
    read_record,
)
from curvgraph.reporting.history import History
from curvgraph.reporting.page import Page
from curvgraph.reporting.probe_report import ProbeComparison, ProbeReport
from curvgraph.reporting.report import Report
from curvgraph.reporting.result import Result, page_of

_KINDS: dict[str, type[Result]] = {
    COMPARISON_FILE: Comparison,
    HISTORY_FILE: History,
    PROBE_FILE: ProbeReport,
    PROBE_COMPARISON_FILE: ProbeComparison,
}


def open_result(folder: Path) -> Result:
    kinds = (kind for file, kind in _KINDS.items() if os.path.exists(folder / file))
    return next(kinds, Report).load(folder)


def open_page(folder: Path) -> Page:
    if not os.path.exists(folder / FINETUNE_FILE):
        return page_of(open_result(folder))
    if "results" not in (record := read_record(folder, FINETUNE_FILE)):
        raise CurvgraphError(f"{folder} is unfinished: repeat its command with --resume.")
    return finetuning_page(folder, record)
