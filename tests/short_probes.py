"""The model class, the probes and their options, for a tiny image model and a tiny text model."""

import transformers

from curvgraph.probes.catalogue import PROBES

BY_FAMILY = {
    "vit": (
        transformers.AutoModelForImageClassification,
        [name for name in PROBES if name not in ("word-swap", "calibration")],
        {"pgd": {"steps": 2}, "spsa": {"iterations": 2, "pairs": 2}, "trajectory": {"steps": 3}},
    ),
    "bert": (
        transformers.AutoModelForSequenceClassification,
        ["word-swap", "edge-dropout", "oversmoothing", "topolip"],
        {},
    ),
}
