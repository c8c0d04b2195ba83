"""Exact Ollivier-Ricci curvature of the attention in HuggingFace models.

The names in `__init__.pyi` are the public API. Each is imported on first use, since torch takes
seconds. The examples in docstrings assume `import curvgraph as cg`, the `name` of a BERT, that
`model` loaded, and a tokenized `batch`.
"""

import lazy_loader

# Each of these registers its kinds of run, and imports nothing heavy.
from curvgraph import (  # noqa: F401
    ablation,
    attribution,
    comparing,
    finetuning,
    groups,
    history,
    networks,
    probes,
    profiling,
)

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
