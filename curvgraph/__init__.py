"""Exact Ollivier-Ricci curvature of the attention in HuggingFace models.

The names below are the public API. Each is imported on first use, since torch takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from curvgraph.errors import CurvgraphError

if TYPE_CHECKING:
    from curvgraph import probes
    from curvgraph.comparisons import compare
    from curvgraph.geometry.curvature import ollivier_ricci
    from curvgraph.geometry.nx_graphs import attention_graph, graph_curvature
    from curvgraph.geometry.spec import GraphSpec
    from curvgraph.models.attention_map import AttentionMap
    from curvgraph.models.capturing import capture
    from curvgraph.models.variants.applying import vary_attention
    from curvgraph.models.variants.variant import AttentionCall, Variant
    from curvgraph.probes.run import probe
    from curvgraph.profiling.over_steps import profile_checkpoints
    from curvgraph.profiling.run import profile
    from curvgraph.reporting.comparison import Comparison
    from curvgraph.reporting.history import History
    from curvgraph.reporting.probe_report import ProbeComparison, ProbeReport
    from curvgraph.reporting.report import Report
    from curvgraph.training.regularizer import Regularizer
    from curvgraph.training.trainer import CurvatureTrainer

__version__ = "0.1.0"

__all__ = [
    "AttentionCall",
    "AttentionMap",
    "Comparison",
    "CurvatureTrainer",
    "CurvgraphError",
    "GraphSpec",
    "History",
    "ProbeComparison",
    "ProbeReport",
    "Regularizer",
    "Report",
    "Variant",
    "attention_graph",
    "capture",
    "compare",
    "graph_curvature",
    "ollivier_ricci",
    "probe",
    "probes",
    "profile",
    "profile_checkpoints",
    "vary_attention",
]

_MODULES = {
    "AttentionCall": "models.variants.variant",
    "AttentionMap": "models.attention_map",
    "Comparison": "reporting.comparison",
    "CurvatureTrainer": "training.trainer",
    "GraphSpec": "geometry.spec",
    "History": "reporting.history",
    "ProbeComparison": "reporting.probe_report",
    "ProbeReport": "reporting.probe_report",
    "Regularizer": "training.regularizer",
    "Report": "reporting.report",
    "Variant": "models.variants.variant",
    "attention_graph": "geometry.nx_graphs",
    "capture": "models.capturing",
    "compare": "comparisons",
    "graph_curvature": "geometry.nx_graphs",
    "ollivier_ricci": "geometry.curvature",
    "probe": "probes.run",
    "profile": "profiling.run",
    "profile_checkpoints": "profiling.over_steps",
    "vary_attention": "models.variants.applying",
}


def __getattr__(name: str) -> Any:
    if name == "probes":
        return import_module("curvgraph.probes")
    if name not in _MODULES:
        raise AttributeError(f"module 'curvgraph' has no attribute {name!r}")
    return getattr(import_module(f"curvgraph.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
