"""What the commands return: tables and a record, which can be saved, loaded and drawn."""

import os
from pathlib import Path

from curvgraph.config import Folder
from curvgraph.results.ablation import Ablation
from curvgraph.results.comparison import Comparison
from curvgraph.results.finetuning import FineTuning
from curvgraph.results.groups import GroupComparison
from curvgraph.results.history import History
from curvgraph.results.network import NetworkReport
from curvgraph.results.probe_report import ProbeComparison, ProbeReport
from curvgraph.results.report import Report
from curvgraph.results.result import Result
from curvgraph.storage.commits import complete_commit


def open_result(folder: Folder) -> Result:
    """Load a folder without knowing which command wrote it."""
    complete_commit(path := Path(folder).expanduser())
    kinds: list[type[Result]] = [
        Ablation,
        Comparison,
        FineTuning,
        GroupComparison,
        History,
        NetworkReport,
        ProbeComparison,
        ProbeReport,
    ]
    found = (kind for kind in kinds if os.path.exists(path / kind._KIND.record))
    return next(found, Report).load(path)
