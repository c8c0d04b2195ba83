"""The options of a profile of checkpoints."""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass
from typing import Any

from curvgraph.options.common import DATA_HELP, Folder, data_option
from curvgraph.options.declaring import option
from curvgraph.profiling.options import ProfileKeywords


@dataclass(frozen=True)
class HistoryOptions(ProfileKeywords):
    checkpoints: Folder | Iterable[Folder] = option(
        MISSING,
        "Their folders, or the folder of a Trainer or of a fine-tuning run.",
        is_recorded=False,
    )
    data: Any = data_option(None, DATA_HELP, shown="built-in samples")
