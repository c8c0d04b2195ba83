"""The options of a probe run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from curvgraph.options.common import DataOptions, InferenceOptions, ModelAndData, OutputOptions
from curvgraph.options.declaring import option
from curvgraph.options.values import read_probe_settings

# This names each probe's class within curvgraph.probes. The probes run in this order.
PROBE_CLASSES = {
    "fgsm": "attacks.Fgsm",
    "pgd": "attacks.Pgd",
    "spsa": "attacks.Spsa",
    "corruptions": "image_corruptions.Corruptions",
    "word-swap": "words.WordSwap",
    "edge-dropout": "edge_removal.EdgeDropout",
    "oversmoothing": "clean.Oversmoothing",
    "calibration": "clean.Calibration",
    "trajectory": "gradient_paths.Trajectory",
    "boundary": "gradient_paths.Boundary",
    "topolip": "topology.TopoLip",
}


@dataclass(frozen=True, kw_only=True)
class ProbeKeywords(OutputOptions, InferenceOptions, DataOptions):
    options: Mapping[str, Mapping[str, Any]] | Iterable[str] | None = option(
        None,
        "Each probe's own options, as in pgd.epsilon=8/255. From Python also a dict of dicts.",
        "Probes",
        read=read_probe_settings,
        flag="--probe-option",
        flag_type=list[str],
        metavar="PROBE.NAME=VALUE",
        is_recorded=False,
        compared_by="each probe with all its options",
    )


@dataclass(frozen=True)
class ProbeOptions(ProbeKeywords, ModelAndData):
    probes: str | Iterable[str] | None = option(
        None,
        f"With commas: {', '.join(PROBE_CLASSES)}.",
        "Probes",
        shown="the quick ones that suit the model and the data",
        is_recorded=False,
        compared_by="each probe with all its options",
    )
