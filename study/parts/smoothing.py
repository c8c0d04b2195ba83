"""Whether a layer's curvature in value space foretells how much it smooths its tokens."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import curvgraph as cg
from study.parts.models import PRETRAINED, with_data
from study.parts.reading import similarities
from study.running import Tables, Trial

# These columns of a profile's layers are the arms, under the names on the right.
_PREDICTORS = {
    "mean": "value-curvature",
    "contraction": "contraction",
    "entropy": "entropy",
    "sink_mass": "sink-mass",
    "layer": "depth",
}


def trials() -> Iterator[Trial]:
    for model in PRETRAINED:
        inputs = f"{with_data(model)} --limit 8 --max-length 80"
        commands = {
            "profile": f"profile {inputs} --length values --examples 0",
            "probe": f"probe {inputs} --probes oversmoothing",
        }
        yield Trial(f"smoothing/{model}", commands, partial(_read, model))


def _read(model: str, folder: Path) -> Tables:
    similarity = similarities(cg.ProbeReport.load(folder / "probe").summary)
    layers = cg.Report.load(folder / "profile").layers[list(_PREDICTORS)]
    # A layer's smoothing is how much it shrinks 1 − similarity of its tokens, on a log scale.
    layers = layers.rename(columns=_PREDICTORS).assign(smoothing=-np.diff(np.log1p(-similarity)))
    # Some models report their last state after a final normalisation.
    layers = layers.iloc[:-1]
    correlations = layers.corr("spearman").smoothing.drop("smoothing").rename("correlation")
    rows = correlations.rename_axis("arm").reset_index().assign(replicate=model)
    return {"smoothing": rows, "smoothing-layers": layers.assign(model=model)}
