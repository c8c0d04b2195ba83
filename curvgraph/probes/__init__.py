"""One function for each probe. All take `(model, data, **keywords)` and return a `ProbeReport`.

The keywords are the probe's own options, and those of `curvgraph.probe`.
"""

from typing import Any, Protocol

from curvgraph.models.loading import ModelLike
from curvgraph.options import options_of
from curvgraph.probes.catalogue import PROBES
from curvgraph.probes.run import probe
from curvgraph.reporting.probe_report import ProbeReport

__all__ = [
    "boundary",
    "calibration",
    "corruptions",
    "edge_dropout",
    "fgsm",
    "oversmoothing",
    "pgd",
    "spsa",
    "topolip",
    "trajectory",
    "word_swap",
]


class _ProbeFunction(Protocol):
    def __call__(self, model: ModelLike, data: Any = None, **keywords: Any) -> ProbeReport: ...


def _function(name: str) -> _ProbeFunction:
    defaults = options_of(PROBES[name]())

    def run(model: ModelLike, data: Any = None, **keywords: Any) -> ProbeReport:
        own = {key: keywords.pop(key) for key in defaults if key in keywords}
        return probe(model, data, name, options={name: own}, **keywords)

    run.__name__ = run.__qualname__ = name.replace("-", "_")
    run.__doc__ = f"{PROBES[name].__doc__}\n\n    Defaults: {defaults}"
    return run


fgsm = _function("fgsm")
pgd = _function("pgd")
spsa = _function("spsa")
corruptions = _function("corruptions")
word_swap = _function("word-swap")
edge_dropout = _function("edge-dropout")
oversmoothing = _function("oversmoothing")
calibration = _function("calibration")
trajectory = _function("trajectory")
boundary = _function("boundary")
topolip = _function("topolip")
