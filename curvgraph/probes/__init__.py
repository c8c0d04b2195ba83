"""One function for each probe, such as `probes.pgd` or `probes.word_swap`."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from curvgraph.kinds import Command, Kind, register_kind
from curvgraph.probes.columns import ATTACKS, COMPARED_SUMMARY, TABLES
from curvgraph.probes.options import PROBE_CLASSES, ProbeOptions

PROBING = register_kind(
    Kind(
        "probe.json",
        "a probe run",
        "curvgraph.probes.result:ProbeReport",
        tables=TABLES,
        figures=("attacks", *(name for name in PROBE_CLASSES if name not in ATTACKS)),
        options=ProbeOptions,
        command=Command(
            "probe",
            "Measure robustness, calibration and the geometry of the representations.",
            function="curvgraph.probes.run:probe",
            preview="curvgraph.probes.run:preview",
            runs_on_several_processes=False,
        ),
    )
)
PROBE_COMPARISON = register_kind(
    Kind(
        "compare-probes.json",
        "a comparison of probe runs",
        "curvgraph.probes.result:ProbeComparison",
        tables=(COMPARED_SUMMARY,),
        figures=PROBING.figures,
    )
)

__all__ = sorted(name.replace("-", "_") for name in PROBE_CLASSES)


@cache
def __getattr__(name: str) -> Callable[..., Any]:
    """Each function is made on first use, since the probes import torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.functions")
    function: Callable[..., Any] = module.probe_function(name.replace("_", "-"))
    return function


def __dir__() -> list[str]:
    return __all__
